import t from 'tap'
import { startHost } from '../support/host.ts'
import { needsMosquitto, startShippedMosquitto } from '../support/mosquitto.ts'
import { connect, createEventPayload, TOPIC, waitForSubscription } from '../support/mqtt.ts'
import { waitUntil } from '../support/wait-until.ts'

const MIB = 2 ** 20
const ROW = { label: 'Rupture', confidence: 0.93, note: 'x'.repeat(70) }

for (const brokerName of ['the embedded broker', 'the shipped Mosquitto']) {
  const isEmbedded = brokerName.includes('embedded')
  t.test(`large events run by default through ${brokerName}`, isEmbedded ? {} : needsMosquitto, async (t) => {
    const settings = isEmbedded ? { MQTT_DISABLED: false } : (await startShippedMosquitto(t)).env
    const { api, mqtt } = await startHost(t, { settings })
    await waitForSubscription(api)
    const subscriber = await connect(t, mqtt)
    const forwardedSizes = []
    subscriber.on('message', (_topic, payload) => forwardedSizes.push(payload.length))
    await subscriber.subscribeAsync(TOPIC, { qos: 1 })

    const detections = Array(10_000).fill(ROW)
    const payloads = {
      rows: createEventPayload('rows', { start_id: undefined, end_id: undefined, detections }),
      maximum: createEventPayload('maximum').padEnd(64 * MIB),
    }
    t.ok(payloads.rows.length > MIB)
    const producer = await connect(t, mqtt, { protocolVersion: 5 })
    for (const [runId, payload] of Object.entries(payloads)) {
      await producer.publishAsync(TOPIC, payload, { qos: 1 })
      await waitUntil(async () => (await api.get(`/agents/status/${runId}`)).status === 200)
    }
    t.equal((await api.waitForResult('rows')).analysis.total_detections, 10_000)
    t.equal((await api.waitForResult('maximum')).status, 'completed')
    await waitUntil(() => forwardedSizes.length === 2)
    t.same(forwardedSizes, [payloads.rows.length, 64 * MIB])
  })
}
