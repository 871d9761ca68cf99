import { setTimeout as sleep } from 'node:timers/promises'
import type { ConfigProvider } from '../../core/config/config.ts'
import type { Cluster } from '../../core/runs/cluster.ts'
import { getQueueName, type Queue } from '../../core/runs/queue.ts'
import { hasEnded, isEnded, type Run } from '../../core/runs/run.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import type { Logger } from '../../core/util/logger.ts'
import type { RunStore } from '../store/run-store.ts'
import { CheckpointWriter, type CheckpointWriterOptions } from './checkpoint-writer.ts'
import { RunExecution, type RunCompletion, type RunWork } from './run-execution.ts'
import type { RunHandler } from './run-handler.ts'

const DRAIN_TIMEOUT_MS = 5000
const LOAD_RETRY_DELAY_MS = 1000
// Runs that will start soon stay in memory, which avoids reading them back. These limits bound that memory.
const MAX_PRELOADED_RUNS = 1000
const MAX_PRELOADED_ROWS = 200_000

export interface ExecutorOptions {
  runs: RunStore
  config: ConfigProvider
  logger: Logger
  createQueue(name: string): Queue
  cluster?: Cluster
}

/** A run with its handler's state, and the number of data rows in that state. */
interface LoadedRun {
  run: Run
  state: unknown
  rowCount?: number
}

/** A run that this host is loading or executing. */
interface Slot {
  isCancelled: boolean
  isLost?: boolean
  execution?: RunExecution
  work?: RunWork
  done?: Promise<void>
}

type Waiter = Omit<PromiseWithResolvers<RunCompletion | undefined>, 'promise'>

export function createShutdownError(): AndonError {
  return new AndonError('ShuttingDown', 'Andon is shutting down; try again when it is back', { retryable: true })
}

/** Takes stored runs of every kind from their queues and executes them, with at most one execution for each run. */
export class Executor {
  readonly handlers = new Map<string, RunHandler>()
  readonly queues = new Map<string, Queue>()
  readonly #options: ExecutorOptions & CheckpointWriterOptions
  readonly #slots = new Map<string, Slot>()
  readonly #preloadedRuns = new Map<string, LoadedRun>()
  readonly #waiters = new Map<string, Waiter[]>()
  #preloadedRowCount = 0
  #isClosing = false

  constructor(options: ExecutorOptions) {
    this.#options = { ...options, onRunLost: (id) => this.#releaseLostRun(id) }
  }

  get isClosing(): boolean {
    return this.#isClosing
  }

