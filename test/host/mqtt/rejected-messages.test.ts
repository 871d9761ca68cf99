import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { parse } from 'csv-parse/sync'
import t from 'tap'
import { runAndon } from '../../support/cli.ts'
import { startHost } from '../../support/host.ts'
import { needsMosquitto, startMosquitto } from '../../support/mosquitto.ts'
import { connect, createEventPayload, getMetric, TOPIC, waitForSubscription } from '../../support/mqtt.ts'
import { needsPostgres, newDatabase } from '../../support/postgres.ts'
import { createAgentsFile, startReceiver, waitForEmptyOutbox } from '../../support/receiver.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

const ROW = '{"label": "Rupture", "confidence": 0.93}'
const INVALID_ROW = '{"label": "Rupture"}'
const BINARY = Buffer.of(0xff, 0, 1, 0x5c)
const SOURCE = { topic: 'line/+', format: 'dlstreamer' }

const listRejected = async (api, query = '') => (await api.get(`/rejected-messages${query}`)).body
const retryMessage = (api, { id }) => api.post(`/rejected-messages/${id}/retry`)
const downloadPayload = async (url, { id }) =>
  Buffer.from(await (await fetch(`${url}/rejected-messages/${id}/payload`)).arrayBuffer())

/** Starts a host with MQTT and connects a publisher. `backEnd` selects the broker and the database. */
async function startWithPublisher(t, { backEnd = {}, settings = {}, config = {} } = {}) {
  const broker = backEnd.external ? await startMosquitto(t) : undefined
  const started = await startHost(t, {
    files: createAgentsFile({ sources: [SOURCE], ...config }),
    settings: {
      MQTT_DISABLED: false,
      ...broker?.env,
      DATABASE_URL: backEnd.postgres ? await newDatabase() : undefined,
      ...settings,
    },
  })
  await waitForSubscription(started.api)
  const publisher = await connect(t, broker?.url ?? started.mqtt)
  const publish = (topic, payload, options = {}) => publisher.publishAsync(topic, payload, { qos: 1, ...options })
  return { ...started, publish }
}

const BACK_ENDS = [
  { name: 'the embedded broker and SQLite', testOptions: {} },
  { name: 'Mosquitto and SQLite', external: true, testOptions: needsMosquitto },
  {
    name: 'Mosquitto and PostgreSQL',
    external: true,
    postgres: true,
    testOptions: { skip: needsMosquitto.skip || needsPostgres.skip },
  },
]

for (const backEnd of BACK_ENDS) {
  t.test(`with ${backEnd.name}, a rejected message is stored, reported and retried`, backEnd.testOptions, async (t) => {
    const receiver = await startReceiver(t)
    const webhooks = [{ url: receiver.url }]
    const { api, url, settings, publish } = await startWithPublisher(t, { backEnd, config: { webhooks } })
    // In a cluster the sources are subscribed to later than the batch topic.
    await waitUntil(async () => {
      await publish('line/0', '{"objects": [], "timestamp": 0}')
      return (await getMetric(api, 'andon_detector_messages_total{outcome="empty"}')) > 0
    })
    for (const topic of [TOPIC, 'line/1']) await publish(topic, '', { retain: true })
    await publish(TOPIC, BINARY)
    for (const topic of ['line/1', 'line/2']) await publish(topic, INVALID_ROW)
    await publish(TOPIC, ROW)
    await waitUntil(async () => (await listRejected(api)).length >= 4)

    const messages = (await listRejected(api)).toSorted((a, b) => a.topic.localeCompare(b.topic))
    t.strictSame(
      messages.map(({ topic }) => topic),
      [TOPIC, TOPIC, 'line/1', 'line/2'],
    )
    const row = messages[2]
    const misrouted = messages.find(({ payload }) => payload === ROW)
    const binary = messages.find((message) => message !== misrouted)
    t.strictSame(Object.keys(row).toSorted(), ['id', 'payload', 'reason', 'received_at', 'topic'])
    t.match(row, { received_at: /^20.*Z$/, reason: /confidence is missing/, payload: INVALID_ROW })
    t.strictSame(await downloadPayload(url, binary), BINARY)

    const incidents = (await api.get('/incidents?kind=system&label=message_rejected')).body
    t.strictSame(Object.fromEntries(incidents.map(({ device, occurrences }) => [device, occurrences])), {
      [TOPIC]: 2,
      'line/+': 2,
    })
    await waitForEmptyOutbox(api)
    t.strictSame(
      receiver.requests.map(({ json: { type, data } }) => [type, data.kind, data.last_run_id]),
      Array.from({ length: 2 }, () => ['incident.opened', 'system', null]),
    )

    t.match(await retryMessage(api, row), { status: 422, text: /confidence is missing/ })
    t.equal((await retryMessage(api, misrouted)).status, 422)
    const corrected = createAgentsFile({ sources: [SOURCE, { topic: TOPIC }], webhooks })
    writeFileSync(join(settings.USE_CASE_CONFIGS_DIR, 'agents.yaml'), corrected['agents.yaml'])
    const { body } = await waitUntil(() =>
      retryMessage(api, misrouted).then((response) => response.status === 202 && response),
    )
    t.equal((await api.waitForResult(body.run_id)).status, 'completed')
    t.equal((await retryMessage(api, misrouted)).status, 404)
    t.equal((await listRejected(api)).length, 3)
    const defects = (await api.get('/incidents?kind=defect')).body
    t.strictSame(
      defects.map(({ device, label }) => [device, label]),
      [[TOPIC, 'Rupture']],
    )
    const csvRows = parse((await api.get('/incidents.csv')).text, { bom: true, columns: true })
    t.strictSame(
      csvRows.map(({ kind }) => kind),
      ['defect', 'system', 'system'],
    )
  })

  t.test(`with ${backEnd.name}, MQTT_REJECTED_MAX_BYTES evicts the oldest messages`, backEnd.testOptions, async (t) => {
    const { api, publish } = await startWithPublisher(t, { backEnd, settings: { MQTT_REJECTED_MAX_BYTES: 10_000 } })
    let publishedCount = 0
    const publishAndList = async (...payloads) => {
      for (const payload of payloads) await publish(TOPIC, payload)
      publishedCount += payloads.length
      await waitUntil(
        async () => (await getMetric(api, 'andon_mqtt_events_total{outcome="unusable"}')) === publishedCount,
      )
      return (await listRejected(api)).map(({ payload }) => payload?.[0] ?? null)
    }
    t.strictSame(await publishAndList(...['a', 'b', 'c', 'd', 'e'].map((letter) => letter.repeat(2000))), [
      'e',
      'd',
      'c',
    ])
    const firstPage = await api.get('/rejected-messages?limit=2')
    const secondPage = await listRejected(api, `?cursor=${firstPage.headers.get('x-next-cursor')}`)
    t.strictSame([...firstPage.body, ...secondPage], await listRejected(api))
    t.strictSame(await publishAndList('f'.repeat(4000)), ['f', 'e'])
    t.strictSame(await publishAndList('g'.repeat(10_001)), [null, 'f', 'e'])
    const [oversized] = await listRejected(api)
    t.match(oversized.reason, /MQTT_REJECTED_MAX_BYTES \(10000\)/)
    t.equal((await retryMessage(api, oversized)).status, 409)
  })
}

