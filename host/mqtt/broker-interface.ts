import type { Queue } from '../../core/runs/queue.ts'
import type { Settings } from '../../core/settings/settings.ts'
import type { ComponentHealth } from '../../core/util/lifecycle.ts'
import type { Logger } from '../../core/util/logger.ts'
import type { Backlog } from './backlog.ts'

/** The options of the embedded broker and of the client of an external broker. */
export interface BrokerOptions {
  settings: Settings
  logger: Logger
  backlog: Backlog
  queue?: Pick<Queue, 'pauseUntil'>
  /** The initial topic filters. */
  filters: readonly string[]
  /** Topic filters to unsubscribe from, which the stored session may still have. */
  staleFilters?: readonly string[]
}

/** The embedded broker, or the client of an external broker. */
export interface Broker {
  /** A URL, such as `mqtt://127.0.0.1:1883`. */
  address: string
  getHealth(): ComponentHealth
  /** Replaces the subscribed topic filters. */
  subscribeTo(filters: readonly string[]): void
  /** Resolves once the broker has the message. */
  publish(topic: string, text: string): Promise<void>
  close(): Promise<void>
}

export function getPublishedTopics(settings: Settings): Record<'results' | 'incidents' | 'status', string> {
  const base = settings.MQTT_TOPIC_PREFIX.replace(/\/+$/, '')
  return { results: `${base}/results`, incidents: `${base}/incidents`, status: `${base}/status` }
}

export function formatBrokerUrl(host: string, port: number, tls: boolean): string {
  return `${tls ? 'mqtts' : 'mqtt'}://${host.includes(':') ? `[${host}]` : host}:${port}`
}
