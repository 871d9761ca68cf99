import type { Routing } from '../agents/route.ts'
import type { DetectionId } from '../detections/detections.ts'
import { AndonError } from '../util/errors.ts'
import type { JsonObject } from '../util/json.ts'

export const RUN_STATUSES = ['queued', 'running', 'completed', 'error'] as const
export type RunStatus = (typeof RUN_STATUSES)[number]

export function hasEnded(status: RunStatus): status is 'completed' | 'error' {
  return status === 'completed' || status === 'error'
}

/** An entry of a result's `errors`. */
export interface RunError {
  agent: string
  status: 'failed' | 'skipped'
  type: string
  message: string
  dependencies?: readonly string[]
  pipeline_status?: unknown
}

/** The immutable request of a run. Each kind adds its own fields. */
export interface RunInput {
  /** Unique to this run, even if a producer reuses the run's id. */
  key: string
  /** The username of the only non-admin who may see the run. A run without one is visible to everybody. */
  owner?: string
}

/** How a run ended. Each kind adds its own fields. */
export interface RunOutcome {
  errors: readonly RunError[]
  warnings: readonly string[]
  /** The run failed with a transient error. */
  retryable: boolean
}

/** Detection counts by class, the most frequent first. */
export type ClassCounts = readonly (readonly [label: string, count: number])[]

/** The router's decision. A later attempt reuses it while the configuration has the same `configDigest`. */
export interface Decision {
  routing: Routing
  configDigest: string
  classCounts?: ClassCounts
}

/** A run's row in the store. Times are epoch milliseconds. */
export interface Run<Input extends RunInput = RunInput, Outcome extends RunOutcome = RunOutcome> {
  /** Increases in order of arrival. */
  seq: number
  id: string
  /** Selects the run's handler and stored format. */
  kind: string
  source: string
  status: RunStatus
  input: Input
  /** Identifies the event that created the run, for deduplication. */
  fingerprint: string
  createdAt: number
  finishedAt: number | null
  /** The number of automatic retries so far. */
  attempt: number
  retryAt: number | null
  decision: Decision | null
  outcome: Outcome | null
  /** Increases each time that a host of a cluster claims the run. Only the holder of the latest value may write. */
  fencingToken?: number
  /** The number of stored checkpoints. It prevents a duplicate write after a lost response. */
  checkpointCount?: number
}

export type NewRun<Kind extends Run = Run> = Omit<Kind, 'seq'>
export type EndedRun<Kind extends Run = Run> = Kind & { finishedAt: number; outcome: NonNullable<Kind['outcome']> }

/**
 * Converts a kind's input and outcome to and from the JSON documents in the store. The stored keys are fixed here, so
 * that renaming a property does not change the format.
 */
export interface RunFormat<Kind extends Run = Run> {
  serializeInput(input: Kind['input']): object
  parseInput(stored: object): Kind['input']
  serializeOutcome(outcome: NonNullable<Kind['outcome']>): object
  parseOutcome(stored: object): NonNullable<Kind['outcome']>
}

/** The keys that the stored outcome of every kind has. */
export interface StoredOutcome {
  errors: readonly RunError[]
  warnings: readonly string[]
  passing: boolean
}

export function serializeOutcome({ errors, warnings, retryable }: RunOutcome): StoredOutcome {
  return { errors, warnings, passing: retryable }
}

export function parseOutcome({ errors, warnings, passing }: StoredOutcome): RunOutcome {
  return { errors, warnings, retryable: passing }
}

/** The outputs of a run's agents, by agent name. */
export type Outputs = ReadonlyMap<string, JsonObject>

/** A state that the run's machine entered or, with `agent`, that this agent's machine entered. */
export interface JournalEntry {
  at: number
  agent?: string
  state: string
  detail?: JsonObject
}

export interface RunStub {
  run_id: string
  status: RunStatus
  source: string
  /** The session of a goal or a task. */
  session_id?: string
  min_id?: DetectionId
  max_id?: DetectionId
  /** The time of the next automatic retry, in epoch seconds. */
  retry_at?: number
}

export interface RunProgress extends RunStub {
  phase?: string
  ticket?: JsonObject
}

export function createRun<Input extends RunInput>(
  { id, kind, source, fingerprint }: Pick<Run, 'id' | 'kind' | 'source' | 'fingerprint'>,
  input: Input,
): NewRun<Run<Input, never>> {
  return {
    id,
    kind,
    source,
    status: 'queued',
    input,
    fingerprint,
    createdAt: Date.now(),
    finishedAt: null,
    attempt: 0,
    retryAt: null,
    decision: null,
    outcome: null,
  }
}

export function isEnded<Kind extends Run>(run: Kind): run is EndedRun<Kind> {
  return run.outcome !== null
}

/** Returns the fields that the stub of every kind has. */
export function toRunStub({ id, status, source, retryAt }: Run): RunStub {
  const stub: RunStub = { run_id: id, status, source }
  if (retryAt !== null) stub.retry_at = retryAt / 1000
  return stub
}

export function createRunNotFoundError(): AndonError {
  // The text is part of AQH's API.
  return new AndonError('NotFound', 'Run not found')
}
