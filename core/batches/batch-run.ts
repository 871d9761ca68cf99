import type { Routing } from '../agents/route.ts'
import type { BatchMetadata, DetectionId } from '../detections/detections.ts'
import { getVerdict, type Verdict } from '../rules/violations.ts'
import {
  parseOutcome,
  serializeOutcome,
  toRunStub,
  type ClassCounts,
  type EndedRun,
  type Outputs,
  type Run,
  type RunError,
  type RunFormat,
  type RunInput,
  type RunOutcome,
  type RunStub,
  type StoredOutcome,
} from '../runs/run.ts'
import { stringifyJson, type JsonObject } from '../util/json.ts'
import type { Batch } from './batch.ts'

export interface BatchInput extends RunInput, Omit<Batch, 'rows'> {
  /** The detections came with the batch, and are stored with the run. */
  inline?: boolean
  /** An error that is known at admission. The run ends with it, and no agent runs. */
  initialError?: RunError
  warnings?: readonly string[]
}

export interface BatchOutcome extends RunOutcome {
  useCaseId: string
  /** Absent in an imported run and in store schema 6; it is then computed from the outputs. */
  verdict?: Verdict
  /** Absent in sequential mode, and if the run ended before it was routed. */
  routing?: Routing
  /** The agents other than `RESULT_AGENTS` that were routed or have an output. */
  extraAgents: readonly string[]
  /** Absent if nothing read the summary. */
  classCounts?: ClassCounts
}

export type BatchRun = Run<BatchInput, BatchOutcome>

export function isBatchRun(run: Run): run is BatchRun {
  return run.kind === 'batch'
}

interface StoredBatchInput {
  key: string
  minId: DetectionId | null
  maxId: DetectionId | null
  device: string
  metadata?: BatchMetadata
  only?: string
  inline?: boolean
  fault?: RunError
  warnings?: readonly string[]
}

export interface StoredBatchOutcome extends StoredOutcome {
  useCaseId: string
  verdict?: Verdict
  routing?: Routing
  extraAgents: readonly string[]
  detected?: ClassCounts
}

export const BATCH_FORMAT: RunFormat<BatchRun> = {
  serializeInput(input): StoredBatchInput {
    const { key, minId, maxId, device, metadata, singleAgent, inline, initialError, warnings } = input
    return { key, minId, maxId, device, metadata, only: singleAgent, inline, fault: initialError, warnings }
  },
  parseInput({ key, minId, maxId, device, metadata, only, inline, fault, warnings }: StoredBatchInput) {
    return { key, minId, maxId, device, metadata, singleAgent: only, inline, initialError: fault, warnings }
  },
  serializeOutcome(outcome): StoredBatchOutcome {
    const { useCaseId, verdict, routing, extraAgents, classCounts } = outcome
    return { useCaseId, verdict, routing, extraAgents, detected: classCounts, ...serializeOutcome(outcome) }
  },
  parseOutcome(stored: StoredBatchOutcome) {
    const { useCaseId, verdict, routing, extraAgents, detected } = stored
    return { useCaseId, verdict, routing, extraAgents, classCounts: detected, ...parseOutcome(stored) }
  },
}

export interface RunResult extends RunStub {
  use_case_id: string
  verdict: Verdict
  routing: Partial<Routing>
  policy: JsonObject
  analysis: JsonObject
  evidence: JsonObject
  ticket: JsonObject
  extra_agents?: Record<string, JsonObject>
  errors: readonly RunError[]
  error: string | null
  warnings?: readonly string[]
  batch_metadata?: BatchMetadata
}

/** The agents whose output has its own key in a `RunResult`. */
export const RESULT_AGENTS: readonly string[] = ['policy', 'analysis', 'evidence', 'ticketing']

export function toBatchStub(run: BatchRun): RunStub {
  const { minId, maxId } = run.input
  const stub = toRunStub(run)
  if (minId !== null) stub.min_id = minId
  if (maxId !== null) stub.max_id = maxId
  return stub
}

export function toRunResult(run: EndedRun<BatchRun>, outputs: Outputs): RunResult {
  const { useCaseId, verdict = getVerdict(outputs), routing = {}, extraAgents, errors, warnings } = run.outcome
  const getOutput = (agent: string): JsonObject => outputs.get(agent) ?? {}
  const result: RunResult = {
    use_case_id: useCaseId,
    verdict,
    routing,
    policy: getOutput('policy'),
    analysis: getOutput('analysis'),
    evidence: getOutput('evidence'),
    ticket: getOutput('ticketing'),
    errors,
    error: errors[0]?.message ?? null,
    ...toBatchStub(run),
  }
  if (extraAgents.length > 0)
    result.extra_agents = Object.fromEntries(extraAgents.map((name) => [name, getOutput(name)]))
  if (warnings.length > 0) result.warnings = warnings
  if (run.input.metadata) result.batch_metadata = run.input.metadata
  return result
}

/** Serializes the record of `agent` in `run`. `outputJson` is inserted unparsed: parsing would dominate the cost. */
export function serializeOutputRecord(run: EndedRun<BatchRun>, agent: string, outputJson: string | null): string {
  const { errors } = run.outcome
  const record = stringifyJson({
    run_id: run.id,
    run_status: run.status,
    source: run.source,
    min_id: run.input.minId,
    max_id: run.input.maxId,
    completed_at: run.finishedAt / 1000,
    completed_at_iso: new Date(run.finishedAt).toISOString().replace('Z', '000+00:00'),
    batch_metadata: run.input.metadata ?? {},
    errors: errors.filter((error) => error.agent === agent),
    run_errors: errors,
  })
  return `${record.slice(0, -1)},"output":${outputJson ?? '{}'}}`
}
