import { setTimeout as sleep } from 'node:timers/promises'
import type { Aedes, Client, PublishPacket } from 'aedes'
import { createTopicMatcher } from '../../../core/util/topics.ts'
import type { Broker } from '../broker-interface.ts'
import type { QueuedPacket } from './persistence.ts'

/** How long after a start subscribers without a persistent session have to reconnect before they miss messages. */
const RECONNECT_GRACE_MS = 10_000

export function createPublishPacket(topic: string, text: string): PublishPacket {
  return { cmd: 'publish', topic, payload: Buffer.from(text), qos: 1, retain: false, dup: false }
}

export function publishPacket(aedes: Aedes, packet: QueuedPacket): Promise<void> {
  return new Promise((resolve, reject) => aedes.publish(packet, (error) => (error ? reject(error) : resolve())))
}

/** Wraps `publish` so that, within `RECONNECT_GRACE_MS` of the start, it waits for a connected subscriber of the topic. */
export function deferUntilSubscribed(aedes: Aedes, publish: Broker['publish']): Broker['publish'] {
  const startedAt = performance.now()
  const isInGracePeriod = (): boolean => performance.now() - startedAt < RECONNECT_GRACE_MS
  const filters = new Set<string>()
  const recordFilters = (client: Client): void => {
    if (!isInGracePeriod()) return
    for (const filter of Object.keys((client as Client & { subscriptions: object }).subscriptions)) filters.add(filter)
  }
  // A client that resumes its session need not subscribe again.
  aedes.on('clientReady', recordFilters).on('subscribe', (_subscriptions, client) => recordFilters(client))

  const waitsByTopic = new Map<string, Promise<void>>()
  const waitForSubscriber = async (topic: string): Promise<void> => {
    const hasSubscriber = (): boolean => filters.values().some((filter) => createTopicMatcher(filter)(topic))
    while (isInGracePeriod() && !aedes.closed && !hasSubscriber()) await sleep(20)
  }
  return async (topic, text) => {
    await waitsByTopic.getOrInsertComputed(topic, waitForSubscriber)
    if (!aedes.closed) await publish(topic, text)
    // The subscribers may have been disconnected before the message was sent.
    if (aedes.closed) throw new Error('the broker has stopped')
  }
}
