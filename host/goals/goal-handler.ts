import type { Config } from '../../core/config/config.ts'
import { GOAL_FORMAT } from '../../core/goals/goal-format.ts'
import { toGoalResult, toGoalStub, type GoalOutcome, type GoalResult, type GoalRun } from '../../core/goals/goal.ts'
import { getQueueName, WATCHER_SOURCE } from '../../core/runs/queue.ts'
import { getRetryDelayMs } from '../../core/runs/retry-schedule.ts'
import type { EndedRun, JournalEntry, RunProgress } from '../../core/runs/run.ts'
import type { Principal } from '../../core/runs/users.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import type { Logger } from '../../core/util/logger.ts'
import type { RunDetail } from '../../core/views/run-views.ts'
import type { RunMachineInput, RunMachineOutput } from '../../machines/run.ts'
import type { AttemptResult, RunCompletion, RunExecution, RunWork } from '../engine/run-execution.ts'
import type { MaintenanceTasks, RunHandler } from '../engine/run-handler.ts'
import type { Approvals } from './approvals.ts'
import { GoalJournal, type GoalEvents } from './goal-journal.ts'
import type { LogFileWriter } from './log-file-writer.ts'
import { ModelTurns, type AttemptContext } from './model-turns.ts'
import { ToolCalls } from './tool-calls.ts'
import type { RunTools } from './tools/toolbox.ts'

interface GoalHandlerOptions extends Pick<AttemptContext, 'store' | 'settings' | 'model'> {
  approvals: Approvals
  logFiles: LogFileWriter
  events: GoalEvents
  logger: Logger
  maintenanceTasks?: MaintenanceTasks
  getTools(run: GoalRun, config: Config): RunTools
}

/** The `RunHandler` of goals, where a model calls tools in a loop, and of tasks, which make one call with no model. */
export class GoalHandler implements RunHandler<GoalRun, readonly JournalEntry[]> {
  readonly kind: 'goal' | 'task'
  readonly format = GOAL_FORMAT
  readonly toStub = toGoalStub
  readonly queueNames: readonly string[]
  readonly concurrency: number
  readonly maintenanceTasks: MaintenanceTasks | undefined
  readonly #options: GoalHandlerOptions

  constructor(kind: 'goal' | 'task', concurrency: number, options: GoalHandlerOptions) {
    this.kind = kind
    this.queueNames = [kind, getQueueName({ kind, source: WATCHER_SOURCE })]
    this.concurrency = concurrency
    this.maintenanceTasks = options.maintenanceTasks
    this.#options = options
  }

  loadState(run: GoalRun): Promise<JournalEntry[]> {
    return this.#options.store.runs.getJournal(run)
  }

  createWork(execution: RunExecution<GoalRun>, journal: readonly JournalEntry[]): GoalWork {
    return new GoalWork(execution, journal, this.#options)
  }

  async getProgress({ seq, status }: GoalRun, phase: string | undefined): Promise<Pick<RunProgress, 'phase'>> {
    if (status !== 'running' || phase === 'thinking' || phase === 'calling') return {}
    const approvals = await this.#options.store.goals.approvals.listPending({ runSeq: seq })
    if (approvals.length > 0) return { phase: 'awaiting_approval' }
    return phase === 'awaitingApproval' ? { phase: 'resuming' } : {}
  }

  async getResult(run: EndedRun<GoalRun>): Promise<GoalResult> {
    return toGoalResult(run)
  }

  getDetails({ input }: GoalRun): Partial<RunDetail> {
    return { query: input.goal.query, session_id: input.sessionId }
  }

  getListedOwners(principal: Principal | undefined): string[] {
    if (!principal) throw new AndonError('Unauthorized', `Send your token to list your ${this.kind} runs`)
    return [principal.username]
  }

  getRetryRejectionReason({ outcome }: GoalRun): string | undefined {
    if (this.kind === 'goal' && outcome?.report.outcome === 'failed') return undefined
    return 'Only a goal whose outcome is "failed" can be retried; start a new goal in its session'
  }

  onRequeued(run: GoalRun): void {
    this.#options.events.emit('journalEntry', run, { at: Date.now(), state: 'queued' })
  }
}

const OUTCOMES_BY_ERROR_TYPE: Record<string, GoalOutcome> = {
  RunCancelled: 'cancelled',
  GoalStuck: 'stuck',
  IterationLimit: 'iteration_limit',
}

/** One attempt of a goal or a task. At an approval it suspends the run, which then holds no actor and no worker. */
class GoalWork implements RunWork<GoalRun> {
  readonly machineInput: RunMachineInput
  readonly startOverride: 'suspend' | undefined
  readonly #execution: RunExecution<GoalRun>
  readonly #options: GoalHandlerOptions
  readonly #journal: GoalJournal
  #isShuttingDown = false

