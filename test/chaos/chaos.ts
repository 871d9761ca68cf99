import { setTimeout as sleep } from 'node:timers/promises'
import { runChecks } from './checks.ts'
import { startEnvironment } from './environment.ts'
import { createEvent } from './events.ts'
import { FAULT_NAMES, HOST_RESTART_FAULTS, injectFaults } from './faults.ts'
import { countPendingWork, measureStoreSize } from './store-queries.ts'

const TICK_MS = 20
const MAX_UNACKNOWLEDGED = 500
const MAX_WITHOUT_RESULT = 3000
/** Exceeds the host's maximum retry delay. */
const STALL_TIMEOUT_MS = 330_000
/** The approximate time to inject each fault once. A round's events are spread over at least this time. */
const FAULT_CYCLE_MS = 9000

export interface ChaosOptions {
  seed: number
  events: number
  /** The host is restarted in the first round only, so that one process runs long enough to show a leak. */
  rounds: number
  faults?: string[]
  /** Later rounds inject no faults and only measure leaks, which saves time. Requires at least three rounds. */
  faultsInFirstRoundOnly?: boolean
  /** LLM_RUN_BUDGET_SECONDS, after which a run falls back to the rules. */
  modelBudgetSeconds?: number
  /** `nodeArgs` and `modifyStore` inject defects, to verify that the checks can fail. */
  nodeArgs?: string[]
  modifyStore?(dataDir: string): void
  onRound?(reading): void
}

/** Resolves once no value of `getCounts()` is positive. Rejects if they stay unchanged for STALL_TIMEOUT_MS. */
async function waitForZeroCounts({ host }, getCounts: () => Record<string, number>, intervalMs: number) {
  for (let lastCounts = '', lastChangeTime = 0; ; await sleep(intervalMs)) {
    if (host.crashes.length > 0) throw new Error(`andon serve exited unexpectedly with ${host.crashes[0]}`)
    const counts = getCounts()
    if (Object.values(counts).every((value) => value <= 0)) return
    if (JSON.stringify(counts) !== lastCounts)
      [lastCounts, lastChangeTime] = [JSON.stringify(counts), performance.now()]
    if (performance.now() - lastChangeTime > STALL_TIMEOUT_MS)
      throw new Error(`No progress at ${lastCounts}. Log:\n${host.log.slice(-2000)}`)
  }
}

export async function runChaos(t, options: ChaosOptions) {
  const {
    seed,
    events,
    rounds,
    faults = FAULT_NAMES,
    faultsInFirstRoundOnly,
    modelBudgetSeconds = 1,
    nodeArgs,
  } = options
  const retainedRuns = Math.min(1000, Math.ceil(events / 10))
  // Longer runs pause longer between faults: with a component always down, they would take hours.
  const maxPauseMs = Math.min(Math.max(600, events / 20), 5000)
  const environment = await startEnvironment(t, { seed, retainedRuns, modelBudgetSeconds, nodeArgs })
  const { ledger, host, model, storage, dataDir } = environment
  options.modifyStore?.(dataDir)
  const faultCounts: Record<string, number> = {}
  const requestCounts = { model: 0, storage: 0 }
  const readings = []
  const startTime = performance.now()
  let sentCount = 0

  async function sendEvents(targetCount: number, isFaultFree: boolean) {
    const eventsPerTick = isFaultFree ? MAX_UNACKNOWLEDGED : ((targetCount - sentCount) * TICK_MS) / FAULT_CYCLE_MS
    const getExcess = () => ({
      unacknowledged: ledger.unacknowledged.size - MAX_UNACKNOWLEDGED,
      withoutResult: ledger.runCount - ledger.resultCount - MAX_WITHOUT_RESULT,
    })
    for (let dueCount = sentCount; sentCount < targetCount; await sleep(TICK_MS)) {
      await waitForZeroCounts(environment, getExcess, TICK_MS)
      for (dueCount = Math.min(dueCount + eventsPerTick, targetCount); sentCount < dueCount; sentCount++) {
        const event = createEvent(seed, environment.rows, sentCount)
        ledger.recordEvent(sentCount, event)
        environment.producer.publish(event.payload)
      }
      requestCounts.model += model.requests.splice(0).length
      requestCounts.storage += storage.requests.splice(0).length
      model.headers.length = 0
    }
  }

  // A new process has compiled little code, so a late restart would make all later readings look like growth.
  const shouldSkip = (name: string) => HOST_RESTART_FAULTS.includes(name) && sentCount > (events / rounds) * 0.75

  for (let round = 1; round <= rounds; round++) {
    const names = faults.filter(
      (name) => round === 1 || !(faultsInFirstRoundOnly || HOST_RESTART_FAULTS.includes(name)),
    )
    const countFault = (name: string) => (faultCounts[name] = (faultCounts[name] ?? 0) + 1)
    let isSending = true
    const outcomes = await Promise.allSettled([
      sendEvents(Math.round((events * round) / rounds), names.length === 0).finally(() => (isSending = false)),
      injectFaults(environment, names, `${seed} ${round}`, {
        maxPauseMs,
        shouldContinue: () => isSending,
        shouldSkip,
        onFault: countFault,
      }),
    ])
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason
    const getCounts = () => ({ unacknowledged: ledger.unacknowledged.size, ...countPendingWork(dataDir, retainedRuns) })
    await waitForZeroCounts(environment, getCounts, 200)
    // Closes idle pooled connections, whose number varies and could hide or mimic a descriptor leak.
    for (const server of [storage, model]) await Promise.resolve(server.stop()).then(server.start)
    const seconds = Math.round((performance.now() - startTime) / 1000)
    readings.push({ events: sentCount, seconds, ...(await host.measureUsage()), ...measureStoreSize(dataDir) })
    options.onRound?.(readings.at(-1))
  }

  const incidents = (await host.api.get('/incidents?kind=defect')).body
  const { kinds, resultCount: results, redelivered } = ledger
  const statistics = {
    kinds,
    resent: environment.producer.getResendCount(),
    results,
    redelivered,
    requestCounts,
    faultCounts,
  }
  // A single fault cycle may end with a host restart. The first reading is then of a cold process, so it is skipped.
  return {
    statistics,
    checks: runChecks({ ledger, incidents, readings: readings.slice(faultsInFirstRoundOnly ? 1 : 0) }),
  }
}
