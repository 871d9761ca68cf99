import type { Aedes, PublishPacket } from 'aedes'

export interface Session {
  id: string
}

export interface Subscription {
  topic: string
  qos: number
}

/** `brokerId` and `brokerCounter` identify a message within aedes. */
export type QueuedPacket = PublishPacket & { brokerId?: string; brokerCounter?: number }

/** The methods of aedes-persistence that Andon calls or wraps. */
export interface Persistence {
  storeRetained(packet: PublishPacket): Promise<void>
  addSubscriptions(session: Session, subscriptions: Subscription[]): Promise<void>
  removeSubscriptions(session: Session, topics: string[]): Promise<void>
  subscriptionsByClient(session: Session): Promise<Subscription[]>
  cleanSubscriptions(session: Session): Promise<void>
  outgoingEnqueueCombi(recipients: { clientId: string }[], packet: QueuedPacket): Promise<void>
  outgoingUpdate(session: Session, packet: Partial<QueuedPacket>): Promise<void>
  outgoingStream(session: Session): AsyncIterable<Partial<QueuedPacket>>
  outgoingClearMessageId(session: Session, packet: Partial<QueuedPacket>): Promise<Partial<QueuedPacket> | undefined>
}

/** Members of an Aedes instance that its type declarations omit. */
export interface BrokerInternals {
  persistence: Persistence
  clients: Record<string, unknown>
  /** The last `brokerCounter` that was assigned. */
  counter: number
  scheduleSessionExpiry(
    client: Session & { broker: Aedes; version: 5; sessionExpiryInterval: number; emptyOutgoingQueue(): void },
  ): void
}

/** Removes the subscriptions and queued messages of a disconnected session. */
export async function removeSession(persistence: Persistence, session: Session): Promise<void> {
  await persistence.cleanSubscriptions(session)
  for await (const packet of persistence.outgoingStream(session)) {
    await persistence.outgoingClearMessageId(session, packet)
  }
}
