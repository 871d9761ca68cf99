import type { Cluster, LeaderElection } from '../../core/runs/cluster.ts'
import { waitForAbort } from '../../core/util/concurrency.ts'
import type { Closable } from '../../core/util/lifecycle.ts'
import type { Logger } from '../../core/util/logger.ts'
import { PeriodicTask } from '../../core/util/periodic-task.ts'
import type { Store } from '../store/index.ts'
import type { Engine } from './engine.ts'
import type { MaintenanceTasks } from './run-handler.ts'

const INTERVAL_MS = 500
const RETRY_PAGE_SIZE = 500
const ENQUEUE_PAGE_SIZE = 250
const CLUSTER_POLL_INTERVAL_MS = 50
const POLLS_PER_RECOUNT = 10

export interface MaintenanceOptions {
  engine: Engine
  store: Store
  election: LeaderElection
  cluster?: Cluster
  logger: Logger
}

/** Runs the periodic tasks: due retries, the handlers' own tasks and, in a cluster, polling for other hosts' writes. */
export class MaintenanceScheduler {
  readonly #options: MaintenanceOptions
  /** By queue name, the `seq` after which the next page of unfinished runs starts. */
  readonly #enqueueCursors = new Map<string, number>()
  readonly #started: Closable[] = []
  #leaderTasks: PeriodicTask[] = []

  constructor(options: MaintenanceOptions) {
    this.#options = options
  }

  /** Returns the errors of the tasks whose last execution failed, or undefined if there is none. */
  getError(): string | undefined {
    return this.#leaderTasks.flatMap(({ error }) => error ?? []).join('; ') || undefined
  }

  start(): void {
    const { election, cluster, logger } = this.#options
    this.#started.push(
      // BullMQ stores the name "upkeep".
      election.runAsLeader('upkeep', (signal) => this.#runLeaderTasks(signal)),
      new PeriodicTask({ name: 'Writing to the store', intervalMs: INTERVAL_MS, logger }, () => this.#probeStore()),
      ...(cluster ? [this.#startClusterPolling(cluster)] : []),
    )
  }

  async close(): Promise<void> {
    await Promise.all(this.#started.map((task) => task.close()))
  }

  /** Each task has its own interval, so one that fails or hangs delays no other. */
  async #runLeaderTasks(signal: AbortSignal): Promise<void> {
    const { engine, cluster, logger } = this.#options
    const tasks: MaintenanceTasks = {
      'Retrying runs': () => this.#requeueDueRuns(),
      ...(cluster && { 'Queueing unfinished runs': () => this.#enqueueUnfinishedRuns() }),
    }
    for (const handler of engine.executor.handlers.values()) Object.assign(tasks, handler.maintenanceTasks)
    this.#leaderTasks = Object.entries(tasks).map(
      ([name, task]) =>
        new PeriodicTask({ name, intervalMs: INTERVAL_MS, logger }, () =>
          task(signal).catch(async (error: unknown) => {
            // A write that failed on one damaged page must not leave the whole store marked as unwritable.
            await this.#probeStore().catch(() => {})
            throw error
          }),
        ),
    )
    await waitForAbort(signal)
    await Promise.all(this.#leaderTasks.splice(0).map((task) => task.close()))
  }

  /** Clears the store's last write error if a write succeeds. An idle host would otherwise report it for ever. */
  async #probeStore(): Promise<void> {
    const { store } = this.#options
    if (store.getLastWriteError() !== undefined) await store.metadata.setTimestamp('writable')
  }

  async #requeueDueRuns(): Promise<void> {
    const { store, engine } = this.#options
    const runs = await store.runs.listDueRetries(Date.now(), RETRY_PAGE_SIZE)
    await Promise.all(runs.map((run) => engine.requeue(run, run.attempt + 1)))
  }

  /** Restores lost jobs by cycling through the unfinished runs, one page for each call. Adding an existing job is a no-op. */
  async #enqueueUnfinishedRuns(): Promise<void> {
    const { store, engine } = this.#options
    for (const [name, queue] of engine.executor.queues) {
      const runs = await store.runs.listRunnable(name, this.#enqueueCursors.get(name) ?? 0, ENQUEUE_PAGE_SIZE)
      this.#enqueueCursors.set(name, runs[ENQUEUE_PAGE_SIZE - 1]?.seq ?? 0)
      for (const { id } of runs) await queue.add(id)
    }
  }

  /** Reads other hosts' changes from the store. Unlike notifications, polling loses nothing in an outage. */
  #startClusterPolling(cluster: Cluster): Closable {
    const { store, engine, logger } = this.#options
    let pollCount = 0
    let lastHead: number | undefined
    let lastCounts: string | undefined
    return new PeriodicTask({ name: 'Polling the store', intervalMs: CLUSTER_POLL_INTERVAL_MS, logger }, async () => {
      const shouldRecount = pollCount++ % POLLS_PER_RECOUNT === 0
      const head = await store.journal.getLastId()
      if (head !== lastHead) engine.events.emit('journalGrew')
      if (head !== lastHead || shouldRecount) await engine.executor.syncWithCluster()
      lastHead = head
      if (!shouldRecount) return
      await Promise.all([store.runs.recount(), cluster.refreshPlugins()])
      const counts = Object.values(store.runs.getCounts()).join()
      if (counts !== lastCounts) engine.events.emit('historyChanged')
      lastCounts = counts
    })
  }
}
