import type { BatchMetadata, DetectionId } from '../detections/detections.ts'
import type { StoredOutput } from '../runs/run-store.ts'
import type { NewRun, RunError } from '../runs/run.ts'
import { filterObjects, isJsonObject, stringifyJson, type JsonObject } from '../util/json.ts'
import { RESULT_AGENTS, type BatchRun } from './batch-run.ts'
import { computeFingerprint } from './fingerprint.ts'

/** An agent's records by run id. */
export type HistoryRecords = Record<string, JsonObject>

/** Returns the records of the output file `document`, or undefined if it has another shape. */
export function getHistoryRecords(document: unknown): HistoryRecords | undefined {
  const runs = isJsonObject(document) && 'schema_version' in document ? document.runs : undefined
  return isJsonObject(runs) && Object.values(runs).every(isJsonObject) ? (runs as HistoryRecords) : undefined
}

const isNonEmptyObject = (value: unknown): boolean => isJsonObject(value) && Object.keys(value).length > 0
const toDetectionId = (value: unknown): DetectionId | null =>
  typeof value === 'number' || typeof value === 'bigint' ? value : null

function createImportedRun(
  id: string,
  record: JsonObject,
  agents: readonly string[],
  useCaseId: string,
  now: number,
): NewRun<BatchRun> {
  const { batch_metadata: rawMetadata, completed_at: completedAtSeconds, run_errors: rawErrors } = record
  const metadata = isNonEmptyObject(rawMetadata) ? (rawMetadata as BatchMetadata) : undefined
  const device = typeof metadata?.device === 'string' ? metadata.device : 'manual'
  const batch = { minId: toDetectionId(record.min_id), maxId: toDetectionId(record.max_id), device, metadata }
  const errors = filterObjects(rawErrors) as unknown as RunError[]
  const initialError = errors.find(({ type }) => type === 'upstream_batch_error')
  const hasCompletionTime = typeof completedAtSeconds === 'number' && completedAtSeconds >= 0
  const finishedAt = hasCompletionTime ? Math.min(Math.round(completedAtSeconds * 1000), now) : now
  const extraAgents = agents.filter((agent) => !RESULT_AGENTS.includes(agent))
  return {
    id,
    kind: 'batch',
    source: record.source === 'mqtt' ? 'mqtt' : 'http',
    status: record.run_status === 'error' ? 'error' : 'completed',
    input: { key: `imported:${id}:${finishedAt}`, ...batch, initialError },
    fingerprint: metadata ? computeFingerprint({ batch, initialError }) : '',
    createdAt: finishedAt,
    finishedAt,
    attempt: 0,
    retryAt: null,
    decision: null,
    outcome: { useCaseId, extraAgents, errors, warnings: [], retryable: false },
  }
}

/** Joins the agents' records by run id, and returns the runs oldest first. */
export function createImportedRuns(
  recordsByAgent: ReadonlyMap<string, HistoryRecords>,
  useCaseId: string,
  now: number,
): { run: NewRun<BatchRun>; outputs: StoredOutput[] }[] {
  const recordsByRunId = new Map<string, [agent: string, record: JsonObject][]>()
  for (const [agent, records] of recordsByAgent) {
    for (const [id, record] of Object.entries(records)) recordsByRunId.getOrInsert(id, []).push([agent, record])
  }
  return Array.from(recordsByRunId, ([id, records]) => {
    // An empty output stands for an agent that failed or did not run.
    const outputs = records.flatMap(([agent, { output }]): StoredOutput[] =>
      isNonEmptyObject(output) ? [[agent, stringifyJson(output)]] : [],
    )
    const agents = outputs.map(([agent]) => agent)
    return { run: createImportedRun(id, records[0]![1], agents, useCaseId, now), outputs }
  }).toSorted((a, b) => a.run.createdAt - b.run.createdAt)
}
