import assert from 'node:assert/strict'
import { computeMedian } from '../../harness/measure.ts'

/** Collects a round's durations by endpoint name. */
export function createStopwatch() {
  const times = new Map<string, number[]>()
  const record = (name: string, ms: number) => void times.set(name, [...(times.get(name) ?? []), ms])
  return {
    record,
    time: async <Value>(name: string, callback: () => Promise<Value>) => {
      const start = performance.now()
      const value = await callback()
      record(name, performance.now() - start)
      return value
    },
    /** Throws unless each of `endpoints` was timed, with any query or options, or has a reason in `exclusions`. */
    requireAll: (endpoints: string[], exclusions: Record<string, string> = {}) => {
      const timed = new Set(Array.from(times.keys(), (name) => name.split(/\?| --/)[0]))
      assert.ok(endpoints.length > 0, 'No endpoints were found')
      const missing = endpoints.filter((endpoint) => !timed.has(endpoint) && !exclusions[endpoint])
      assert.ok(missing.length === 0, `Time these endpoints, or exclude them with a reason: ${missing.join(', ')}`)
    },
    getMeasurements: () =>
      Object.fromEntries(Array.from(times, ([name, samples]) => [`${name}, ms`, computeMedian(samples)])),
  }
}
