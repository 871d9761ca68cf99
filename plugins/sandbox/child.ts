// The main thread of a sandbox process, which is only a watchdog. The plugin runs in `runner.ts`, on the thread that
// reads the host's messages, since a round trip between threads takes longer than most calls.
import { createReadStream, writeFileSync } from 'node:fs'
import { Worker } from 'node:worker_threads'
import { SharedThreadState, killSelf } from './shared-state.ts'
import { PLUGIN_LIMITS } from './limits.ts'
import type { RunnerData } from './runner.ts'
import type { ChildSetup } from './spawn.ts'
import { WATCHDOG_FD } from './wire.ts'

const WATCHDOG_INTERVAL_MS = 20

const { addon, workerFlags, busyThresholdMs } = JSON.parse(process.argv[2]!) as ChildSetup
const sharedState = new SharedThreadState()
const workerData: RunnerData = { addon, memory: sharedState.memory }
const resourceLimits = {
  // A plugin at its stack limit can still call the runner, which needs additional stack.
  stackSizeMb: (2 * PLUGIN_LIMITS.stackBytes) / 2 ** 20,
  // The runner retains nothing, but under load V8 would grow the young generation by 60 MiB or more.
  maxYoungGenerationSizeMb: 3,
}
// `workerFlags` do not allow further threads. Without `stdout` and `stderr`, Node would open the process's streams and
// make them non-blocking, which breaks the synchronous writes of `SharedThreadState`.
const options = { workerData, resourceLimits, execArgv: workerFlags, stdout: true, stderr: true }
new Worker(new URL('runner.js', import.meta.url), options).on('error', exitWithError).on('exit', killSelf)

// A net.Socket on this descriptor would need the network permission, which the process must not have.
createReadStream('', { fd: WATCHDOG_FD })
  .on('data', () => sharedState.reportAndExit('heap'))
  .on('close', killSelf)

let lastSample = { turn: 0n, repeatCount: 0 }
setInterval(() => {
  if (process.memoryUsage.rss() > PLUGIN_LIMITS.residentBytes) sharedState.reportAndExit('resident')
  const { turn } = sharedState
  lastSample = { turn, repeatCount: turn === lastSample.turn ? lastSample.repeatCount + 1 : 0 }
  if (lastSample.repeatCount * WATCHDOG_INTERVAL_MS > busyThresholdMs) sharedState.reportBusy(turn)
}, WATCHDOG_INTERVAL_MS)

function exitWithError(error: unknown): void {
  try {
    writeFileSync(2, `${String(error)}\n`)
  } finally {
    killSelf()
  }
}

process.on('uncaughtException', exitWithError)
// A terminal or service manager signals the whole group, while the host still needs this process to finish its runs.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => {})
