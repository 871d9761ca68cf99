import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { createRegistryFile, RUPTURE, startHost } from '../support/host.ts'
import { needsMosquitto, startMosquitto } from '../support/mosquitto.ts'
import { connect, createEventPayload, getMetric, TOPIC, waitForSubscription } from '../support/mqtt.ts'
import { waitUntil } from '../support/wait-until.ts'

const ROWS = [1, 2, 3].map((id) => ({ id, label: 'Rupture', confidence: 0.9 }))
const countOutcome = (api, name) => getMetric(api, `andon_mqtt_events_total{outcome="${name}"}`)

async function startWithProducer(t, { settings, ...options } = {}) {
  const started = await startHost(t, { rows: ROWS, settings: { MQTT_DISABLED: false, ...settings }, ...options })
  const client = await connect(t, started.mqtt)
  const publish = (payload) => client.publishAsync(TOPIC, payload, { qos: 1 })
  const runEvent = async (id, overrides) => (
    await publish(createEventPayload(id, overrides)),
    started.api.waitForResult(id)
  )
  return { ...started, publish, runEvent }
}

t.test('a completed event runs over its range, and equal ids are a clean batch', async (t) => {
  const { runEvent, storage } = await startWithProducer(t)
  t.match(await runEvent('range', { start_id: 1, end_id: 3, video_filename: 'a.mp4', unknown: 1 }), {
    status: 'completed',
    source: 'mqtt',
    min_id: 1,
    max_id: 3,
    analysis: { total_detections: 2 },
    batch_metadata: { schema_version: '1.0', device: 'cam', video_filename: 'a.mp4', start_id: 1, end_id: 3 },
  })
  storage.requests.length = 0
  const clean = await runEvent('clean', { start_id: 2, end_id: 2 })
  t.match(clean, { status: 'completed', ticket: { summary: /^0 detections/ } })
  const inline = await runEvent('inline', { start_id: undefined, end_id: undefined, ...RUPTURE })
  t.match(inline, { status: 'completed', ticket: { priority: 'HIGH' } })
  t.same(storage.requests, [])
})

t.test('error and invalid events end at once, and a valid one replaces them', async (t) => {
  const { runEvent, storage } = await startWithProducer(t)
  const failed = await runEvent('a', {
    status: 'error',
    start_id: null,
    end_id: null,
    error: 'no camera',
    pipeline_status: 'X',
  })
  t.equal(failed.status, 'error')
  t.same(failed.errors, [
    { agent: 'detection', status: 'failed', type: 'upstream_batch_error', message: 'no camera', pipeline_status: 'X' },
  ])
  t.match(await runEvent('b', { start_id: 'one' }), { status: 'error', error: /start_id must be an integer/ })
  t.same(storage.requests, [])
  for (const id of ['a', 'b']) {
    t.match(await runEvent(id, { end_id: 3 }), { status: 'completed', analysis: { total_detections: 3 } })
    t.equal(
      (await runEvent(id, { status: 'error', end_id: 3 })).status,
      'completed',
      'a late error event changes nothing',
    )
  }
})

t.test('a run id never runs twice: at once, later, after a restart, after pruning', async (t) => {
  let calls = 0
  const options = {
    modules: { count: { run: () => ({ calls: ++calls }) } },
    files: createRegistryFile([{ name: 'count' }]),
  }
  const first = await startWithProducer(t, options)
  await Promise.all([1, 2, 3].map(() => first.runEvent('once')))
  await first.runEvent('once')
  t.same([await countOutcome(first.api, 'accepted'), await countOutcome(first.api, 'duplicate')], [1, 3])
  await first.host.close()

  const second = await startWithProducer(t, { ...options, settings: { ...first.settings, MAX_RETAINED_RUNS: 0 } })
  await second.publish(createEventPayload('once'))
  await waitUntil(async () => (await second.api.get('/agents/status/once')).status === 404)
  await second.publish(createEventPayload('once'))
  t.equal(await countOutcome(second.api, 'duplicate'), 2)
  t.equal(calls, 1)
})

t.test('a resent event requeues a run that failed with a retryable error', async (t) => {
  const { runEvent, storage, api } = await startWithProducer(t)
  storage.fail = { '/detections': 503, '/detections/summary': 503, '/detections/stats': 503 }
  t.match(await runEvent('a', { end_id: 3 }), { status: 'error', retry_at: Number })
  storage.fail = {}
  t.equal((await runEvent('a', { end_id: 3 })).status, 'completed')
  t.equal(await countOutcome(api, 'requeued'), 1)
})

