import { setTimeout as sleep } from 'node:timers/promises'
import { DeliveryError, type OutboxMessage, type OutboxTransport } from '../../core/incidents/outbox.ts'
import { computeBackoffMs, type RetryPolicy } from '../../core/util/backoff.ts'
import { getErrorMessage } from '../../core/util/errors.ts'
import type { Logger } from '../../core/util/logger.ts'
import type { OutboxStore } from '../store/outbox-store.ts'

const RETRY_POLICY: RetryPolicy = { initialDelayMs: 1000, maxDelayMs: 3_600_000, jitter: 0.2 }
const POLL_INTERVAL_MS = 1000
/** The minimum time between two reads. Under load, a read after every run would cost more than the sending. */
const BATCH_DELAY_MS = 20
const CLOSE_TIMEOUT_MS = 1000

export interface DeliveryCounters {
  delivered: number
  failures: number
  dropped: number
}

interface OutboxSenderOptions {
  store: OutboxStore
  logger: Logger
  counters: DeliveryCounters
}

/** Delivers the queue of one target in order. Each target has its own sender, so none delays another. */
export class OutboxSender {
  transport: OutboxTransport
  /** Epoch milliseconds; 0 unless the receiver is down, and `Infinity` while it is disabled. */
  pausedUntil = 0
  readonly #target: string
  readonly #store: OutboxStore
  readonly #logger: Logger
  readonly #counters: DeliveryCounters
  readonly #abortController = new AbortController()
  readonly #loop: Promise<void>
  /** Delivered messages that are not yet deleted from the store. On a full disk, this prevents resending them. */
  #deliveredMessages: OutboxMessage[] = []
  #failureCount = 0
  #polledAt = 0
  #lastError: string | undefined
  #isClosing = false
  #wasWoken = false
  #retryRequested = false
  #endWait = (): void => {}

  constructor(target: string, transport: OutboxTransport, options: OutboxSenderOptions) {
    this.transport = transport
    this.#target = target
    this.#store = options.store
    this.#logger = options.logger.child({ target })
    this.#counters = options.counters
    this.#loop = this.#runLoop()
  }

  /** Checks for new messages, unless the sender is paused. */
  wake(): void {
    this.#wasWoken = true
    if (this.pausedUntil === 0) this.#endWait()
  }

  /** Makes every message due, and ends a pause. */
  async retryNow(): Promise<void> {
    await this.#store.resetDueTimes(this.#target)
    this.pausedUntil = 0
    this.#retryRequested = true
    this.wake()
  }

  async close(): Promise<void> {
    this.#isClosing = true
    this.#endWait()
    const closeTimer = setTimeout(() => this.#abortController.abort(), CLOSE_TIMEOUT_MS)
    await this.#loop
    clearTimeout(closeTimer)
  }

  async #runLoop(): Promise<void> {
    await this.#store.resetDueTimes(this.#target).catch((error: unknown) => this.#warn(getErrorMessage(error)))
    while (!this.#isClosing) {
      this.#wasWoken = false
      this.#retryRequested = false
      let pauseMs: number | undefined
      try {
        await this.#deleteDelivered()
        // After the clock is set back, the due times of rejected messages would be too far in the future.
        if (Date.now() < this.#polledAt) await this.#store.resetDueTimes(this.#target)
        this.#polledAt = Date.now()
        const messages = await this.#store.listDueMessages(this.#target, this.#polledAt, this.transport.maxInFlight)
        pauseMs = await this.#sendBatch(messages)
        if (pauseMs === undefined && messages.length === this.transport.maxInFlight) continue
      } catch (error) {
        this.#warn(getErrorMessage(error))
        pauseMs = POLL_INTERVAL_MS
      }
      // A retry requested during the attempt, for example with a corrected URL, overrides that attempt's pause.
      if (this.#retryRequested) pauseMs = undefined
      this.pausedUntil = pauseMs === undefined ? 0 : Date.now() + pauseMs
      if (pauseMs !== undefined || !this.#wasWoken) await this.#sleepUntilWoken(pauseMs ?? POLL_INTERVAL_MS)
      this.pausedUntil = 0
      if (!this.#isClosing) await sleep(BATCH_DELAY_MS)
    }
  }

  /** Sends `messages`. Returns the pause in milliseconds if the receiver is down, and otherwise undefined. */
  async #sendBatch(messages: OutboxMessage[]): Promise<number | undefined> {
    const { transport } = this
    const { signal } = this.#abortController
    const outcomes = await Promise.allSettled(messages.map((message) => transport.send(message, signal)))
    this.#deliveredMessages = messages.filter((_, index) => outcomes[index]!.status === 'fulfilled')
    this.#counters.delivered += this.#deliveredMessages.length
    if (this.#deliveredMessages.length > 0) this.#failureCount = 0
    if (this.#deliveredMessages.length > 0 && this.#lastError !== undefined) {
      this.#logger.info(`Delivering to ${transport.destination} again`)
      this.#lastError = undefined
    }

    const writes = [this.#deleteDelivered()]
    let pauseMs: number | undefined
    for (const [index, outcome] of outcomes.entries()) {
      if (outcome.status === 'fulfilled' || this.#isClosing) continue
      const [message, error] = [messages[index]!, getErrorMessage(outcome.reason)]
      const { refused = false, retryAfterMs = 0 } = outcome.reason instanceof DeliveryError ? outcome.reason : {}
      this.#counters.failures += 1
      const isPermanent = retryAfterMs === Infinity
      this.#warn(`Cannot deliver to ${transport.destination}${isPermanent ? '' : ', and will retry'}: ${error}`)
      const dueAt = refused ? Date.now() + computeBackoffMs(RETRY_POLICY, message.attempts) : 0
      writes.push(this.#store.recordFailure(message, error, dueAt))
      if (refused) continue
      const policy = { ...RETRY_POLICY, maxDelayMs: transport.maxRetryDelayMs }
      const backoffMs = computeBackoffMs(policy, this.#failureCount++)
      pauseMs = isPermanent ? Infinity : Math.max(backoffMs, Math.min(retryAfterMs, RETRY_POLICY.maxDelayMs))
      break
    }
    await Promise.all(writes)
    return pauseMs
  }

  async #deleteDelivered(): Promise<void> {
    await this.#store.deleteMessages(this.#deliveredMessages)
    this.#deliveredMessages = []
  }

  #sleepUntilWoken(durationMs: number): Promise<void> {
    return new Promise((resolve) => {
      if (this.#isClosing) return resolve()
      const timer = durationMs === Infinity ? undefined : setTimeout(resolve, durationMs)
      this.#endWait = () => {
        clearTimeout(timer)
        resolve()
      }
    })
  }

  #warn(message: string): void {
    if (message !== this.#lastError) this.#logger.warn(message)
    this.#lastError = message
  }
}