t.test('a message is stored before its acknowledgement, and is retried after a restart without MQTT', async (t) => {
  const config = { sources: [{ ...SOURCE, topic: TOPIC }] }
  const { host, api, settings, publish } = await startWithPublisher(t, {
    config,
    settings: { MQTT_MAX_PAYLOAD_BYTES: 1000 },
  })
  await publish(TOPIC, createEventPayload('misrouted'))
  await publish(TOPIC, '')
  await publish(TOPIC, Buffer.alloc(1001))
  const [oversized, empty, misrouted] = await listRejected(api)
  t.match(oversized.reason, /MQTT_MAX_PAYLOAD_BYTES \(1000\)/)
  t.equal(empty.payload, '')
  await host.close()

  const restarted = await startHost(t, {
    settings: { ...settings, MQTT_DISABLED: true, USE_CASE_CONFIGS_DIR: createTempDirectory(createAgentsFile()) },
  })
  t.hasStrict(await retryMessage(restarted.api, misrouted), { status: 202, body: { run_id: 'misrouted' } })
  t.equal((await restarted.api.waitForResult('misrouted')).status, 'completed')
  t.equal((await retryMessage(restarted.api, empty)).status, 422)
  t.equal((await listRejected(restarted.api))[1].reason, 'it is empty')
})

t.test('a defect labelled message_rejected does not merge with the system incident', async (t) => {
  const { api, publish } = await startWithPublisher(t)
  await publish(TOPIC, '{')
  await api.run({ device: TOPIC, detections: [{ label: 'message_rejected', confidence: 0.99 }] })
  t.strictSame(
    (await api.get('/incidents')).body.map(({ kind }) => kind),
    ['defect', 'system'],
  )
})

t.test('a retained message that Mosquitto replays after a restart is stored once', needsMosquitto, async (t) => {
  const first = await startWithPublisher(t, { backEnd: { external: true } })
  await first.host.close()
  await first.publish(TOPIC, '{', { retain: true, qos: 0 })
  for (const runId of ['first', 'second']) {
    const { host, api } = await startHost(t, { settings: first.settings })
    await waitForSubscription(api)
    await first.publish(TOPIC, createEventPayload(runId))
    await api.waitForResult(runId)
    t.equal((await listRejected(api)).length, 1)
    await host.close()
  }
})

t.test('andon migrate copies rejected messages byte for byte', needsPostgres, async (t) => {
  const { host, api, settings, publish } = await startWithPublisher(t)
  await publish(TOPIC, BINARY)
  const expected = await listRejected(api)
  await host.close()
  const DATABASE_URL = await newDatabase()
  const env = {
    DATA_DIR: settings.DATA_DIR,
    PORT: '0',
    STORAGE_SERVICE_URL: settings.STORAGE_SERVICE_URL,
    DATABASE_URL,
  }
  t.equal((await runAndon(['migrate'], { env })).code, 0)
  const migrated = await startHost(t, { settings: { DATABASE_URL } })
  t.strictSame(await listRejected(migrated.api), expected)
  t.strictSame(await downloadPayload(migrated.url, expected[0]), BINARY)
})

t.test('with API_AUTH=on, rejected messages need a token', async (t) => {
  const { api } = await startHost(t, { settings: { API_AUTH: 'on' } })
  for (const path of ['/rejected-messages', '/rejected-messages/x/payload']) t.equal((await api.get(path)).status, 401)
  t.equal((await retryMessage(api, { id: 'x' })).status, 401)
})
