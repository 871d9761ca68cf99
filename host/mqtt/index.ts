import type { OutboxTransport } from '../../core/incidents/outbox.ts'
import { MQTT_SUBSCRIBERS } from '../../core/incidents/webhooks.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { getPublishedTopics, type Broker } from './broker-interface.ts'
import { startIntake, type Intake, type MqttOptions } from './intake/intake.ts'

/** Large, because each batch costs a store read, a store write and a wait for its last acknowledgements. */
const MAX_IN_FLIGHT = 4000
/** Short, because an attempt without a connection is cheap and delivery should resume soon after a reconnection. */
const MAX_RETRY_DELAY_MS = 2000

/** Creates the outbox transports for MQTT, by target. */
function createMqttTransports(broker: Pick<Broker, 'publish'>, settings: Settings): Map<string, OutboxTransport> {
  const topics = getPublishedTopics(settings)
  const createTransport = (topic: string): OutboxTransport => ({
    destination: topic,
    maxInFlight: MAX_IN_FLIGHT,
    maxRetryDelayMs: MAX_RETRY_DELAY_MS,
    send: ({ id, type, createdAt, json }) => {
      const envelope = JSON.stringify({ event: type, message_id: id, timestamp: new Date(createdAt).toISOString() })
      return broker.publish(topic, `${json.slice(0, -1)},${envelope.slice(1)}`)
    },
  })
  const kinds = settings.MQTT_PUBLISH ? (['results', 'incidents'] as const) : []
  return new Map(kinds.map((kind) => [MQTT_SUBSCRIBERS[kind].target, createTransport(topics[kind])]))
}

export interface Mqtt extends Intake {
  /** The outbox transports, by target. */
  transports: ReadonlyMap<string, OutboxTransport>
}

export async function startMqtt(options: MqttOptions): Promise<Mqtt> {
  const { settings, cluster } = options
  const intake = cluster
    ? await (await import('./intake/shared-intake.ts')).startSharedIntake(options, cluster)
    : await startIntake(options, { batchFilter: settings.MQTT_BATCH_TOPIC, sources: true })
  return { ...intake, transports: createMqttTransports(intake, settings) }
}
