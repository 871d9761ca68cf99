import { setTimeout as sleep } from 'node:timers/promises'
import PQueue from 'p-queue'
import type { BrokerOptions } from '../broker-interface.ts'

/** Sufficient for a broker on the local network. It bounds the time for which a slow broker can pause new runs. */
const PAUSE_MS_PER_MESSAGE = 0.1

/**
 * Enforces the broker's Receive Maximum, which mqtt.js ignores and for which strict brokers close the connection.
 *
 * The window advances once per event loop iteration, in which a busy host completes far more runs than the 20 messages
 * that Mosquitto allows. So the run queue pauses while messages wait, or they would accumulate and be dropped.
 */
export class SendWindow {
  readonly #messages = new PQueue()
  readonly #runQueue: BrokerOptions['queue']
  readonly #sendPing: () => void
  #flushImmediate: NodeJS.Immediate | undefined

  constructor(runQueue: BrokerOptions['queue'], sendPing: () => void) {
    this.#runQueue = runQueue
    this.#sendPing = sendPing
    this.#messages.addEventListener('next', () => (this.#flushImmediate ??= setImmediate(() => this.#sendFlushPing())))
  }

  resize(size: number): void {
    this.#messages.concurrency = size
  }

  send(publish: () => Promise<void>): Promise<void> {
    const sent = this.#messages.add(publish)
    // When the microtask runs, the rest of the outbox batch has been added.
    if (this.#messages.size === 1) queueMicrotask(() => this.#pauseRunQueue())
    return sent
  }

  #pauseRunQueue(): void {
    const timeout = sleep(this.#messages.size * PAUSE_MS_PER_MESSAGE, undefined, { ref: false })
    this.#runQueue?.pauseUntil?.(Promise.race([this.#messages.onEmpty(), timeout]))
  }

  /** After one small packet, Mosquitto delays the next for 40 ms or until it receives a packet from the client. */
  #sendFlushPing(): void {
    this.#flushImmediate = undefined
    const { pending, concurrency } = this.#messages
    if (pending > 0 && pending < concurrency) this.#sendPing()
  }
}
