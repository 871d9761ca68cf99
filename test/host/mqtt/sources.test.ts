import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { startHost } from '../../support/host.ts'
import { needsMosquitto, startMosquitto } from '../../support/mosquitto.ts'
import { connect, createEventPayload, getMetric, waitForSubscription } from '../../support/mqtt.ts'
import { createAgentsFile } from '../../support/receiver.ts'
import { waitUntil } from '../../support/wait-until.ts'

const ROW = { label: 'Rupture', confidence: 0.9 }
const getOutcomeCount = (api, name) => getMetric(api, `andon_detector_messages_total{outcome="${name}"}`)

async function waitForResults(api, count) {
  const runs = await waitUntil(async () => {
    const { body } = await api.get('/agents/runs')
    return body.length >= count && body
  })
  return Promise.all(runs.map(({ run_id }) => api.waitForResult(run_id)))
}
const listTotals = (runResults) =>
  runResults.map(({ batch_metadata, analysis }) => `${batch_metadata.device} ${analysis.total_detections}`)

/** Windows default to one hour, so they close only at `restart` and no test depends on timing. */
async function startWithSources(t, sources, settings = {}) {
  const files = createAgentsFile({ sources: sources.map((source) => ({ window_seconds: 3600, ...source })) })
  return attachClient(t, await startHost(t, { files, settings: { MQTT_DISABLED: false, ...settings } }))
}

async function attachClient(t, started) {
  await waitForSubscription(started.api)
  const client = await connect(t, started.mqtt)
  const send = (topic, message, options) => client.publishAsync(topic, JSON.stringify(message), { qos: 1, ...options })
  const restart = async () => (
    await started.host.close(),
    attachClient(t, await startHost(t, { settings: started.settings }))
  )
  return { ...started, client, send, restart }
}

t.test('a window closes after window_seconds, and an empty window starts no run', async (t) => {
  const { api, send } = await startWithSources(t, [{ topic: 'cam/+', format: 'DL Streamer', window_seconds: 0.05 }])
  await send('cam/idle', { resolution: { width: 640, height: 360 }, timestamp: 0 })
  await send('cam/1', { metadata: { objects: [{ detection: ROW, x: 1, y: 2, w: 3, h: 4 }] }, blob: '' })
  const runResults = await waitForResults(api, 1)
  t.same(listTotals(runResults), ['cam/1 1'])
  t.match(runResults[0], { run_id: /^window-\d{8}T\d{6}Z-/, analysis: { high_confidence: [{ width: 3 }] } })
  t.match((await api.get('/incidents')).body, [{ device: 'cam/1', label: 'Rupture' }])
  t.equal(await getOutcomeCount(api, 'empty'), 1)
})

t.test('rows are grouped by device, equal messages both count, and invalid messages block nothing', async (t) => {
  const { api, send, restart, logs } = await startWithSources(t, [
    { topic: 'rows/#', format: 'rows' },
    { topic: 'rows/fixed', format: 'rows', device: 'press' },
  ])
  for (const invalidMessage of [{ label: 'x' }, 7, [ROW, null], { ...ROW, confidence: 'high' }])
    await send('rows/a', invalidMessage)
  for (const message of [ROW, ROW, [ROW, ROW], { device: 'b', detections: [ROW] }]) await send('rows/a', message)
  await send('rows/fixed', { ...ROW, device: 'b' })
  t.equal(await getOutcomeCount(api, 'unusable'), 4)
  t.match(
    logs.filter(({ msg }) => msg.startsWith('An MQTT message was rejected')),
    { length: 1, 0: { msg: /confidence is missing/ } },
  )
  t.same(listTotals(await waitForResults((await restart()).api, 3)), ['rows/a 4', 'b 1', 'press 1'])
})

t.test('a full window closes early', async (t) => {
  const { api, send } = await startWithSources(t, [{ topic: 'rows', format: 'rows' }])
  for (let sent = 0; sent < 6; sent++) await send('rows', Array(20_000).fill(ROW))
  t.same(listTotals(await waitForResults(api, 1)), ['rows 100000'])
})

