/** The delays of an exponential backoff. */
export interface RetryPolicy {
  /** The delay before the first retry. */
  initialDelayMs: number
  maxDelayMs: number
  /** The factor by which each delay exceeds the previous one. Defaults to 2. */
  coefficient?: number
  /** The largest fraction, from 0 to 1, by which a delay is randomly shortened. Defaults to 0. */
  jitter?: number
}

/** Returns the delay, in whole milliseconds, before the retry that follows `retryCount` earlier retries. */
export function computeBackoffMs(policy: RetryPolicy, retryCount: number): number {
  const { initialDelayMs, maxDelayMs, coefficient = 2, jitter = 0 } = policy
  // The power overflows to Infinity, and 0 * Infinity is NaN.
  if (initialDelayMs === 0) return 0
  return Math.round(Math.min(initialDelayMs * coefficient ** retryCount, maxDelayMs) * (1 - jitter * Math.random()))
}

/** Returns the delay in milliseconds of a `Retry-After` header, which holds seconds or a date, or 0 if it is invalid. */
export function parseRetryAfter(header: unknown): number {
  if (typeof header !== 'string') return 0
  // An HTTP date has spaces. Without that check, Date.parse would read a plain number as a date.
  const delayMs = header.includes(' ') ? Date.parse(header) - Date.now() : Number(header) * 1000
  return Number.isFinite(delayMs) ? delayMs : 0
}
