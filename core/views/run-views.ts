// Read models of runs, for the console and event subscribers. The browser code imports these types.
import type { Registry } from '../agents/registry.ts'
import type { Routing } from '../agents/route.ts'
import type { BatchRun } from '../batches/batch-run.ts'
import type { BatchMetadata } from '../detections/detections.ts'
import type { Severity } from '../rules/severity.ts'
import type { Verdict } from '../rules/violations.ts'
import type { ClassCounts, JournalEntry, Run, RunError, RunStatus } from '../runs/run.ts'
import type { Readiness } from '../util/lifecycle.ts'

/** Whether a caller may see the runs of an owner. Batch runs have none. */
export type Viewer = (owner: string | undefined) => boolean

/** One row of the journal. */
export interface JournalEvent {
  id: number
  runId: string
  kind: string
  owner?: string
  /** A `JournalEntry` array as JSON text, since most subscribers forward it unparsed. */
  entries: string
}

export interface EventRange {
  runId?: string
  after: number
  through: number
}

export interface TailQuery extends Omit<EventRange, 'through'> {
  viewer: Viewer
  /** Delivers only the newest event of each poll, for a subscriber that needs only a change notification. */
  coalesce: boolean
}

export interface RunSearch {
  status?: RunStatus
  severity?: Severity
  /** A case-insensitive substring of the run id or device. */
  text?: string
  /** The `next` cursor of the previous page. */
  before?: number
  limit: number
}

/** The fields of a finished batch run that the activity charts use. */
export interface RunEnd {
  seq: number
  createdAt: number
  finishedAt: number
  failed: boolean
  detected: ClassCounts
}

/** The `detail` of the journal entry `run.graph`: each registered agent, followed by its dependencies. */
export type AgentGraph = { agents: (readonly [name: string, ...dependencies: string[]])[] }

const graphs = new WeakMap<Registry, AgentGraph>()

/** The graph is journaled with each attempt, so that a run is replayed with the registry that it had. */
export function getAgentGraph(registry: Registry): AgentGraph {
  let graph = graphs.get(registry)
  if (!graph) {
    graph = { agents: Array.from(registry.values(), ({ name, dependsOn }) => [name, ...dependsOn] as const) }
    graphs.set(registry, graph)
  }
  return graph
}

/** Times are epoch milliseconds. */
export interface RunSummary {
  run_id: string
  kind: string
  source: string
  device: string
  status: RunStatus
  severity?: Severity
  detected?: ClassCounts
  error?: string
  created_at: number
  finished_at: number | null
  retry_at: number | null
}

export interface RunDetail extends RunSummary {
  min_id: number | bigint | null
  max_id: number | bigint | null
  batch_metadata?: BatchMetadata
  /** Set for a question, goal or task. */
  query?: string
  session_id?: string
  verdict?: Verdict
  routing?: Routing
  errors: readonly RunError[]
  warnings: readonly string[]
  can_retry: boolean
  journal: JournalEntry[]
}

export interface HostStatus {
  version: string
  use_case_id: string
  now: number
  parts: Readiness
  runs: Record<RunStatus, number>
  /** The URL of Stately's inspector, if its stream is enabled. */
  inspector_url?: string
}

export type ActivitySpan = '5m' | '1h' | '24h'

/** The batch runs that ended in one step of time. Latencies are from arrival to end, in milliseconds. */
export interface ActivityStep {
  at: number
  completed: number
  failed: number
  p50: number | null
  p95: number | null
  detected: ClassCounts
}

export interface Activity {
  step_ms: number
  steps: ActivityStep[]
}

export function getSeverity({ outcome, decision }: BatchRun): Severity | undefined {
  return (outcome ?? decision)?.routing?.severity
}

function toRunSummary(run: Run): RunSummary {
  return {
    run_id: run.id,
    kind: run.kind,
    source: run.source,
    device: '',
    status: run.status,
    error: run.outcome?.errors[0]?.message.slice(0, 200),
    created_at: run.createdAt,
    finished_at: run.finishedAt,
    retry_at: run.retryAt,
  }
}

export function toBatchSummary(run: BatchRun): RunSummary {
  const detected = (run.outcome ?? run.decision)?.classCounts
  return { ...toRunSummary(run), device: run.input.device, severity: getSeverity(run), detected }
}

/** `details` holds the fields that are specific to the run's kind. */
export function toRunDetail(
  run: Run,
  details: Partial<RunDetail> & Pick<RunDetail, 'can_retry' | 'journal'>,
): RunDetail {
  const { errors = [], warnings = [] } = run.outcome ?? {}
  return { ...toRunSummary(run), min_id: null, max_id: null, errors, warnings, ...details }
}
