import { setTimeout as sleep } from 'node:timers/promises'

/** Polls `getValue` until it returns a truthy value, and returns that value. */
export async function waitUntil(getValue, timeoutMs = 60_000) {
  const deadline = performance.now() + timeoutMs
  for (;;) {
    const value = await getValue()
    if (value) return value
    if (performance.now() > deadline) throw new Error(`Condition still false after ${timeoutMs} ms: ${getValue}`)
    await sleep(20)
  }
}
