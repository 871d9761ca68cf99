import type { EventEmitter } from 'node:events'
import type { GoalRun } from '../../core/goals/goal.ts'
import { Transcript } from '../../core/goals/transcript.ts'
import type { JournalEntry } from '../../core/runs/run.ts'
import type { JsonObject } from '../../core/util/json.ts'
import type { RunExecution } from '../engine/run-execution.ts'

/** Listeners must not throw. */
export type GoalEvents = EventEmitter<{
  /** A goal or a task has a new journal entry. An end entry is already on disk. Visible to the owner and admins. */
  journalEntry: [run: GoalRun, entry: JournalEntry]
}>

/** Applies each change of an executing goal to its journal, its transcript and the event stream. */
export class GoalJournal {
  readonly transcript: Transcript
  readonly #execution: RunExecution<GoalRun>
  readonly #events: GoalEvents

  constructor(execution: RunExecution<GoalRun>, journal: readonly JournalEntry[], events: GoalEvents) {
    this.transcript = new Transcript(execution.run.input.goal, journal)
    this.#execution = execution
    this.#events = events
  }

  append(state: string, detail?: JsonObject): void {
    const entry = this.#execution.appendJournalEntry(undefined, state, detail)
    if (entry) this.applyStoredEntry(entry)
  }

  /** Applies `entry` to the transcript and the event stream, without appending it to the journal. */
  applyStoredEntry(entry: JournalEntry): void {
    this.transcript.apply(entry)
    this.#events.emit('journalEntry', this.#execution.run, entry)
  }

  /** Resolves once every entry is on disk. If the store rejects the checkpoint, suspends the run first. */
  async flush(): Promise<void> {
    if (!(await this.#execution.checkpoints.flush())) void this.#execution.suspend()
  }
}
