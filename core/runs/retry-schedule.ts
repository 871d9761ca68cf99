import { computeBackoffMs, type RetryPolicy } from '../util/backoff.ts'

const RETRY_POLICY: RetryPolicy = { initialDelayMs: 5000, maxDelayMs: 300_000 }
const RETRY_PERIOD_MS = 3_600_000

/** A `retryAt` more than this far in the future was set before the clock was moved back, and counts as due. */
export const MAX_RETRY_HORIZON_MS = RETRY_POLICY.maxDelayMs + 60_000

function countRetriesInPeriod(): number {
  let retryCount = 0
  for (let totalDelayMs = 0; totalDelayMs < RETRY_PERIOD_MS; retryCount++)
    totalDelayMs += computeBackoffMs(RETRY_POLICY, retryCount)
  return retryCount
}

/**
 * The `attempt` at which a run has waited for an hour in total, and is reported as failed. Attempts are counted instead
 * of time, so that downtime and clock jumps do not shorten the period.
 */
export const FINAL_ATTEMPT = countRetriesInPeriod()

/**
 * Returns the delay before the next attempt of a run whose attempt number `attempt` failed with a retryable error.
 * From `FINAL_ATTEMPT` on it returns undefined, unless `unlimited` is set.
 */
export function getRetryDelayMs(attempt: number, unlimited: boolean = false): number | undefined {
  return unlimited || attempt < FINAL_ATTEMPT ? computeBackoffMs(RETRY_POLICY, attempt) : undefined
}
