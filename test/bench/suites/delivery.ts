import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { needsMosquitto, startMosquitto } from '../../support/mosquitto.ts'
import { startFastStorage } from '../targets/production-line.ts'
import { measureThroughput } from '../harness/measure.ts'
import { createScope } from '../harness/scope.ts'
import type { Suite } from '../harness/suite.ts'

const CAMERAS = 8
const FRAME_MS = 33
const ROWS = Array.from({ length: 10 }, (_, id) => ({
  id,
  label: 'Rupture',
  confidence: 0.93,
  x: id,
  y: 4,
  width: 8,
  height: 6,
}))

/** The batch of the `mqtt` suite, and the smallest typical batch, for which the features' overhead is largest. */
const BATCHES = {
  '200 from storage': { fields: { end_id: 200 }, violations: 4, runs: 2000 },
  '10 inline': { fields: { detections: ROWS }, violations: 1, runs: 4000 },
}

/**
 * Measures MQTT batch events through the built-in agents to stored results. With `hasFeatures`, every batch updates an
 * incident and is published, and a round lasts until the outbox is empty. Incidents cannot be disabled, so without
 * `hasFeatures` the threshold is above every confidence.
 */
const createTarget = (isExternalBroker: boolean, batch, hasFeatures: boolean) => async (directory: string) => {
  const { fields, runs } = batch
  const violations = hasFeatures ? batch.violations : 0
  const { createHost } = await import('../../../host/index.ts')
  const { connect, createEventPayload, TOPIC } = await import('../../support/mqtt.ts')
  const { startReceiver } = await import('../../support/receiver.ts')
  const scope = createScope()

  const receiver = await startReceiver(scope)
  const features = {
    webhooks: [{ url: receiver.url }],
    sources: [{ topic: 'frames', format: 'rows', window_seconds: 1 }],
  }
  const config = { use_case_id: 'bench', ...(hasFeatures ? features : { policy: { alert_threshold: 1 } }) }
  writeFileSync(join(directory, 'agents.yaml'), JSON.stringify(config))
  const broker = isExternalBroker ? (await startMosquitto(scope)).env : { MQTT_PORT: 0 }
  const paths = { DATA_DIR: join(directory, 'data'), USE_CASE_CONFIGS_DIR: directory }
  const STORAGE_SERVICE_URL = await startFastStorage(scope, 200)
  const host = await createHost({
    settings: { STORAGE_SERVICE_URL, ...paths, ...broker, PORT: 0, LOG_LEVEL: 'warn', MQTT_PUBLISH: hasFeatures },
  })
  scope.teardown(() => host.close())
  const { url, mqtt } = await host.listen()
  const get = async (path) => (await fetch(url + path)).json()
  const producer = await connect(scope, mqtt)
  producer.stream.setNoDelay(true)
  // The embedded broker defers its first messages until a subscriber appears. This subscription ends that wait.
  await producer.subscribeAsync('andon/#')
  await producer.unsubscribeAsync('andon/#')

  const resolvers = new Map()
  host.onRunEnded((result) => resolvers.get(result.run_id)?.(result))
  let sentCount = 0
  async function run() {
    const number = ++sentCount
    const id = `batch-${number}`
    const ended = new Promise((resolve) => resolvers.set(id, resolve))
    producer.publish(TOPIC, createEventPayload(id, { device: `cam-${number % CAMERAS}`, ...fields }), { qos: 1 })
    const { status, ticket } = await ended
    resolvers.delete(id)
    assert.equal(status, 'completed')
    assert.equal(ticket.violations.length, violations)
    if (number % runs === 0) while ((await get('/outbox')).some(({ pending }) => pending > 0)) await sleep(10)
  }

  return {
    async measure() {
      const camera = setInterval(
        () => hasFeatures && producer.publish('frames', JSON.stringify(ROWS), { qos: 1 }),
        FRAME_MS,
      )
      // A process is cold after the other targets' rounds, which would distort so short a round.
      await measureThroughput(run, { inFlight: 256, runs })
      const measurements = await measureThroughput(run, { inFlight: 256, runs })
      clearInterval(camera)
      const incidents = (await get('/incidents')).filter(({ device }) => device !== 'frames')
      assert.equal(
        incidents.reduce((sum, { occurrences }) => sum + occurrences, 0),
        sentCount * violations,
      )
      assert.equal(receiver.requests.filter(({ json }) => json.data.device !== 'frames').length, CAMERAS * violations)
      return measurements
    },
    close: scope.close,
  }
}

const brokers = needsMosquitto.skip ? ['embedded broker'] : ['embedded broker', 'Mosquitto']

const cases = Object.entries(BATCHES).flatMap(([name, batch]) =>
  brokers.map((broker) => ({ name: `${name}, ${broker}`, batch, isExternalBroker: broker === 'Mosquitto' })),
)

export default {
  description: 'what incidents, MQTT output, a webhook and a detector source cost end to end, when every batch alarms',
  targets: Object.fromEntries(
    cases.flatMap(({ name, batch, isExternalBroker }) => [
      [`${name}, with`, createTarget(isExternalBroker, batch, true)],
      [`${name}, without`, createTarget(isExternalBroker, batch, false)],
    ]),
  ),
  ratios: cases.map(({ name }) => ({
    metric: 'runs/s',
    numerator: `${name}, with`,
    denominator: `${name}, without`,
    minimum: 0.8,
  })),
} satisfies Suite
