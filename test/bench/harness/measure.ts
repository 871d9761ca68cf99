import type { Measurements } from './suite.ts'

export function computeMedian(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b)
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2
}

/** The work of one round: `runs` in total, or as many runs as start within `seconds`. */
export interface Load {
  inFlight: number
  runs?: number
  seconds?: number
}

/** Keeps `load.inFlight` calls of `run` in flight. `run` verifies its own result. */
export async function measureThroughput(run: () => Promise<unknown>, load: Load): Promise<Measurements> {
  const { inFlight, runs = Infinity, seconds = runs === Infinity ? 2 : Infinity } = load
  const cpuBefore = process.cpuUsage()
  const start = performance.now()
  let startedCount = 0
  const runWorker = async () => {
    while (startedCount < runs && performance.now() - start < seconds * 1000) {
      startedCount += 1
      await run()
    }
  }
  await Promise.all(Array.from({ length: inFlight }, runWorker))
  const { user, system } = process.cpuUsage(cpuBefore)
  return { 'runs/s': (startedCount * 1000) / (performance.now() - start), 'CPU µs/run': (user + system) / startedCount }
}

/** Returns the median duration in milliseconds of `callCount` sequential calls. */
export async function measureLatency(call: () => Promise<unknown>, callCount: number): Promise<number> {
  const times = []
  while (times.length < callCount) {
    const start = performance.now()
    await call()
    times.push(performance.now() - start)
  }
  return computeMedian(times)
}
