import { EventEmitter } from 'node:events'
import { createRunNotFoundError, isEnded, type Run, type RunProgress, type RunStub } from '../../core/runs/run.ts'
import { AndonError } from '../../core/util/errors.ts'
import { createShutdownError, Executor, type ExecutorOptions } from './executor.ts'
import { getPhase, type RunCompletion } from './run-execution.ts'
import type { RunHandler } from './run-handler.ts'

export interface EngineOptions extends ExecutorOptions {
  maxQueuedRuns: number
}

/** The lifecycle of runs of every kind: status, result, retry and cancel. A `RunHandler` supplies what differs by kind. */
export class Engine {
  /** Listeners must not throw. */
  readonly events = new EventEmitter<{
    /** Any host of the cluster has appended to the journal. A single host does not emit this. */
    journalGrew: []
    /** Ended runs were pruned or requeued. */
    historyChanged: []
  }>()
  readonly executor: Executor
  readonly #options: EngineOptions

  constructor(options: EngineOptions) {
    this.#options = options
    this.executor = new Executor(options)
  }

  get kinds(): string[] {
    return [...this.executor.handlers.keys()]
  }

  /** Adds a kind of run. Call it before `executor.start`. */
  register<Kind extends Run, State>(handler: RunHandler<Kind, State>): void {
    // The type parameters are erased here: a handler only ever receives runs of its own kind.
    this.executor.register(handler as unknown as RunHandler)
  }

  getHandler({ kind }: Pick<Run, 'kind'>): RunHandler {
    return this.executor.handlers.get(kind)!
  }

  toStub(run: Run): RunStub {
    return this.getHandler(run).toStub(run)
  }

  /** Throws `ShuttingDown` once the host is closing. */
  requireOpen(): void {
    if (this.executor.isClosing) throw createShutdownError()
  }

  /** Throws unless the queue of `run` can take it. `pendingCount` is the number of runs that are being stored for it. */
  requireCapacity(run: Pick<Run, 'kind' | 'source'>, pendingCount: number = 0): void {
    const { maxQueuedRuns } = this.#options
    this.requireOpen()
    if (this.executor.getQueue(run).waitingCount + pendingCount < maxQueuedRuns) return
    const message = `${maxQueuedRuns} runs are queued, which is MAX_QUEUED_RUNS; try again later`
    throw new AndonError('QueueFull', message, { retryable: true })
  }

  /** Returns the stored run, or throws `NotFound`. Its status is `running` even before its first checkpoint. */
  async getRun(id: string): Promise<Run> {
    const run = await this.#options.runs.find(id)
    if (!run) throw createRunNotFoundError()
    return run.status === 'queued' && this.executor.getPhase(id) ? { ...run, status: 'running' } : run
  }

  async getProgress(run: Run): Promise<RunProgress> {
    const phase = this.executor.getPhase(run.id) ?? (await this.#getPhaseOnOtherHost(run))
    const progress: RunProgress = { ...this.toStub(run), ...(await this.getHandler(run).getProgress?.(run, phase)) }
    if (run.status === 'running') progress.phase ??= phase ?? 'resuming'
    return progress
  }

  /** Resolves to undefined if the run has not ended. */
  async findResult(run: Run): Promise<RunStub | undefined> {
    return isEnded(run) ? this.getHandler(run).getResult(run) : undefined
  }

  /** Waits for the run to end, unless it has. Throws `NotFound` unless it exists and `isKind` accepts it. */
  async waitForCompletion<Kind extends Run>(
    id: string,
    isKind: (run: Run) => run is Kind,
  ): Promise<RunCompletion<Kind>> {
    for (;;) {
      const completion = await this.executor.waitForNextCompletion(id)
      const run: Run = completion?.run ?? (await this.getRun(id))
      if (!isKind(run)) throw createRunNotFoundError()
      if (isEnded(run)) return { run, outputs: completion?.outputs ?? (await this.#options.runs.getOutputs(run)) }
    }
  }

  /** Returns why the run cannot be retried, or undefined if it can. */
  getRetryRejectionReason(run: Run): string | undefined {
    if (run.status !== 'error') return `Run is ${run.status}; only one in error can be retried`
    return this.getHandler(run).getRetryRejectionReason?.(run)
  }

  /** Runs the agents that failed or were skipped again. */
  async retry(id: string): Promise<RunStub> {
    this.requireOpen()
    const run = await this.getRun(id)
    const reason = this.getRetryRejectionReason(run)
    if (reason) throw new AndonError('Conflict', reason)
    const queued = await this.requeue(run, 0)
    return queued ? this.toStub(queued) : this.retry(id)
  }

  /** Queues a run in `error` again. Resolves to undefined if it has changed since it was read. */
  async requeue(run: Run, attempt: number): Promise<Run | undefined> {
    const queued = await this.#options.runs.requeue(run, attempt, Date.now())
    if (!queued) return undefined
    this.getHandler(queued).onRequeued?.(queued)
    this.events.emit('historyChanged')
    await this.executor.enqueue(queued)
    return queued
  }

  /** Aborts the run, or cancels its pending retry. */
  async cancel(id: string): Promise<RunStub> {
    let run = await this.getRun(id)
    if (isEnded(run) && run.retryAt === null) throw new AndonError('Conflict', `Run has ended as ${run.status}`)
    // A retry can become due, and a run can end, between any two steps of this loop.
    while (!isEnded(run) || run.retryAt !== null) {
      this.requireOpen()
      if (!isEnded(run)) await this.executor.cancel(run)
      else await this.#options.runs.cancelRetry(run, await this.getHandler(run).getCancellationEffects?.(run))
      run = await this.getRun(id)
    }
    return this.toStub(run)
  }

  async #getPhaseOnOtherHost(run: Run): Promise<string | undefined> {
    if (!this.#options.cluster || run.status !== 'running') return undefined
    return (await this.#options.runs.getJournal(run)).map(getPhase).findLast(Boolean)
  }
}