t.test('each Frigate object counts once, across windows and restarts', async (t) => {
  const createUpdate = (id, top_score, overrides = {}) => {
    const after = { id, camera: 'dock', label: 'person', score: 0.55, top_score, box: [10, 20, 40, 80], ...overrides }
    return { type: 'update', before: { ...after, top_score: 0 }, after }
  }
  const first = await startWithSources(t, [{ topic: 'frigate/events', format: 'frigate' }])
  const messages = [
    createUpdate('a', 0.7),
    createUpdate('b', 0.6),
    createUpdate('a', 0.95),
    createUpdate('c', 0.9, { false_positive: true }),
  ]
  for (const message of messages) await first.send('frigate/events', message)
  const second = await first.restart()
  for (const message of [createUpdate('a', 0.95), createUpdate('c', 0.9)]) await second.send('frigate/events', message)
  t.equal(await getOutcomeCount(second.api, 'duplicate'), 1)

  const runResults = await waitForResults((await second.restart()).api, 2)
  t.same(listTotals(runResults), ['dock 2', 'dock 1'])
  t.match(runResults[0].analysis.high_confidence, [
    { object_id: 'a', confidence: 0.95, x: 10, y: 20, width: 30, height: 60 },
  ])
})

t.test('a redelivered message counts once, even after a restart', async (t) => {
  const writeRawPublish = ({ client }, dup) => {
    const packet = Buffer.concat([Buffer.of(0, 1), Buffer.from('r'), Buffer.of(0, 7), Buffer.from(JSON.stringify(ROW))])
    client.stream.write(Buffer.concat([Buffer.of(dup ? 0x3a : 0x32, packet.length), packet]))
  }
  const first = await startWithSources(t, [{ topic: 'r', format: 'rows' }])
  writeRawPublish(first, true)
  await waitUntil(() => getOutcomeCount(first.api, 'accepted'))
  const second = await first.restart()
  writeRawPublish(second, true)
  writeRawPublish(second, false)
  await waitUntil(() => getOutcomeCount(second.api, 'accepted'))
  t.equal(await getOutcomeCount(second.api, 'duplicate'), 1)
  t.same(listTotals(await waitForResults((await second.restart()).api, 2)), ['r 1', 'r 1'])
})

t.test(
  'overlapping filters and retained messages cause no duplicates, and edited sources take effect',
  needsMosquitto,
  async (t) => {
    const broker = await startMosquitto(t)
    const sources = ['cam/+', '+/1'].map((topic) => ({ topic, format: 'rows' }))
    const first = await startWithSources(t, sources, { ...broker.env, MQTT_BATCH_TOPIC: '#' })
    await first.send('cam/1', ROW)
    await first.send('cam/1', ROW, { retain: true })
    await first.client.publishAsync('batches', createEventPayload('marker'), { qos: 1 })
    await first.api.waitForResult('marker')
    t.equal(await getOutcomeCount(first.api, 'accepted'), 2)
    t.equal(await getMetric(first.api, 'andon_mqtt_events_total{outcome="unusable"}'), 0)

    first.settings.MQTT_BATCH_TOPIC = 'batches'
    const second = await first.restart()
    const edited = createAgentsFile({ sources: [{ topic: 'new', format: 'rows', window_seconds: 0.01 }] })
    writeFileSync(join(first.settings.USE_CASE_CONFIGS_DIR, 'agents.yaml'), edited['agents.yaml'])
    t.same(listTotals((await waitForResults(second.api, 2)).slice(1)), ['cam/1 2'])
    t.equal(await getOutcomeCount(second.api, 'accepted'), 0)
    await waitUntil(async () => (await second.send('new', ROW), getOutcomeCount(second.api, 'accepted')))
    t.match(listTotals(await waitForResults(second.api, 3))[2], /^new /)
  },
)

t.test('an invalid source fails startup with an error that names its key', async (t) => {
  await t.rejects(startWithSources(t, [{ topic: 'a/#/b', format: 'rows' }]), /sources\.0\.topic must be a topic filter/)
  await t.rejects(startWithSources(t, [{ topic: 'a', format: 'yolo' }]), /must be one of dlstreamer/)
  await t.rejects(startWithSources(t, [{ topic: 'a', format: 'rows', window: 5 }]), /window is not a known key/)
  await t.rejects(
    startWithSources(
      t,
      [1, 2].map(() => ({ topic: 'a', format: 'rows' })),
    ),
    /sources\.1\.topic is used twice/,
  )
})
