import { getEventListeners, once } from 'node:events'
import { setImmediate as nextTurn } from 'node:timers/promises'
import t from 'tap'
import { withLinkedAbortController, withTimeout } from '../../../core/util/concurrency.ts'

const waitForAbortReason = (signal) =>
  (signal.aborted ? Promise.resolve() : once(signal, 'abort')).then(() => signal.reason)
const createTimeoutError = () => new Error('timed out')

t.test('withLinkedAbortController forwards the first abort, including one from before the call', async (t) => {
  const [first, second] = [new AbortController(), new AbortController()]
  const startTask = () =>
    withLinkedAbortController([first.signal, second.signal], ({ signal }) => waitForAbortReason(signal))
  const pendingReason = startTask()
  second.abort('second')
  t.equal(await startTask(), 'second')
  first.abort('first')
  t.equal(await pendingReason, 'second')
})

t.test("withTimeout aborts on the timeout, or earlier with the caller's signal", async (t) => {
  const caller = new AbortController()
  t.match(await withTimeout(caller.signal, 1, createTimeoutError, waitForAbortReason), { message: 'timed out' })
  const pendingReason = withTimeout(caller.signal, 60_000, createTimeoutError, waitForAbortReason)
  caller.abort('cancelled')
  t.equal(await pendingReason, 'cancelled')
})

t.test('concurrent withTimeout calls on one signal emit no warning and leave no listener', async (t) => {
  const warnings = []
  process.on('warning', (warning) => warnings.push(warning))
  const { signal } = new AbortController()
  const call = (_, n) =>
    withTimeout(signal, 60_000, createTimeoutError, () => (n % 2 ? nextTurn() : Promise.reject(new Error())))
  await Promise.allSettled(Array.from({ length: 50 }, call))
  t.strictSame(getEventListeners(signal, 'abort'), [])
  t.strictSame(warnings, [])
})
