import type { IPublishPacket } from 'mqtt'
import { MQTT_LIMITS } from './limits.ts'
import { wasDiscarded } from './packet-framer.ts'

export interface Message {
  topic: string
  /** Undefined if the payload exceeded MQTT_MAX_PAYLOAD_BYTES. */
  payload: Buffer | undefined
  /** Undefined at QoS 0, which has no acknowledgement. */
  packetId: number | undefined
  /** The DUP flag: the sender may have sent the message before. */
  resend: boolean
  retained: boolean
}

/**
 * Returns a promise that resolves when `message` may be acknowledged and rejects if it must not be, or undefined if it
 * may be acknowledged immediately.
 */
export type Receiver = (message: Message) => Promise<unknown> | undefined

/** Receives the packets of one connection, and calls each `acknowledge` in arrival order, as MQTT requires. */
export type OrderedAckQueue = (packet: IPublishPacket, acknowledge: () => void) => void

/** The messages, of all connections, that have been read and not yet acknowledged. */
export class Backlog {
  readonly #receive: Receiver
  readonly #maxPayloadBytes: number
  #bytes = 0
  #capacity: PromiseWithResolvers<void> | undefined

  constructor(receive: Receiver, maxPayloadBytes: number) {
    this.#receive = receive
    this.#maxPayloadBytes = maxPayloadBytes
  }

  /** Returns a promise that resolves when the backlog is below `backlogBytes`, or undefined if it already is. */
  waitForCapacity(): Promise<void> | undefined {
    return this.#capacity?.promise
  }

  isTooLarge(payload: Buffer): boolean {
    return payload.length > this.#maxPayloadBytes || wasDiscarded(payload)
  }

  /** A packet for which `isDuplicate` returns true is acknowledged without being received. */
  createAckQueue(isDuplicate: (packet: IPublishPacket) => boolean = () => false): OrderedAckQueue {
    let previous = Promise.resolve(true)
    return (packet, acknowledge) => {
      const payload = packet.payload as Buffer
      const sizeBytes = payload.length + MQTT_LIMITS.bytesPerMessage
      const message: Message = {
        topic: packet.topic,
        payload: this.isTooLarge(payload) ? undefined : payload,
        packetId: packet.qos > 0 ? (packet.messageId ?? 0) : undefined,
        resend: packet.dup,
        retained: packet.retain,
      }
      const received = Promise.resolve(isDuplicate(packet) ? undefined : this.#receive(message)).then(
        () => true,
        () => false,
      )
      this.#addBytes(sizeBytes)
      if (packet.qos === 0) return void received.then(() => this.#addBytes(-sizeBytes))

      // After one unacknowledged message, no later message of the connection may be acknowledged.
      previous = previous.then(async (previousAcknowledged) => {
        const canAcknowledge = (await received) && previousAcknowledged
        this.#addBytes(-sizeBytes)
        if (canAcknowledge) acknowledge()
        return canAcknowledge
      })
    }
  }

  #addBytes(bytes: number): void {
    this.#bytes += bytes
    if (this.#bytes < MQTT_LIMITS.backlogBytes) {
      this.#capacity?.resolve()
      this.#capacity = undefined
    } else {
      this.#capacity ??= Promise.withResolvers()
    }
  }
}
