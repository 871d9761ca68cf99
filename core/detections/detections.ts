import type { ValidationIssue } from '../util/errors.ts'
import { isJsonObject, type JsonObject } from '../util/json.ts'
import { LIMITS } from '../util/limits.ts'

/** A storage row. Other fields are passed through; an integer outside the safe range is a bigint. */
export interface Detection {
  label: string
  confidence: number
  [field: string]: unknown
}

export interface ClassSummary {
  label: string
  count: number
  avg_confidence: number
  max_confidence: number
  [field: string]: unknown
}

/** Sorts the most frequent class first, and then by label. */
export function compareClasses(a: Pick<ClassSummary, 'label' | 'count'>, b: typeof a): number {
  return b.count - a.count || (a.label < b.label ? -1 : 1)
}

export interface Summary {
  by_class: readonly ClassSummary[]
}

export interface DetectionFilter {
  label?: string
  minConfidence?: number
  limit?: number
}

/** The detections of one run. */
export interface Detections {
  /** Returns the rows that match `filter`, or all rows without one. */
  list(filter?: DetectionFilter): Promise<readonly Detection[]>
  summary(): Promise<Summary>
}

/** Ids are integers of any size: a number where that is exact, else a bigint. */
export type DetectionId = number | bigint

/** The detections with `minId < id <= maxId`; null leaves that side open. */
export interface IdRange {
  minId: DetectionId | null
  maxId: DetectionId | null
}

/** The service that holds the detections. */
export interface DetectionStorage {
  list(range: IdRange, filter: DetectionFilter, signal: AbortSignal): Promise<Detection[]>
  summary(range: IdRange, signal: AbortSignal): Promise<Summary>
}

/** Returns the `rows` that match `label` and `minConfidence`. Ignores `limit`. */
export function filterDetections(rows: readonly Detection[], filter: DetectionFilter): Detection[] {
  const { label, minConfidence = 0 } = filter
  return rows.filter((row) => row.confidence >= minConfidence && (label === undefined || row.label === label))
}

/** Returns the unvalidated rows of a storage response or a request body. */
export function getRowList(document: unknown): unknown[] | undefined {
  const rows = isJsonObject(document) ? document.detections : document
  return Array.isArray(rows) ? rows : undefined
}

/** Returns the first issue of `row`, or undefined if it is a valid detection. */
export function validateRow(row: unknown): ValidationIssue | undefined {
  if (!isJsonObject(row)) return { type: 'type', loc: [], msg: 'must be an object with label and confidence' }
  const { label, confidence } = row
  if (typeof label !== 'string') return { type: 'type', loc: ['label'], msg: 'must be text' }
  if (typeof confidence === 'number' && confidence >= 0 && confidence <= 1) return undefined
  return { type: 'type', loc: ['confidence'], msg: 'must be a number from 0 to 1' }
}

/** Returns the issue of a batch of `rowCount` rows, if that is more than a run may have. */
export function validateRowCount(rowCount: number): ValidationIssue | undefined {
  if (rowCount <= LIMITS.detectionsPerRun) return undefined
  return { type: 'maxItems', loc: [], msg: `has more than ${LIMITS.detectionsPerRun} rows; send smaller batches` }
}

/** The producer's description of a batch. */
export interface BatchMetadata {
  schema_version: string
  device: string | null
  video_filename: string | null
  start_id: DetectionId | null
  end_id: DetectionId | null
  pipeline_status: string | JsonObject | null
  error: string | null
}
export const deviceSchema = { type: 'string', minLength: 1, maxLength: 512 } as const
