import { setTimeout as sleep } from 'node:timers/promises'
import { AndonError, serializeError } from '../../../core/util/errors.ts'
import type { Logger } from '../../../core/util/logger.ts'

const RETRY_DELAY_MS = 500
const UNEXPECTED_ERROR_DELAY_MS = 5000

/** Retries store writes in their original order until they succeed, because MQTT has no way to defer a message. */
export class RetryingWriter {
  readonly #logger: Logger
  readonly #inFlight = new Set<Promise<unknown>>()
  /** The writes that wait for the store. Each function retries one, and resolves to whether the store is available. */
  #waitingWrites: (() => Promise<boolean>)[] = []
  #closed = false

  constructor(logger: Logger) {
    this.#logger = logger
  }

  /** Rejects only when the host is stopping. */
  write<T>(operation: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const attempt = async (): Promise<boolean> => {
        try {
          resolve(await this.#trackWrite(operation))
        } catch (error) {
          const { type, message } = serializeError(error)
          if (type === 'StoreUnavailable') return false
          if (type === 'ShuttingDown') reject(error)
          else this.#retrySeparately(submit, message)
        }
        return true
      }
      const submit = (): void => this.#submit(attempt)
      submit()
    })
  }

  /** Rejects further writes, and waits for those in progress. */
  async close(): Promise<void> {
    this.#closed = true
    await Promise.allSettled(this.#inFlight)
  }

  async #trackWrite<T>(operation: () => Promise<T>): Promise<T> {
    if (this.#closed) throw new AndonError('ShuttingDown', 'The host is stopping')
    const write = operation()
    this.#inFlight.add(write)
    try {
      return await write
    } finally {
      this.#inFlight.delete(write)
    }
  }

  #submit(attempt: () => Promise<boolean>): void {
    if (this.#waitingWrites.length > 0) return void this.#waitingWrites.push(attempt)
    void attempt().then((isStoreAvailable) => {
      if (!isStoreAvailable && this.#waitingWrites.push(attempt) === 1) void this.#waitForStore()
    })
  }

  /** Retries only the oldest write, so that the cost of an outage does not grow with the number of waiting writes. */
  async #waitForStore(): Promise<void> {
    this.#logger.warn('MQTT messages cannot be stored; they wait, unacknowledged, until the store accepts writes again')
    do await sleep(RETRY_DELAY_MS, undefined, { ref: false })
    while (!(await this.#waitingWrites[0]!()))
    const remaining = this.#waitingWrites.slice(1)
    this.#waitingWrites = []
    if (!this.#closed) this.#logger.info('MQTT messages are being stored again')
    for (const attempt of remaining) this.#submit(attempt)
  }

  /** An unexpected error may be specific to one message, so other writes do not wait for its retry. */
  #retrySeparately(submit: () => void, cause: string): void {
    this.#logger.error(`An MQTT message could not be stored, and stays unacknowledged until it can: ${cause}`)
    setTimeout(submit, UNEXPECTED_ERROR_DELAY_MS).unref()
  }
}
