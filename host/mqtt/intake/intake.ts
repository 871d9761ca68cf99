import { setImmediate as nextTurn } from 'node:timers/promises'
import type { Config, ConfigProvider } from '../../../core/config/config.ts'
import type { Cluster, LeaderElection } from '../../../core/runs/cluster.ts'
import type { Queue } from '../../../core/runs/queue.ts'
import { PeriodicTask } from '../../../core/util/periodic-task.ts'
import type { Store } from '../../store/index.ts'
import type { WindowStore } from '../../store/window-store.ts'
import { Backlog } from '../backlog.ts'
import { getPublishedTopics, type Broker } from '../broker-interface.ts'
import { createBatchEventReceiver, type BatchEventOptions } from './batch-events.ts'
import { RetryingWriter } from './retrying-writer.ts'
import { createSourceReceiver } from './sources.ts'
import { TopicRouter, type Route } from './topic-router.ts'
import { WindowAggregator } from './windows.ts'

const CONFIG_POLL_MS = 500

export interface MqttOptions extends BatchEventOptions {
  config: ConfigProvider
  windows: WindowStore
  queue: Queue
  store: Pick<Store, 'mqttSessions'>
  election: LeaderElection
  cluster?: Cluster
  /** Called with the outcome of each message from a detector source. */
  countDetectorMessage(this: void, outcome: string): void
}

export type Intake = Omit<Broker, 'subscribeTo'>

/** The topics that one connection subscribes to. */
export interface Subscriptions {
  batchFilter?: string
  sources: boolean
}

/** Receives batch events and detector messages from the embedded broker or, with MQTT_HOST, from an external one. */
export async function startIntake(options: MqttOptions, subscriptions: Subscriptions): Promise<Intake> {
  const { settings, logger, batches, config, queue } = options
  const writer = new RetryingWriter(logger)
  const windows = new WindowAggregator({ store: options.windows, batches, logger })
  const router = new TopicRouter(Object.values(getPublishedTopics(settings)))
  const backlog = new Backlog((message) => router.receive(message), settings.MQTT_MAX_PAYLOAD_BYTES)

  const sourceOptions = { ...options, writer, windows }
  const updateRoutes = ({ file: { sources = [] }, labels }: Config): string[] => {
    const routes = sources.map((source): Route => [
      source.topic,
      subscriptions.sources ? createSourceReceiver(source, labels, sourceOptions) : () => undefined,
    ])
    router.setRoutes([...routes, [settings.MQTT_BATCH_TOPIC, createBatchEventReceiver(options, labels, writer)]])
    return [
      ...(subscriptions.sources ? routes.map(([filter]) => filter) : []),
      ...(subscriptions.batchFilter ? [subscriptions.batchFilter] : []),
    ]
  }

  let routedConfig = await config.getCurrent()
  const startBroker = settings.MQTT_HOST
    ? (await import('../client/external-broker.ts')).connectToExternalBroker
    : (await import('../broker/embedded-broker.ts')).startEmbeddedBroker
  if (subscriptions.sources) await windows.start()
  const staleFilters = subscriptions.batchFilter ? [] : [settings.MQTT_BATCH_TOPIC]
  const sessionStore = options.store.mqttSessions
  const filters = updateRoutes(routedConfig)
  const brokerOptions = { settings, logger, backlog, queue, sessionStore, filters, staleFilters }
  const broker = await startBroker(brokerOptions).catch(async (error: unknown) => {
    await windows.stop()
    throw error
  })

  const pollOptions = { name: 'Updating the MQTT routes', intervalMs: CONFIG_POLL_MS, logger }
  const configPollTask = new PeriodicTask(pollOptions, async () => {
    const current = await config.getCurrent()
    if (current !== routedConfig) broker.subscribeTo(updateRoutes((routedConfig = current)))
  })

  return {
    address: broker.address,
    getHealth: () => broker.getHealth(),
    publish: (topic, text) => broker.publish(topic, text),
    async close() {
      void configPollTask.close()
      await Promise.all([writer.close(), windows.stop()])
      // Lets the acknowledgements of the last writes be sent.
      await nextTurn()
      await broker.close()
    },
  }
}
