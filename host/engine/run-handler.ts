import type { CompletionEffects } from '../../core/incidents/outbox.ts'
import type { RunQuery } from '../../core/runs/run-store.ts'
import type { EndedRun, Run, RunFormat, RunProgress, RunStub } from '../../core/runs/run.ts'
import type { Principal } from '../../core/runs/users.ts'
import type { RunDetail } from '../../core/views/run-views.ts'
import type { RunExecution, RunWork } from './run-execution.ts'

/** Periodic tasks, by the name that their errors are reported under. `signal` aborts when the host loses leadership. */
export type MaintenanceTasks = Record<string, (signal: AbortSignal) => Promise<void>>

/**
 * All that the engine knows of one kind of run. To add a kind, implement this and pass it to `Engine.register`.
 * `State` is what a run needs from the store besides its row, such as its outputs or its journal.
 */
export interface RunHandler<Kind extends Run = Run, State = unknown> {
  readonly kind: string
  readonly format: RunFormat<Kind>
  /** The names that `getQueueName` gives for runs of this kind. */
  readonly queueNames: readonly string[]
  /** The maximum number of executing runs for each queue. */
  readonly concurrency: number
  /** These run on one host of a cluster at a time. */
  readonly maintenanceTasks?: MaintenanceTasks

  /** The engine calls this again if it rejects. */
  loadState(run: Kind): Promise<State>
  createWork(execution: RunExecution<Kind>, state: State): RunWork<Kind>

  toStub(run: Kind): RunStub
  /** `phase` is the state within `running`, if a host is executing the run. */
  getProgress?(run: Kind, phase: string | undefined): Promise<Pick<RunProgress, 'phase' | 'ticket'>>
  getResult(run: EndedRun<Kind>): Promise<RunStub>
  /** Returns the fields of the console's run page that are specific to the kind. */
  getDetails(run: Kind): Partial<RunDetail>
  /** Returns the owners whose runs `principal` may list, or undefined for all. */
  getListedOwners(principal: Principal | undefined): RunQuery['owners']

  /** Returns why this run, which is in `error`, cannot be retried, or undefined if it can. */
  getRetryRejectionReason?(run: Kind): string | undefined
  /** Called once the run is stored as `queued` again. */
  onRequeued?(run: Kind): void
  /** Returns what to store with the cancellation of the run's pending retry. */
  getCancellationEffects?(run: EndedRun<Kind>): Promise<CompletionEffects>
}
