import { createActor, type Actor, type EventFromLogic } from 'xstate'
import type { Config } from '../../core/config/config.ts'
import type { CompletionEffects } from '../../core/incidents/outbox.ts'
import type { EndedRun, JournalEntry, Outputs, Run } from '../../core/runs/run.ts'
import { serializeError } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import type { Logger } from '../../core/util/logger.ts'
import { runMachine, type RunMachineInput, type RunMachineOutput } from '../../machines/run.ts'
import type { CheckpointWriter } from './checkpoint-writer.ts'

const PHASE_PREFIX = 'running.'

/** An ended run and the outputs of its agents. */
export interface RunCompletion<Kind extends Run = Run> {
  run: EndedRun<Kind>
  outputs: Outputs
}

/** What a kind stores at the end of an attempt. */
export interface AttemptResult<Kind extends Run> {
  outcome: NonNullable<Kind['outcome']>
  /** The delay before an automatic retry, or undefined for none. */
  retryDelayMs?: number
  outputs?: Outputs
  /** Returns what is committed in the same transaction as the end. */
  getEffects?(run: EndedRun<Kind>): CompletionEffects
}

/** The part of one attempt that is specific to the run's kind. */
export interface RunWork<Kind extends Run = Run> {
  readonly machineInput: RunMachineInput
  /** Replaces the start: `cancel` ends the run without any work, and `suspend` leaves it as it is stored. */
  readonly startOverride?: 'cancel' | 'suspend'
  /** Called once the machine has reached a final state. Must not reject. */
  finish(output: RunMachineOutput): AttemptResult<Kind> | Promise<AttemptResult<Kind>>
  /** Called when the host begins to shut down, a few seconds before it suspends the run. */
  beginShutdown?(): void
  /** Called once the end is on disk or, without `completion`, once the run is suspended. Must not throw. */
  onStopped?(completion: RunCompletion<Kind> | undefined): void
}

export function getPhase({ agent, state }: JournalEntry): string | undefined {
  return agent === undefined && state.startsWith(PHASE_PREFIX) ? state.slice(PHASE_PREFIX.length) : undefined
}

/** One attempt of a run of any kind. It owns the run's actor, and stores the journal, the outputs and the end. */
export class RunExecution<Kind extends Run = Run> {
  readonly run: Kind
  /** The configuration at the start of the attempt. A reload does not affect it. */
  readonly config: Config
  readonly checkpoints: CheckpointWriter
  /** The latest state within `running`. */
  phase = 'resuming'
  readonly #logger: Logger
  readonly #completion = Promise.withResolvers<RunCompletion<Kind> | undefined>()
  #actor: Actor<typeof runMachine> | undefined

  constructor(run: Kind, config: Config, checkpoints: CheckpointWriter, logger: Logger) {
    this.run = run
    this.config = config
    this.checkpoints = checkpoints
    this.#logger = logger
  }

  get isActive(): boolean {
    return this.#actor?.getSnapshot().status === 'active'
  }

  /** Resolves once the end is on disk, or to undefined if the run is suspended first. */
  start(work: RunWork<Kind>, isCancelled: boolean): Promise<RunCompletion<Kind> | undefined> {
    const actor = (this.#actor = createActor(runMachine, { input: work.machineInput }))
    actor.subscribe({
      // XState also calls this when the actor is stopped, which leaves no output.
      complete: () => {
        const { output } = actor.getSnapshot()
        if (output) void this.#end(work, output)
      },
      // An error in the machine itself ends the run, which would otherwise meet it again at every start.
      error: (error) => {
        this.#logger.error({ run_id: this.run.id, err: error }, 'The run machine failed')
        const { type, message } = serializeError(error)
        void this.#end(work, { errors: [{ agent: 'pipeline', status: 'failed', type, message }], retryable: false })
      },
    })
    actor.start()
    const action = isCancelled ? 'cancel' : (work.startOverride ?? 'start')
    if (action === 'suspend') void this.suspend()
    else this.send({ type: action })
    return this.#completion.promise
  }

  send(event: EventFromLogic<typeof runMachine>): void {
    if (this.isActive) this.#actor!.send(event)
  }

  /** Returns the new entry, or undefined if the attempt is over: aborted work may still report. */
  appendJournalEntry(agent: string | undefined, state: string, detail?: JsonObject): JournalEntry | undefined {
    const entry = { at: Date.now(), agent, state, detail }
    this.phase = getPhase(entry) ?? this.phase
    return this.checkpoints.appendJournalEntry(entry) ? entry : undefined
  }

  /**
   * Stops the actor and stores its progress, from which the next execution resumes. With `waitForStore`, a failed write
   * is retried until it succeeds or `suspend` is called again without it.
   */
  async suspend({ waitForStore = false } = {}): Promise<void> {
    this.#actor?.stop()
    if (waitForStore) await this.checkpoints.flush()
    await this.checkpoints.close()
    this.#completion.resolve(undefined)
  }

  async #end(work: RunWork<Kind>, output: RunMachineOutput): Promise<void> {
    const pending = work.finish(output)
    // A synchronous result is not awaited, so that no shutdown can come between the last state and the final write.
    const result = pending instanceof Promise ? await pending : pending
    const { outcome, retryDelayMs, outputs = new Map() } = result
    const finishedAt = Date.now()
    const run = {
      ...this.run,
      status: output.errors.length > 0 ? 'error' : 'completed',
      finishedAt,
      retryAt: retryDelayMs === undefined ? null : finishedAt + retryDelayMs,
      decision: this.checkpoints.decision,
      outcome,
    }
    const isStored = await this.checkpoints.end(run, result.getEffects?.(run))
    this.#completion.resolve(isStored ? { run, outputs } : undefined)
  }
}
