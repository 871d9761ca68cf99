import type { Aedes, Client } from 'aedes'
import { getErrorMessage } from '../../../core/util/errors.ts'
import { createThrottledWarn, type Logger } from '../../../core/util/logger.ts'
import type { MqttSessionStore } from '../../store/mqtt-session-store.ts'
import { MQTT_LIMITS } from '../limits.ts'
import { createPublishPacket, publishPacket } from './embedded-publisher.ts'
import { removeSession, type BrokerInternals, type Persistence, type Subscription } from './persistence.ts'

const NEVER_EXPIRES = 0xffff_ffff

type SessionClient = Pick<Client, 'id'> & { sessionExpiryInterval: number }

interface DurableSession {
  expirySeconds: number
  /** The `brokerCounter` of each stored message. */
  sequences: Set<number>
}

/**
 * Mirrors the persistent sessions of aedes in the store: their subscriptions, and the messages from `publish` that they
 * have not acknowledged. aedes keeps working from memory, so no delivery waits for the disk.
 */
export class DurableSessions {
  readonly #aedes: Aedes & BrokerInternals
  readonly #store: MqttSessionStore
  readonly #warn: ReturnType<typeof createThrottledWarn>
  readonly #sessions = new Map<string, DurableSession>()
  /** By `brokerCounter`, the messages that `publish` is publishing, with the writes that it must wait for. */
  readonly #publishing = new Map<number, { payload: string; writes: Promise<void>[] }>()