  constructor(execution: RunExecution<GoalRun>, entries: readonly JournalEntry[], options: GoalHandlerOptions) {
    const { run, config } = execution
    const context = { ...options, run, config, tools: options.getTools(run, config) }
    const journal = new GoalJournal(execution, entries, options.events)
    const turns = new ModelTurns(journal, context)
    const calls = new ToolCalls(journal, context)
    const timeoutSetting = run.input.goal.call ? 'TASK_TIMEOUT_SECONDS' : 'TOOL_TIMEOUT_SECONDS'
    const timeoutSeconds = options.settings[timeoutSetting]
    this.#execution = execution
    this.#options = options
    this.#journal = journal
    // A starting host loads every paused run, and must not add to its journal.
    this.startOverride = journal.transcript.awaitsApproval ? 'suspend' : undefined
    this.machineInput = {
      onStateEntered: (_agent, state) => journal.append(state),
      loop: {
        goal: run.input.goal,
        transcript: journal.transcript,
        callTimeoutMs: timeoutSeconds * 1000,
        requestModelTurn: ({ signal }) => turns.takeTurn(signal),
        checkToolCall: ({ signal }) => calls.check(signal),
        executeToolCall: ({ signal }) => calls.run(signal),
        recordCallTimeout: () => calls.recordTimeout(timeoutSetting, timeoutSeconds),
        saveTranscript: () => journal.flush(),
        onStateEntered: (state) => {
          journal.append(`running.${state}`)
          const shouldSuspend = state === 'awaitingApproval' || (this.#isShuttingDown && state !== 'saving')
          if (shouldSuspend) queueMicrotask(() => this.#suspend())
        },
      },
    }
  }

  /** Lets a tool call in flight finish, and starts nothing that the shutdown could interrupt. */
  beginShutdown(): void {
    this.#isShuttingDown = true
    if (!['calling', 'saving'].includes(this.#execution.phase)) this.#suspend()
  }

  async finish({ errors, retryable }: RunMachineOutput): Promise<AttemptResult<GoalRun>> {
    const { run } = this.#execution
    const { approvals, logger } = this.#options
    const { transcript } = this.#journal
    const [error] = errors
    const outcome = error ? (OUTCOMES_BY_ERROR_TYPE[error.type] ?? 'failed') : transcript.conclusion!.outcome
    const report = transcript.buildReport(outcome)
    if (error)
      await approvals.withdraw(run).catch((cause: unknown) => logger.error({ run_id: run.id }, getErrorMessage(cause)))
    // A user who saw their goal fail does not expect it to continue an hour later.
    const shouldRetry = error && retryable && run.input.goal.agentType === 'autonomous'
    const retryDelayMs = shouldRetry ? getRetryDelayMs(run.attempt) : undefined
    return { outcome: { errors, warnings: [], retryable, report }, retryDelayMs }
  }

  onStopped(completion: RunCompletion<GoalRun> | undefined): void {
    const { events, logFiles } = this.#options
    const ended = completion?.run
    if (ended) events.emit('journalEntry', ended, { at: ended.finishedAt, state: ended.status })
    if (ended || this.#execution.phase !== 'resuming') logFiles.writeRunLog(this.#execution.run)
  }

  #suspend(): void {
    if (this.#execution.isActive) void this.#execution.suspend({ waitForStore: true })
  }
}