  register(handler: RunHandler): void {
    this.handlers.set(handler.kind, handler)
    this.#options.runs.registerFormat(handler.kind, handler.format)
    for (const name of handler.queueNames) this.queues.set(name, this.#options.createQueue(name))
  }

  getQueue(run: Pick<Run, 'kind' | 'source'>): Queue {
    return this.queues.get(getQueueName(run))!
  }

  /** Enqueues the runs that were unfinished at the last stop, and starts consuming the queues. */
  async start(): Promise<void> {
    const { runs, logger, cluster } = this.#options
    // A cluster's queues outlive its hosts.
    for (const [name, queue] of cluster ? [] : this.queues) {
      const ids = await runs.listUnfinished(name)
      if (ids.length > 0) logger.info({ queue: name, runs: ids.length }, 'Resuming unfinished runs')
      for (const id of ids) await queue.add(id)
    }
    // Consuming starts last, or a run that another has just created would be listed as unfinished too.
    for (const { queueNames, concurrency } of this.handlers.values()) {
      for (const name of queueNames) this.queues.get(name)!.consume((id) => this.execute(id), concurrency)
    }
  }

  /** Enqueues a stored run. With `preloaded`, it may start without being read back from the store. */
  enqueue(run: Run, preloaded?: { state: unknown; rowCount: number }): Promise<void> {
    const queue = this.getQueue(run)
    if (preloaded && !this.#options.cluster) {
      const { state, rowCount } = preloaded
      const { waitingCount } = queue
      // A preloaded run starts sooner than one that is read back, so it must not be queued behind such a run.
      const keepsOrder = waitingCount === this.#preloadedRuns.size && waitingCount < MAX_PRELOADED_RUNS
      if (waitingCount === 0 || (keepsOrder && this.#preloadedRowCount + rowCount <= MAX_PRELOADED_ROWS)) {
        this.#preloadedRuns.set(run.id, { run, state, rowCount })
        this.#preloadedRowCount += rowCount
      }
    }
    return queue.add(run.id)
  }

  /** Executes a run again once its current execution, if any, stops, so that it reads what was added to its journal. */
  resume(run: Run): void {
    const { cluster, runs, logger } = this.#options
    // queue.add() is a no-op while another host holds the job, so mark the row for maintenance to enqueue it again.
    if (cluster) runs.wake(run).catch((error: unknown) => logger.error({ run_id: run.id }, getErrorMessage(error)))
    void Promise.resolve(this.#slots.get(run.id)?.done).then(() => this.enqueue(run))
  }

  /** Executes a run now, bypassing its queue, and resolves when the execution stops. Never rejects. */
  execute(id: string): Promise<void> {
    const existing = this.#slots.get(id)
    if (existing) return existing.done!
    const slot: Slot = { isCancelled: false }
    this.#slots.set(id, slot)
    return (slot.done = this.#executeInSlot(id, slot))
  }

  async cancel(run: Run): Promise<void> {
    const done = this.execute(run.id)
    const slot = this.#slots.get(run.id)!
    slot.isCancelled = true
    slot.execution?.send({ type: 'cancel' })
    await Promise.all([done, this.getQueue(run).remove(run.id)])
  }

  /** Returns the run's state within `running`, if this host is executing it. */
  getPhase(id: string): string | undefined {
    return this.#slots.get(id)?.execution?.phase
  }

  /** Resolves to the run's next completion, or to undefined if it has already ended, ends on another host or is unknown. */
  waitForNextCompletion(id: string): Promise<RunCompletion | undefined> {
    return new Promise((resolve, reject) => {
      this.#waiters.getOrInsert(id, []).push({ resolve, reject })
      if (this.#slots.has(id) || (this.#preloadedRuns.has(id) && !this.#isClosing)) return
      this.#options.runs.find(id).then((run) => {
        if (!run || isEnded(run)) this.#resolveWaiters(id, undefined)
        else if (this.#isClosing) reject(createShutdownError())
      }, reject)
    })
  }

  /** Resolves the waiters of runs that ended on other hosts, and stops the runs that other hosts have claimed. */
  async syncWithCluster(): Promise<void> {
    const ids = [...new Set([...this.#slots.keys(), ...this.#waiters.keys()])]
    const waiterCounts = new Map(Array.from(this.#waiters, ([id, waiters]) => [id, waiters.length]))
    for (const { id, status, fencingToken } of await this.#options.runs.getRunStatuses(ids)) {
      if (fencingToken > (this.#slots.get(id)?.execution?.run.fencingToken ?? Infinity)) this.#releaseLostRun(id)
      // A waiter that was added during the read may be waiting for the run's next attempt.
      if (!hasEnded(status) || this.#waiters.get(id)?.length !== waiterCounts.get(id)) waiterCounts.delete(id)
    }
    for (const id of waiterCounts.keys()) if (!this.#slots.has(id)) this.#resolveWaiters(id, undefined)
  }

  /** Gives the executing runs `DRAIN_TIMEOUT_MS` to end, and suspends the rest. */
  async close(): Promise<void> {
    this.#isClosing = true
    await Promise.all(Array.from(this.queues.values(), (queue) => queue.close()))
    for (const { work } of this.#slots.values()) work?.beginShutdown?.()
    const drained = Promise.all(Array.from(this.#slots.values(), async ({ done }) => done))
    await Promise.race([drained, sleep(DRAIN_TIMEOUT_MS, undefined, { ref: false })])
    await Promise.all(Array.from(this.#slots.values(), async ({ execution }) => execution?.suspend()))
    for (const waiters of this.#waiters.values()) for (const waiter of waiters) waiter.reject(createShutdownError())
    this.#waiters.clear()
  }

  async #executeInSlot(id: string, slot: Slot): Promise<void> {
    const options = this.#options
    const loaded = await this.#load(id)
    const config = loaded && (await options.config.getCurrent())
    let completion: RunCompletion | undefined
    if (config && !this.#isClosing) {
      const { run, state } = loaded
      slot.execution = new RunExecution(run, config, new CheckpointWriter(run, options), options.logger)
      slot.work = this.handlers.get(run.kind)!.createWork(slot.execution, state)
      completion = await slot.execution.start(slot.work, slot.isCancelled)
    }
    const { work } = slot
    this.#slots.delete(id)
    // A Map's discarded hash tables retain their entries until a full collection, and would retain the actors too.
    slot.execution = slot.work = undefined
    work?.onStopped?.(completion)
    if (completion || (!loaded && !this.#isClosing)) this.#resolveWaiters(id, completion)
  }

  /** Resolves to undefined if the run has ended or is unknown, or the host is closing. */
  async #load(id: string): Promise<LoadedRun | undefined> {
    const preloaded = this.#preloadedRuns.get(id)
    if (preloaded) {
      this.#preloadedRuns.delete(id)
      this.#preloadedRowCount -= preloaded.rowCount!
      return preloaded
    }
    const { runs, cluster, logger } = this.#options
    while (!this.#isClosing) {
      try {
        const run = await (cluster ? runs.claim(id) : runs.find(id))
        if (!run || isEnded(run)) return undefined
        const [state] = await Promise.all([this.handlers.get(run.kind)!.loadState(run), cluster?.refreshPlugins()])
        return { run, state }
      } catch (error) {
        logger.error({ run_id: id }, getErrorMessage(error))
        await sleep(LOAD_RETRY_DELAY_MS)
      }
    }
    return undefined
  }

  #releaseLostRun(id: string): void {
    const slot = this.#slots.get(id)
    if (!slot?.execution || slot.isLost) return
    slot.isLost = true
    const message = 'The run was claimed by another host or changed in the store; stopping the local actor'
    this.#options.logger.info({ run_id: id }, message)
    void slot.execution.suspend()
  }

  #resolveWaiters(id: string, completion: RunCompletion | undefined): void {
    for (const waiter of this.#waiters.get(id)?.splice(0) ?? []) waiter.resolve(completion)
    this.#waiters.delete(id)
  }
}
