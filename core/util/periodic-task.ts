import { getErrorMessage } from './errors.ts'
import type { Logger } from './logger.ts'

export interface PeriodicTaskOptions {
  /** Begins the log message of a failure, as in `Pruning runs failed: ...`. */
  name: string
  intervalMs: number
  /** Without it, a failure is only recorded in `error`. */
  logger?: Logger
  /** Whether the interval keeps the process alive. Defaults to true. */
  ref?: boolean
}

/** Runs a task at an interval, never twice at once. A failure does not stop it, and a repeated one is logged once. */
export class PeriodicTask {
  /** The message of the last execution's error, or undefined if it succeeded. */
  error: string | undefined
  readonly #options: PeriodicTaskOptions
  readonly #task: () => Promise<unknown>
  readonly #timer: NodeJS.Timeout
  #execution: Promise<void> | undefined

  constructor(options: PeriodicTaskOptions, task: () => Promise<unknown>) {
    this.#options = options
    this.#task = task
    this.#timer = setInterval(() => void this.runNow(), options.intervalMs)
    if (options.ref === false) this.#timer.unref()
  }

  /** Starts an execution unless one is in progress, and resolves when that ends. Never rejects. */
  runNow(): Promise<void> {
    return (this.#execution ??= this.#execute().finally(() => (this.#execution = undefined)))
  }

  /** Stops the interval, and waits for the execution in progress. */
  async close(): Promise<void> {
    clearInterval(this.#timer)
    await this.#execution
  }

  async #execute(): Promise<void> {
    try {
      await this.#task()
      this.error = undefined
    } catch (error) {
      const message = `${this.#options.name} failed: ${getErrorMessage(error)}`
      if (message !== this.error) this.#options.logger?.error(message)
      this.error = message
    }
  }
}
