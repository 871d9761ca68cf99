import { EventEmitter } from 'node:events'
import { BATCH_FORMAT, toBatchStub, toRunResult, type BatchRun, type RunResult } from '../../core/batches/batch-run.ts'
import { computeCompletionEffects } from '../../core/batches/completion-effects.ts'
import type { ConfigProvider } from '../../core/config/config.ts'
import type { CompletionEffects } from '../../core/incidents/outbox.ts'
import { FINAL_ATTEMPT } from '../../core/runs/retry-schedule.ts'
import type { EndedRun, RunProgress, RunStub } from '../../core/runs/run.ts'
import { parseJson, type JsonObject } from '../../core/util/json.ts'
import { toBatchSummary, type RunDetail } from '../../core/views/run-views.ts'
import type { RunExecution } from '../engine/run-execution.ts'
import type { MaintenanceTasks, RunHandler } from '../engine/run-handler.ts'
import type { RunStore } from '../store/run-store.ts'
import { BatchWork, type BatchEvents, type BatchState, type BatchWorkOptions } from './batch-work.ts'
import { parseRowSlices } from './row-slices.ts'

const PRUNE_TIME_LIMIT_MS = 500

export interface BatchHandlerOptions extends Omit<BatchWorkOptions, 'events'> {
  runs: RunStore
  config: ConfigProvider
  /** Called after ended runs were pruned. */
  onPruned(): void
}

/** The `RunHandler` of batches: runs that judge detections with the graph of agents. */
export class BatchHandler implements RunHandler<BatchRun, BatchState> {
  readonly kind = 'batch'
  readonly format = BATCH_FORMAT
  readonly queueNames = [this.kind]
  readonly concurrency: number
  readonly maintenanceTasks: MaintenanceTasks = { 'Pruning runs': (signal) => this.#prune(signal) }
  readonly events: BatchEvents = new EventEmitter()
  readonly #options: BatchHandlerOptions & BatchWorkOptions

  constructor(options: BatchHandlerOptions) {
    this.concurrency = options.settings.RUN_CONCURRENCY
    this.#options = { ...options, events: this.events }
  }

  async loadState(run: BatchRun): Promise<BatchState> {
    const { runs } = this.#options
    const [outputs, rows] = await Promise.all([
      runs.getOutputs(run),
      run.input.inline ? runs.getRowSlices(run).then(parseRowSlices) : [],
    ])
    return { outputs, rows }
  }

  createWork(execution: RunExecution<BatchRun>, state: BatchState): BatchWork {
    return new BatchWork(execution, state, this.#options)
  }

  toStub(run: BatchRun): RunStub {
    return toBatchStub(run)
  }

  async getProgress(run: BatchRun): Promise<Pick<RunProgress, 'ticket'>> {
    const ticket = await this.#options.runs.getOutputJson(run, 'ticketing')
    return ticket === null ? {} : { ticket: parseJson(ticket) as JsonObject }
  }

  async getResult(run: EndedRun<BatchRun>): Promise<RunResult> {
    return toRunResult(run, await this.#options.runs.getOutputs(run))
  }

  getDetails(run: BatchRun): Partial<RunDetail> {
    const { input, outcome, decision } = run
    return {
      ...toBatchSummary(run),
      min_id: input.minId,
      max_id: input.maxId,
      batch_metadata: input.metadata,
      verdict: outcome?.verdict,
      routing: (outcome ?? decision)?.routing,
    }
  }

  getListedOwners(): undefined {}

  getRetryRejectionReason({ input }: BatchRun): string | undefined {
    return input.initialError && 'Run came from an invalid or failed batch; send a valid event with the same run_id'
  }

  /** Reports the run as failed, unless that was done at `FINAL_ATTEMPT`. */
  async getCancellationEffects(run: EndedRun<BatchRun>): Promise<CompletionEffects> {
    const { runs, config, settings } = this.#options
    const [outputs, currentConfig] = await Promise.all([runs.getOutputs(run), config.getCurrent()])
    const { subscribers, report } = computeCompletionEffects(
      { ...run, retryAt: null },
      outputs,
      currentConfig,
      settings,
    )
    return { subscribers, report: run.attempt < FINAL_ATTEMPT ? report : undefined, occurrences: [], at: Date.now() }
  }

  async #prune(signal: AbortSignal): Promise<void> {
    const { runs, settings } = this.#options
    const retention = { seconds: settings.RUN_RETENTION_SECONDS, maxRuns: settings.MAX_RETAINED_RUNS }
    // Under load there is always more to prune, and an execution must end for its success to be reported.
    const deadline = performance.now() + PRUNE_TIME_LIMIT_MS
    while (!signal.aborted && performance.now() < deadline && (await runs.prune(retention, Date.now())) > 0) {
      this.#options.onPruned()
    }
  }
}
