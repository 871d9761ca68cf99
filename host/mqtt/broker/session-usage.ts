import { MQTT_LIMITS } from '../limits.ts'
import type { QueuedPacket } from './persistence.ts'

type PacketIds = Pick<QueuedPacket, 'brokerCounter' | 'messageId'>

interface SessionEntry {
  bytes: number
  /** By `brokerCounter`, the queued messages, oldest first. The value is the packet id of a sent QoS 2 message. */
  messages: Map<number, number | undefined>
}

/** The memory that a group of sessions uses. A payload counts for each session, but only once towards `totalBytes`. */
export class SessionUsage {
  totalBytes = 0
  readonly #sessions = new Map<string, SessionEntry>()
  readonly #payloads = new Map<number, { bytes: number; sessionCount: number }>()

  getBytes(clientId: string): number {
    return this.#sessions.get(clientId)?.bytes ?? 0
  }

  addMessage(clientId: string, counter: number, bytes: number, messageId?: number): void {
    const session = this.#sessions.getOrInsertComputed(clientId, () => ({ bytes: 0, messages: new Map() }))
    const payload = this.#payloads.getOrInsert(counter, { bytes, sessionCount: 0 })
    session.messages.set(counter, messageId)
    session.bytes += MQTT_LIMITS.bytesPerMessage + bytes
    this.totalBytes += MQTT_LIMITS.bytesPerMessage + (payload.sessionCount++ === 0 ? bytes : 0)
  }

  /** At QoS 2, aedes replaces a queued message with its PUBREL, which has the same `messageId` but not `brokerCounter`. */
  recordPacketId(clientId: string, { brokerCounter, messageId }: PacketIds): void {
    const messages = this.#sessions.get(clientId)?.messages
    if (messages?.has(brokerCounter!)) messages.set(brokerCounter!, messageId)
  }

  removeMessage(clientId: string, { brokerCounter, messageId }: PacketIds): void {
    const session = this.#sessions.get(clientId)
    if (!session) return
    const counter = session.messages.has(brokerCounter!)
      ? brokerCounter
      : messageId && session.messages.entries().find(([, packetId]) => packetId === messageId)?.[0]
    if (!counter) return
    session.messages.delete(counter)
    const payload = this.#payloads.get(counter)!
    session.bytes -= MQTT_LIMITS.bytesPerMessage + payload.bytes
    this.totalBytes -= MQTT_LIMITS.bytesPerMessage + (--payload.sessionCount === 0 ? payload.bytes : 0)
    if (payload.sessionCount === 0) this.#payloads.delete(counter)
    if (session.messages.size === 0) this.#sessions.delete(clientId)
  }

  /** Removes all messages of `clientId`, and adds them to `destination` if it is given. */
  removeSession(clientId: string, destination?: SessionUsage): void {
    for (const [brokerCounter, messageId] of this.#sessions.get(clientId)?.messages ?? []) {
      destination?.addMessage(clientId, brokerCounter, this.#payloads.get(brokerCounter)!.bytes, messageId)
      this.removeMessage(clientId, { brokerCounter })
    }
  }

  /** Returns the client id of the session with the most bytes. There must be at least one session. */
  findLargestSession(): string {
    return this.#sessions.keys().reduce((largest, id) => (this.getBytes(id) > this.getBytes(largest) ? id : largest))
  }
}