  /** Construct it before `limitStoredSessions`, so that it stores only the messages that the limits admit. */
  constructor(aedes: Aedes, store: MqttSessionStore, logger: Logger) {
    this.#aedes = aedes as Aedes & BrokerInternals
    this.#store = store
    this.#warn = createThrottledWarn(logger)
    this.#mirrorSubscriptions(this.#aedes.persistence)
    this.#mirrorMessages(this.#aedes.persistence)
    aedes.on('clientReady', (client) => void this.#syncSession(client as Client & SessionClient))
    aedes.on('clientDisconnect', (client) => void this.#syncExpiry(client as Client & SessionClient))
  }

  /** Loads the stored sessions into aedes. Call it before the first client connects. */
  async restore(): Promise<void> {
    const aedes = this.#aedes
    const { persistence } = aedes
    for (const { clientId, topic, optionsJson, expirySeconds } of await this.#store.listSubscriptions()) {
      this.#getOrCreateSession(clientId, expirySeconds)
      await this.#addSubscriptionsInMemory({ id: clientId }, [{ ...(JSON.parse(optionsJson) as Subscription), topic }])
    }
    for (const [sequence, copies] of Map.groupBy(await this.#store.listMessages(), (message) => message.sequence)) {
      for (const { clientId } of copies) this.#getOrCreateSession(clientId, NEVER_EXPIRES).sequences.add(sequence)
      aedes.counter = Math.max(aedes.counter, sequence)
      const packet = createPublishPacket(copies[0]!.topic, copies[0]!.payload)
      await persistence.outgoingEnqueueCombi(copies, { ...packet, brokerId: aedes.id, brokerCounter: sequence })
    }
    for (const [id, { expirySeconds: sessionExpiryInterval }] of this.#sessions) {
      const emptyOutgoingQueue = (): void => void removeSession(persistence, { id })
      aedes.scheduleSessionExpiry({ id, broker: aedes, version: 5, sessionExpiryInterval, emptyOutgoingQueue })
    }
  }

  /** Publishes at QoS 1, and resolves once the message is on disk for each persistent subscriber of `topic`. */
  async publish(topic: string, payload: string): Promise<void> {
    const brokerCounter = ++this.#aedes.counter
    const writes: Promise<void>[] = []
    this.#publishing.set(brokerCounter, { payload, writes })
    try {
      await publishPacket(this.#aedes, { ...createPublishPacket(topic, payload), brokerCounter })
      await Promise.all(writes)
    } finally {
      this.#publishing.delete(brokerCounter)
    }
  }

  /** The method of aedes's persistence, before `#mirrorSubscriptions` replaced it. */
  #addSubscriptionsInMemory!: Persistence['addSubscriptions']

  #mirrorSubscriptions(persistence: Persistence): void {
    this.#addSubscriptionsInMemory = persistence.addSubscriptions.bind(persistence)
    persistence.addSubscriptions = async (client, subscriptions) => {
      // In the opposite order, a message published during the write would be queued but not sent to the client.
      await this.#saveSubscriptions(client as SessionClient, subscriptions)
      await this.#addSubscriptionsInMemory(client, subscriptions)
    }

    const removeSubscriptions = persistence.removeSubscriptions.bind(persistence)
    persistence.removeSubscriptions = async (client, topics) => {
      await removeSubscriptions(client, topics)
      if (!this.#sessions.has(client.id)) return
      const writes = topics.map((topic) => this.#store.deleteSubscription(client.id, topic))
      await this.#logFailure(client.id, Promise.all(writes))
    }

    const cleanSubscriptions = persistence.cleanSubscriptions.bind(persistence)
    persistence.cleanSubscriptions = async (client) => {
      if (this.#sessions.delete(client.id)) void this.#logFailure(client.id, this.#store.deleteSession(client.id))
      await cleanSubscriptions(client)
    }
  }

  #mirrorMessages(persistence: Persistence): void {
    const enqueue = persistence.outgoingEnqueueCombi.bind(persistence)
    persistence.outgoingEnqueueCombi = (recipients, packet) => {
      for (const { clientId } of recipients) this.#saveMessage(clientId, packet.brokerCounter!, packet.topic)
      return enqueue(recipients, packet)
    }

    const clearMessage = persistence.outgoingClearMessageId.bind(persistence)
    persistence.outgoingClearMessageId = async (client, packet) => {
      const cleared = await clearMessage(client, packet)
      const sequence = cleared?.brokerCounter
      if (sequence !== undefined && this.#sessions.get(client.id)?.sequences.delete(sequence)) {
        void this.#logFailure(client.id, this.#store.deleteMessage(client.id, sequence))
      }
      return cleared
    }
  }

  #saveMessage(clientId: string, sequence: number, topic: string): void {
    const message = this.#publishing.get(sequence)
    const session = this.#sessions.get(clientId)
    if (!message || !session) return
    const limit = MQTT_LIMITS.durableMessagesPerSession
    if (session.sequences.size >= limit) {
      const warning = `An MQTT subscriber has ${limit} unacknowledged messages; newer ones will not survive a restart`
      return this.#warn({ client: clientId }, warning)
    }
    session.sequences.add(sequence)
    const write = this.#store.addMessage({ clientId, sequence, topic, payload: message.payload })
    message.writes.push(write)
    // The write can reject before `publish` awaits it.
    write.catch(() => {})
  }

  async #saveSubscriptions(client: SessionClient, subscriptions: Subscription[]): Promise<void> {
    const { id: clientId, sessionExpiryInterval: expirySeconds } = client
    const limit = MQTT_LIMITS.durableSessions
    if (!this.#sessions.has(clientId) && this.#sessions.size >= limit) {
      const warning = `An MQTT session will not survive a restart, because ${limit} sessions are stored already`
      return this.#warn({ client: clientId }, warning)
    }
    const writes = subscriptions.map(async ({ topic, ...options }) => {
      await this.#store.saveSubscription({ clientId, topic, optionsJson: JSON.stringify(options), expirySeconds })
      this.#getOrCreateSession(clientId, expirySeconds)
    })
    await this.#logFailure(clientId, Promise.all(writes))
  }

  /** Also stores a resumed session that could not be stored when its client subscribed. */
  async #syncSession(client: Client & SessionClient): Promise<void> {
    if (this.#sessions.has(client.id)) return this.#syncExpiry(client)
    if (!client.clean)
      await this.#saveSubscriptions(client, await this.#aedes.persistence.subscriptionsByClient(client))
  }

  /** An MQTT 5 client can change its Session Expiry Interval with each CONNECT and DISCONNECT. */
  async #syncExpiry({ id, sessionExpiryInterval }: SessionClient): Promise<void> {
    const session = this.#sessions.get(id)
    if (!session || session.expirySeconds === sessionExpiryInterval) return
    session.expirySeconds = sessionExpiryInterval
    await this.#logFailure(id, this.#store.setExpiry(id, sessionExpiryInterval))
  }

  #getOrCreateSession(clientId: string, expirySeconds: number): DurableSession {
    return this.#sessions.getOrInsertComputed(clientId, () => ({ expirySeconds, sequences: new Set() }))
  }

  /** A failing store must not disconnect a subscriber, whose session still works from memory. */
  async #logFailure(clientId: string, write: Promise<unknown>): Promise<void> {
    try {
      await write
    } catch (error) {
      this.#warn({ client: clientId }, `Cannot store a change to an MQTT session: ${getErrorMessage(error)}`)
    }
  }
}