t.test('a known run id with another device or range runs once under a new name', async (t) => {
  const { publish, api } = await startWithProducer(t)
  const batches = [{ end_id: 1 }, { end_id: 2 }, { end_id: 1, device: 'other' }]
  for (const batch of [...batches, ...batches]) await publish(createEventPayload('7', batch))
  const ids = (await api.get('/agents/runs')).body.map(({ run_id }) => run_id)
  t.match(ids.join(), /^7,7~\w+,7~\w+$/)
  t.match(await api.waitForResult(ids[1]), { analysis: { total_detections: 2 }, warnings: [/used before/] })
})

t.test('a run id with special characters can be requested over REST', async (t) => {
  const { runEvent } = await startWithProducer(t)
  for (const id of ['line/1', 'cam#1', '__proto__', '../x?y', '😀'.repeat(128)])
    t.equal((await runEvent(id)).run_id, id)
})

t.test('19-digit ids reach storage, results, incidents and files without loss of precision', async (t) => {
  const id = 1790000000123456789n
  const rows = [id - 1n, id, id + 1n].map((rowId) => ({ id: rowId, label: 'Rupture', confidence: 0.9 }))
  const { runEvent, storage, api, host } = await startWithProducer(t, { rows })
  const result = await runEvent('ns', { start_id: id - 1n, end_id: id })
  t.strictSame([result.min_id, result.max_id, result.batch_metadata.end_id], [id - 1n, id, id])
  t.strictSame(result.analysis.high_confidence, [rows[1]])
  t.match(storage.requests.at(-1), `max_id=${id}`)
  const [{ first_evidence }] = (await api.get('/incidents')).body
  t.strictSame([first_evidence.max_id, first_evidence.detection.id], [id, id])
  await host.close()
  const file = readFileSync(join(host.settings.OUTPUT_DIR, 'analysis.json'), 'utf8')
  t.match(file, new RegExp(`"max_id": ?${id}[^]*"id": ?${id}`))
})

t.test('invalid events never stall valid ones', needsMosquitto, async (t) => {
  const broker = await startMosquitto(t)
  const { api, publish } = await startWithProducer(t, { settings: { ...broker.env, MQTT_ACK: 'terminal' } })
  await waitForSubscription(api)
  const unusable = [
    '',
    '{',
    '[]',
    'null',
    Buffer.of(0xff),
    '['.repeat(100_000),
    createEventPayload(' '),
    Buffer.alloc(2_000_000),
  ]
  for (let round = 0; round < 10; round++) {
    await Promise.all(
      [...unusable, createEventPayload(`bad-${round}`, { device: [7] }), createEventPayload(`good-${round}`)].map(
        publish,
      ),
    )
  }
  t.equal((await api.waitForResult('good-9')).status, 'completed')
  await waitUntil(async () => (await countOutcome(api, 'invalid')) === 10)
  t.same([await countOutcome(api, 'unusable'), await countOutcome(api, 'accepted')], [80, 10])
})

t.test('a terminal ack waits for its run, and the connection outlives its keep-alive', needsMosquitto, async (t) => {
  const broker = await startMosquitto(t, { config: ['log_type all'] })
  const calls = []
  const { api, publish, host } = await startWithProducer(t, {
    settings: { ...broker.env, MQTT_ACK: 'terminal', MQTT_KEEPALIVE: 1, MQTT_PUBLISH: false },
    files: createRegistryFile([{ name: 'slow' }]),
    modules: { slow: { run: () => new Promise((resolve) => calls.push(resolve)) } },
  })
  const splitLog = (text, log = broker.log()) => log.split(`${text} ${host.settings.MQTT_BATCH_CLIENT_ID}`)
  await waitForSubscription(api)
  await publish(createEventPayload('slow'))
  // On a stalled machine, a 1 s keep-alive closes the connection. The event is then redelivered on the next one.
  const getLogSinceDelivery = () => splitLog('Sending PUBLISH to', splitLog('Sending CONNACK to').at(-1))[1] ?? ''
  await waitUntil(() => calls.length > 0 && splitLog('Received PINGREQ from', getLogSinceDelivery()).length > 4)
  t.equal(splitLog('Received PUBACK from').length, 1, 'no acknowledgement yet')
  calls[0]({})
  t.equal((await api.waitForResult('slow')).status, 'completed')
  await waitUntil(() => splitLog('Received PUBACK from').length > 1)
  t.equal(calls.length, 1)
})
