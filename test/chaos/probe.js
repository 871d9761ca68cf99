// Preloaded into `andon serve`. On commands from stdin, it shifts the wall clock or reports memory usage.
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { isMainThread } from 'node:worker_threads'

const MIN_READINGS = 4
const getUsedBytes = ({ heapUsed, external }) => heapUsed + external

/**
 * Buffers and pages are freed only after the collection that found them, so this repeats while RSS falls. A timer
 * callback may add garbage to any single reading, so the lowest is returned.
 */
async function measureIdleMemory() {
  const readings = []
  while (readings.length < MIN_READINGS || readings.at(-1).rss < readings.at(-2).rss - 2 ** 20) {
    globalThis.gc()
    await sleep(200)
    readings.push(process.memoryUsage())
  }
  return { ...readings.toSorted((one, other) => getUsedBytes(one) - getUsedBytes(other))[0], rss: readings.at(-1).rss }
}

if (isMainThread) {
  const RealDate = Date
  let offsetMs = Number(process.env.CLOCK_OFFSET_MS)
  const now = () => RealDate.now() + offsetMs
  globalThis.Date = new Proxy(RealDate, {
    construct: (target, args, subclass) => Reflect.construct(target, args.length > 0 ? args : [now()], subclass),
    get: (target, key) => (key === 'now' ? now : target[key]),
  })

  createInterface(process.stdin).on('line', (line) => {
    const [command, value] = line.split(' ')
    if (command === 'clock') return void (offsetMs = Number(value))
    void measureIdleMemory().then((usage) => console.log(`memory ${value} ${JSON.stringify(usage)}`))
  })
  process.stdin.unref()
}
