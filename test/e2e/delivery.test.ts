import { readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import t from 'tap'
import { spawnHost } from '../support/cli.ts'
import { RUPTURE, startHost } from '../support/host.ts'
import { needsMosquitto, startMosquitto } from '../support/mosquitto.ts'
import {
  collectMessages,
  connect,
  createEventPayload,
  getMetric,
  publishWithRetry,
  waitForSubscription,
} from '../support/mqtt.ts'
import { reservePort } from '../support/ports.ts'
import { createAgentsFile, startReceiver, waitForEmptyOutbox } from '../support/receiver.ts'
import { createTempDirectory } from '../support/temp-directory.ts'
import { waitUntil } from '../support/wait-until.ts'

const simulateFrame = (_, timestamp) => {
  const objects = ['car', 'truck', 'bus']
    .slice(timestamp % 4)
    .map((label) => ({ detection: { label, confidence: 0.9 } }))
  return JSON.stringify({ objects, resolution: { width: 640, height: 360 }, timestamp })
}
// DLSTREAMER_FRAMES names a JSON Lines file of real frames to use in place of the simulated ones.
const FRAMES = process.env.DLSTREAMER_FRAMES
  ? readFileSync(process.env.DLSTREAMER_FRAMES, 'utf8').trim().split('\n')
  : Array.from({ length: 400 }, simulateFrame)
const DETECTION_COUNT = FRAMES.reduce((sum, frame) => sum + (JSON.parse(frame).objects?.length ?? 0), 0)

for (const kind of ['embedded', 'Mosquitto']) {
  const options = kind === 'embedded' ? {} : needsMosquitto
  const createBrokerSettings = async (t) =>
    kind === 'embedded' ? { MQTT_DISABLED: false, MQTT_PORT: await reservePort() } : (await startMosquitto(t)).env

  t.test(`frames add up to ${DETECTION_COUNT} detections across kill -9 (${kind})`, options, async (t) => {
    const files = createAgentsFile({ sources: [{ topic: 'road', format: 'dlstreamer', window_seconds: 0.05 }] })
    let host = await spawnHost(t, { files, settings: await createBrokerSettings(t) })
    await waitForSubscription(host.api)
    const camera = await connect(t, host.mqtt, { reconnectPeriod: 50 })
    const published = []
    for (const [index, frame] of FRAMES.entries()) {
      published.push(publishWithRetry(camera, 'road', frame))
      await sleep(1)
      if (index % 100 !== 70) continue
      await host.stop('SIGKILL')
      host = await spawnHost(t, { settings: host.settings })
      await waitUntil(() => camera.connected)
    }
    await Promise.all(published)
    await publishWithRetry(camera, 'apm/batch-complete', createEventPayload('last'))
    await host.api.waitForResult('last')
    // Startup closes every open window, so the count below is final.
    await host.stop()
    const { api, storage } = await startHost(t, { settings: { ...host.settings, STORAGE_SERVICE_URL: undefined } })
    const countDetections = async () => {
      const runs = await Promise.all(
        (await api.get('/agents/runs')).body.map(({ run_id }) => api.waitForResult(run_id)),
      )
      return runs.reduce((sum, { ticket }) => sum + Number.parseInt(ticket.summary), 0)
    }
    await waitUntil(async () => (await countDetections()) >= DETECTION_COUNT)
    await sleep(300)
    t.equal(await countDetections(), DETECTION_COUNT)
    t.match((await api.get('/incidents?label=car')).body, { length: 1, 0: { device: 'road', status: 'open' } })
    t.same(storage.requests, [])
  })

  t.test(
    `results, incidents and status are published, and are not consumed as events by a wildcard subscription (${kind})`,
    options,
    async (t) => {
      const settings = { ...(await createBrokerSettings(t)), MQTT_BATCH_TOPIC: '#', MQTT_TOPIC_PREFIX: 'plant/qa' }
      const { api, mqtt, host } = await startHost(t, { settings })
      await waitForSubscription(api)
      const [results, incidents, status] = await Promise.all(
        ['results', 'incidents', 'status'].map((topic) => collectMessages(t, mqtt, `plant/qa/${topic}`)),
      )
      const producer = await connect(t, mqtt)
      await producer.publishAsync('any', createEventPayload('cam#1/+', RUPTURE), { qos: 1 })
      const { ticket } = await api.waitForResult('cam#1/+')
      await producer.publishAsync('any', createEventPayload('broken', { status: 'error', error: 'no camera' }), {
        qos: 1,
      })
      await waitUntil(() => results.length === 2 && incidents.length === 1)
      await api.post(`/incidents/${incidents[0].id}/close`)
      await waitUntil(() => incidents.length === 2)
      t.match(results, [
        { run_id: 'cam#1/+', status: 'completed', device: 'cam', severity: 'CRITICAL', ticket, message_id: /^msg_/ },
        { run_id: 'broken', status: 'error', error: 'no camera', event: 'run.failed' },
      ])
      t.match(incidents, [
        { event: 'incident.opened', label: 'Rupture' },
        { event: 'incident.closed', status: 'closed' },
      ])
      t.same((await api.get('/metrics')).text.match(/^andon_mqtt_events_total.*/gm), [
        'andon_mqtt_events_total{outcome="accepted"} 2',
      ])
      await host.close()
      await waitUntil(() => status.at(-1) === 'offline')
      t.equal(status[0], 'online')
    },
  )
}

t.test(
  'all messages are delivered after the receiver and the broker were down and the host was killed',
  needsMosquitto,
  async (t) => {
    const [broker, receiver] = [await startMosquitto(t, { persistent: true }), await startReceiver(t)]
    const first = await spawnHost(t, {
      settings: broker.env,
      files: createAgentsFile({ webhooks: [{ url: receiver.url }] }),
    })
    const createSessionOptions = (clientId) => ({ clientId, clean: false, reconnectPeriod: 50 })
    const results = await collectMessages(t, broker.url, 'andon/results', createSessionOptions('results'))
    const incidents = await collectMessages(t, broker.url, 'andon/incidents', createSessionOptions('incidents'))
    await broker.stop()
    receiver.stop()

    const runs = await Promise.all(
      Array.from({ length: 50 }, (_, id) => first.api.run({ ...RUPTURE, device: `${id}` })),
    )
    await waitUntil(async () => (await first.api.get('/outbox')).body.every(({ state }) => state === 'failing'))
    t.equal(await getMetric(first.api, 'andon_outbox_pending{target="mqtt-results"}'), 50)
    await first.stop('SIGKILL')

    await receiver.start()
    const second = await spawnHost(t, { settings: first.settings })
    await broker.start()
    await waitForEmptyOutbox(second.api)
    await waitUntil(() => results.length >= 50 && incidents.length >= 50)
    t.same(new Set(results.map(({ run_id }) => run_id)), new Set(runs.map(({ run_id }) => run_id)))
    t.equal(new Set(incidents.map(({ device }) => device)).size, 50)
    t.same([receiver.requests.length, new Set(receiver.requests.map(({ json }) => json.data.device)).size], [50, 50])

    const status = await collectMessages(t, broker.url, 'andon/status')
    await second.stop('SIGKILL')
    await waitUntil(() => status.length === 2)
    t.same(status, ['online', 'offline'], 'the last will')
  },
)

t.test('the embedded broker keeps results for a subscriber that reconnects after a restart', async (t) => {
  const first = await startHost(t, { settings: { MQTT_DISABLED: false } })
  const { run_id } = await first.api.run()
  await first.host.close()
  const second = await startHost(t, { settings: first.settings })
  await sleep(200)
  const results = await collectMessages(t, second.mqtt, 'andon/results')
  await waitUntil(() => results.length > 0)
  t.match(results, [{ run_id }])
})

const RESTRICTIONS = {
  'lets Andon only subscribe': () => `acl_file ${createTempDirectory({ acl: 'topic readwrite apm/#\n' })}/acl`,
  'retains nothing': () => 'retain_available false',
}
for (const [restriction, getConfigLine] of Object.entries(RESTRICTIONS)) {
  t.test(`a broker that ${restriction} still delivers events, on one connection`, needsMosquitto, async (t) => {
    const broker = await startMosquitto(t, { config: [getConfigLine()] })
    const { api, logs } = await startHost(t, { settings: broker.env })
    await waitForSubscription(api)
    await (await connect(t, broker.url)).publishAsync('apm/batch-complete', createEventPayload('a'), { qos: 1 })
    t.equal((await api.waitForResult('a')).status, 'completed')
    const results = await waitUntil(async () =>
      (await api.get('/outbox')).body.find((target) => target.delivered + target.failures),
    )
    t.match(results, restriction === 'retains nothing' ? { delivered: 1 } : { pending: 1 })
    t.equal(logs.filter(({ msg }) => /^(Connected|No connection)/.test(msg)).length, 1)
  })
}
