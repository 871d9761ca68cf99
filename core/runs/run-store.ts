import type { CompletionEffects } from '../incidents/outbox.ts'
import type { Decision, EndedRun, JournalEntry, RunStatus } from './run.ts'

/** An agent's name and its output as JSON text. */
export type StoredOutput = readonly [agent: string, json: string]

/** A run's progress since its last checkpoint. It is stored atomically. */
export interface Checkpoint {
  journal: readonly JournalEntry[]
  outputs: readonly StoredOutput[]
  decision: Decision | null
  /** The ended run, if this is its last checkpoint. */
  ended?: EndedRun
  effects?: CompletionEffects
}

export interface RunQuery {
  kind: string
  status?: RunStatus
  /** Selects the runs of these users; `undefined` stands for anonymous callers. Batch runs never match. */
  owners?: readonly (string | undefined)[]
  /** Selects the runs with a smaller `seq`. */
  before?: number
  limit: number
}

/** A range of `seq` that holds a page of ended batch runs. */
export interface HistoryWindow {
  after: number
  through: number
  /** Whether there are older runs. */
  more: boolean
}

export interface RunWithOutput {
  run: EndedRun
  outputJson: string | null
}

export interface RunClaim {
  id: string
  status: RunStatus
  fencingToken: number
}

export interface Retention {
  /** Negative for no age limit. */
  seconds: number
  maxRuns: number
}
