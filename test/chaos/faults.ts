import { setTimeout as sleep } from 'node:timers/promises'
import { createRandom } from './random.ts'

const HOUR_MS = 3_600_000
const FAULT_CONCURRENCY = 2

function sendSignal(pids, name: NodeJS.Signals) {
  for (const pid of pids) {
    try {
      if (pid) process.kill(pid, name)
    } catch (error) {
      if (error.code !== 'ESRCH') throw error
    }
  }
}

async function injectTemporarily(waitDuration, begin: () => unknown, end: () => unknown) {
  await begin()
  await waitDuration()
  await end()
}

const pauseProcesses = (waitDuration, pids) =>
  injectTemporarily(
    waitDuration,
    () => sendSignal(pids, 'SIGSTOP'),
    () => sendSignal(pids, 'SIGCONT'),
  )

const restartServer = (waitDuration, server, signal?: NodeJS.Signals) =>
  injectTemporarily(
    waitDuration,
    () => server.stop(signal),
    () => server.start(),
  )

function replaceProperty(waitDuration, server, key: string, value) {
  const original = server[key]
  return injectTemporarily(
    waitDuration,
    () => (server[key] = value),
    () => (server[key] = original),
  )
}

/** Faults by `<component> <effect>`. Each restores its component afterwards, except that the clock keeps its offset. */
const FAULTS = {
  'host killed': ({ host }, waitDuration) => restartServer(waitDuration, host, 'SIGKILL'),
  'host stopped': ({ host }, waitDuration) => restartServer(waitDuration, host, 'SIGTERM'),
  'host stalled': ({ host }, waitDuration) => pauseProcesses(waitDuration, [host.pid]),
  'broker killed': ({ broker, producer }, waitDuration) =>
    restartServer(waitDuration, broker, 'SIGKILL').then(() => producer.resend()),
  'broker stopped': ({ broker }, waitDuration) => restartServer(waitDuration, broker, 'SIGTERM'),
  'broker stalled': ({ broker }, waitDuration) => pauseProcesses(waitDuration, [broker.pid()]),
  'storage killed': ({ storage }, waitDuration) => restartServer(waitDuration, storage),
  'storage stalled': ({ storage }, waitDuration) => replaceProperty(waitDuration, storage, 'intercept', () => true),
  'model killed': ({ model }, waitDuration) => restartServer(waitDuration, model),
  'model stalled': ({ model }, waitDuration) => replaceProperty(waitDuration, model, 'script', [{ hang: true }]),
  'model overloaded': ({ model }, waitDuration) => replaceProperty(waitDuration, model, 'script', [{ status: 503 }]),
  'plugin killed': ({ host }) => sendSignal(host.sandboxPids, 'SIGKILL'),
  'plugin stalled': ({ host }, waitDuration) => pauseProcesses(waitDuration, host.sandboxPids),
  'disk full': ({ host }, waitDuration, random) =>
    injectTemporarily(
      waitDuration,
      // Above 0, the limit can fall in the middle of a write.
      () => host.limitFileSize(random.pick([0, random.nextInteger(1, 2_000_000)])),
      () => host.limitFileSize('unlimited'),
    ),
  'clock forward': ({ host }, _waitDuration, random) => host.setClock(random.nextInteger(1, 6) * HOUR_MS),
  'clock back': ({ host }, _waitDuration, random) => host.setClock(random.nextInteger(-6, -1) * HOUR_MS),
}

export const FAULT_NAMES = Object.keys(FAULTS)
export const HOST_RESTART_FAULTS = ['host killed', 'host stopped']

/**
 * Injects the faults in `names` in shuffled cycles, two at a time, while `shouldContinue()` is true, and calls
 * `onFault` for each. After the first cycle, a fault is skipped if `shouldSkip(name)` is true. `seed` determines order
 * and duration.
 */
export async function injectFaults(
  environment,
  names: string[],
  seed: string,
  { maxPauseMs, shouldContinue, shouldSkip, onFault },
) {
  const random = createRandom(seed, 'deck')
  const queue = random.shuffle(names)
  const lastFaultByComponent = new Map<string, Promise<unknown>>()
  let dequeuedCount = 0
  async function runWorker() {
    while (names.length > 0 && (dequeuedCount < names.length || shouldContinue())) {
      if (queue.length === 0) queue.push(...random.shuffle(names))
      const name = queue.shift()!
      const faultRandom = createRandom(seed, dequeuedCount++)
      const isRepeat = dequeuedCount > names.length
      await sleep(faultRandom.nextInteger(0, maxPauseMs))
      if (isRepeat && shouldSkip(name)) continue
      const component = name.split(' ')[0]
      const fault = Promise.resolve(lastFaultByComponent.get(component)).then(() => {
        onFault(name)
        return FAULTS[name](environment, () => sleep(faultRandom.nextInteger(100, 1500)), faultRandom)
      })
      lastFaultByComponent.set(component, fault)
      await fault
    }
  }
  // Wait for both workers even if one fails, or the other could start a process after teardown.
  const outcomes = await Promise.allSettled(Array.from({ length: FAULT_CONCURRENCY }, runWorker))
  for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason
}
