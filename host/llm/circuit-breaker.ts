import { setTimeout as sleep } from 'node:timers/promises'
import { computeBackoffMs, type RetryPolicy } from '../../core/util/backoff.ts'
import { AndonError } from '../../core/util/errors.ts'
import type { ComponentHealth } from '../../core/util/lifecycle.ts'
import type { Logger } from '../../core/util/logger.ts'

const FAILURE_THRESHOLD = 3
const PROBE_POLICY: RetryPolicy = { initialDelayMs: 500, maxDelayMs: 5000 }

/**
 * Fails calls immediately while the model server is down. It detects recovery with its own probe requests: a half-open
 * state would send a real call, and delay that run's ticket if the server still hangs.
 */
export class CircuitBreaker {
  readonly #probe: (signal: AbortSignal) => Promise<unknown>
  readonly #hangThresholdMs: number
  readonly #logger: Logger
  readonly #stopController = new AbortController()
  #failureCount = 0
  #isProbing = false
  #health: ComponentHealth = { state: 'unknown' }

  /**
   * A call that is aborted after at least `hangThresholdMs` counts as a failure, because the time budget of its run can
   * be shorter than the request timeout.
   */
  constructor(probe: (signal: AbortSignal) => Promise<unknown>, hangThresholdMs: number, logger: Logger) {
    this.#probe = probe
    this.#hangThresholdMs = hangThresholdMs
    this.#logger = logger
  }

  get health(): ComponentHealth {
    return this.#health
  }

  get #isOpen(): boolean {
    return this.#failureCount >= FAILURE_THRESHOLD
  }

  throwIfOpen(): void {
    if (!this.#isOpen) return
    const message = `The model is not called while its server is down. ${this.#health.detail}`
    throw new AndonError('ModelUnavailable', message, { retryable: true })
  }

  async monitorCall<Value>(call: Promise<Value>, signal: AbortSignal): Promise<Value> {
    const startedAt = performance.now()
    try {
      const value = await call
      this.#recordResponse({ state: 'ok' })
      return value
    } catch (error) {
      if (!(error instanceof AndonError)) throw error
      if (signal.aborted) {
        const elapsedMs = performance.now() - startedAt
        const detail = `The model did not answer within ${Math.round(elapsedMs / 1000)} s`
        if (elapsedMs >= this.#hangThresholdMs) this.#recordFailure({ state: 'down', detail })
        throw error
      }
      const health = { state: 'down', detail: error.message } as const
      if (error.retryable) this.#recordFailure(health)
      else this.#recordResponse(health)
      throw error
    }
  }

  #recordResponse(health: ComponentHealth): void {
    if (this.#isOpen) this.#logger.info('The model server has recovered')
    this.#failureCount = 0
    this.#health = health
  }

  #recordFailure(health: ComponentHealth): void {
    this.#health = health
    if (++this.#failureCount !== FAILURE_THRESHOLD) return
    this.#logger.warn(`Runs continue without the model until its server recovers. ${health.detail}`)
    if (!this.#isProbing) void this.#probeUntilClosed()
  }

  async #probeUntilClosed(): Promise<void> {
    const { signal } = this.#stopController
    this.#isProbing = true
    for (let probeCount = 0; this.#isOpen && !signal.aborted; probeCount++) {
      await sleep(computeBackoffMs(PROBE_POLICY, probeCount), undefined, { signal, ref: false })
        .then(() => this.monitorCall(this.#probe(signal), signal))
        .catch(() => undefined)
    }
    this.#isProbing = false
  }

  stop(): void {
    this.#stopController.abort()
  }
}
