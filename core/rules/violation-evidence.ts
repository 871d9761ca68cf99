import type { Detection, Detections } from '../detections/detections.ts'
import { SUMMARY_ROUNDING } from '../detections/storage-summary.ts'
import { AndonError } from '../util/errors.ts'
import { stringifyJson } from '../util/json.ts'
import type { AgentsConfig } from './rules-config.ts'
import type { Violation } from './violations.ts'

const MAX_FIELD_LENGTH = 512
const MAX_EXTRA_FIELDS = 32
const MAX_CLASS_QUERIES = 100
const CLASS_QUERY_LIMIT = 1000
const LOCATION_FIELDS = ['id', 'frame_id', 'timestamp', 'object_id', 'x', 'y', 'width', 'height']
const STANDARD_FIELDS = new Set(['label', 'confidence', ...LOCATION_FIELDS])

/** Returns `row` without its large fields, such as an image, so that it fits in a message and an incident. */
export function compactDetection<Row extends object>(row: Row): Row {
  let extraFieldCount = 0
  const isKept = ([key, value]: [string, unknown]): boolean => {
    const length =
      typeof value === 'object' ? stringifyJson(value).length : typeof value === 'string' ? value.length : 0
    if (key.length + length > MAX_FIELD_LENGTH) return false
    return STANDARD_FIELDS.has(key) || ++extraFieldCount <= MAX_EXTRA_FIELDS
  }
  return Object.fromEntries(Object.entries(row).filter(isKept)) as Row
}

/** Among equally confident rows the location decides, so that the order of the rows does not. */
function isBetterEvidence(row: Detection, best: Detection): boolean {
  if (row.confidence !== best.confidence) return row.confidence > best.confidence
  const field = LOCATION_FIELDS.find((key) => row[key] !== best[key])
  if (field === undefined) return false
  const [value, bestValue] = [row[field], best[field]] as [number, number]
  if (typeof value !== typeof bestValue) return typeof value < typeof bestValue
  return typeof value !== 'object' && value < bestValue
}

/** Resolves to the rows of the violated classes that can be read, among others. Never rejects. */
async function readViolatingRows(
  violations: readonly Violation[],
  detections: Detections,
  { analysis }: AgentsConfig,
): Promise<readonly Detection[]> {
  // With thresholds at or above min_confidence, this is the read that routing and analysis make, and is shared.
  const minConfidence = violations.reduce((min, { threshold }) => Math.min(min, threshold), analysis.min_confidence)
  try {
    return await detections.list({ minConfidence })
  } catch (error) {
    if (error instanceof AndonError && error.retryable) return []
    // Storage answers, but not with the whole batch, so ask it for the top rows of each class.
    const reads = violations.slice(0, MAX_CLASS_QUERIES).map(({ label, max_confidence: max }) => {
      const filter = { label, minConfidence: Math.max(max - SUMMARY_ROUNDING, 0), limit: CLASS_QUERY_LIMIT }
      return detections.list(filter).catch(() => [])
    })
    return (await Promise.all(reads)).flat()
  }
}

/**
 * Adds `detection` and `repeat` to the violations that lack a detection. If the rows cannot be read, the violations
 * are returned as they are, since an alarm must not depend on its evidence.
 */
export async function attachEvidence(
  violations: Violation[],
  detections: Detections,
  config: AgentsConfig,
): Promise<Violation[]> {
  // A custom policy agent can return anything as a violation.
  const incomplete = violations.filter((entry) => typeof entry?.threshold === 'number' && !entry.detection)
  if (incomplete.length === 0) return violations

  const byLabel = new Map<string, { threshold: number; best?: Detection; hasNewObject?: true }>(
    incomplete.map(({ label, threshold }) => [label, { threshold }]),
  )
  for (const row of await readViolatingRows(incomplete, detections, config)) {
    const evidence = byLabel.get(row.label)
    if (!evidence) continue
    if (!evidence.best || isBetterEvidence(row, evidence.best)) evidence.best = row
    const { previous_confidence: previous } = row
    const violatedBefore = typeof previous === 'number' && previous >= evidence.threshold
    if (!violatedBefore && row.confidence >= evidence.threshold) evidence.hasNewObject = true
  }
  return violations.map((violation) => {
    const { best, hasNewObject } = byLabel.get(violation?.label) ?? {}
    if (!best || violation.detection) return violation
    const isRepeat = !hasNewObject && best.previous_confidence !== undefined
    return { ...violation, detection: compactDetection(best), ...(isRepeat && { repeat: true }) }
  })
}
