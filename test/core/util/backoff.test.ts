import t from 'tap'
import { computeBackoffMs, parseRetryAfter } from '../../../core/util/backoff.ts'

const listDelays = (policy) => [0, 1, 2, 3, 5000].map((retryCount) => computeBackoffMs(policy, retryCount))

t.test('computeBackoffMs multiplies the initial delay by the coefficient up to the maximum delay', async (t) => {
  t.strictSame(listDelays({ initialDelayMs: 250, maxDelayMs: 1500 }), [250, 500, 1000, 1500, 1500])
  t.strictSame(listDelays({ initialDelayMs: 10, maxDelayMs: 1500, coefficient: 3 }), [10, 30, 90, 270, 1500])
  t.strictSame(listDelays({ initialDelayMs: 0, maxDelayMs: 1500 }), [0, 0, 0, 0, 0])
})

t.test('computeBackoffMs shortens a delay by at most the jitter fraction', async (t) => {
  const randomValues = [0, 0.333, 0.999_999, 0.5, 0.5]
  t.capture(Math, 'random', () => randomValues.shift())
  t.strictSame(listDelays({ initialDelayMs: 100, maxDelayMs: 1000, jitter: 0.2 }), [100, 187, 320, 720, 900])
})

t.test('parseRetryAfter reads seconds and HTTP dates, and returns 0 for anything else', async (t) => {
  t.capture(Date, 'now', () => Date.UTC(2027, 0, 1))
  const headers = ['120', '0.5', 'Fri, 01 Jan 2027 00:01:00 GMT', '0', '', 'soon', 'not a date', 'Infinity', null]
  t.strictSame(headers.map(parseRetryAfter), [120_000, 500, 60_000, 0, 0, 0, 0, 0, 0])
})
