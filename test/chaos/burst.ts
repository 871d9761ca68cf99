import { spawnHost } from '../support/cli.ts'
import { RUPTURE } from '../support/host.ts'
import { connect, createEventPayload, TOPIC } from '../support/mqtt.ts'
import { waitUntil } from '../support/wait-until.ts'

const MAX_UNACKNOWLEDGED = 500
const RESULTS_TOPIC = 'andon/results'

/**
 * `interrupted` subscribers lose their connection once during the burst, and may then receive a message twice.
 * No filter matches the batch topic: messages without a subscriber complete synchronously, which can cause recursion.
 */
const SUBSCRIBERS = [
  { name: 'clean MQTT 3.1.1', filters: [RESULTS_TOPIC], qos: 1, options: {} },
  { name: 'QoS 0 MQTT 5', filters: ['+/results'], qos: 0, options: { protocolVersion: 5 } },
  { name: 'overlapping filters', filters: ['andon/#', 'andon/+'], qos: 1, options: { clean: false } },
  {
    name: 'interrupted persistent MQTT 5',
    filters: [RESULTS_TOPIC],
    qos: 1,
    interrupted: true,
    options: { protocolVersion: 5, clean: false, properties: { sessionExpiryInterval: 3600 }, reconnectPeriod: 100 },
  },
]

async function startSubscriber(t, url: string, { name, filters, qos, options, interrupted }, eventCount: number) {
  const client = await connect(t, url, { clientId: name, ...options })
  const subscriber = { name, interrupted, runIds: new Set<string>(), messageCount: 0 }
  client.on('message', (topic, payload) => {
    if (topic !== RESULTS_TOPIC) return
    subscriber.runIds.add(JSON.parse(String(payload)).run_id)
    if (++subscriber.messageCount === Math.ceil(eventCount / 2) && interrupted) client.stream.destroy()
  })
  await client.subscribeAsync(filters, { qos })
  return subscriber
}

/**
 * Publishes `eventCount` simulated QoS 1 events to the embedded broker as fast as it acknowledges them, while
 * subscribers read the results. Returns, by check, a failure description or false.
 */
export async function runBurst(t, eventCount: number) {
  const { mqtt, child, output } = await spawnHost(t, { settings: { MQTT_DISABLED: false } })
  const subscribers = await Promise.all(SUBSCRIBERS.map((options) => startSubscriber(t, mqtt, options, eventCount)))
  const producer = await connect(t, mqtt)
  let sentCount = 0
  const publishNext = (error?: Error) => {
    if (error || sentCount === eventCount) return
    producer.publish(TOPIC, createEventPayload(`burst-${sentCount++}`, RUPTURE), { qos: 1 }, publishNext)
  }
  for (let count = 0; count < MAX_UNACKNOWLEDGED; count++) publishNext()

  const hasExited = () => child.exitCode !== null || child.signalCode !== null
  const isIncomplete = ({ runIds }) => runIds.size < eventCount
  const hasDuplicates = ({ runIds, messageCount, interrupted }) => !interrupted && messageCount > runIds.size
  const describeMatches = (predicate) =>
    subscribers
      .filter(predicate)
      .map(({ name, runIds, messageCount }) => `${name}: ${messageCount} messages for ${runIds.size} runs`)
      .join('; ') || false
  const getProgress = () => subscribers.reduce((sum, { runIds }) => sum + runIds.size, sentCount)
  // If progress stops until the timeout, the checks report which subscribers are incomplete.
  for (let previous = -1; getProgress() > previous && !hasExited() && subscribers.some(isIncomplete);) {
    previous = getProgress()
    await waitUntil(() => hasExited() || getProgress() > previous).catch(() => {})
  }
  return {
    'the host survives a burst': hasExited() && output.stderr.slice(-2000),
    'each subscriber gets every result of a burst': describeMatches(isIncomplete),
    'no connected subscriber gets a result twice': describeMatches(hasDuplicates),
  }
}
