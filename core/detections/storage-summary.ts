import { isJsonObject } from '../util/json.ts'
import { compareClasses, type ClassSummary, type Summary } from './detections.ts'
import { toIdentifier } from './formats/row.ts'

/** A storage service may round the confidences in its summary to two decimals. */
export const SUMMARY_ROUNDING = 0.005

function getClassEntries(body: unknown): unknown[] | undefined {
  if (!isJsonObject(body)) return undefined
  const classes = Object.hasOwn(body, 'by_class') ? body.by_class : body
  if (Array.isArray(classes)) return classes
  if (!isJsonObject(classes)) return undefined
  return Object.entries(classes).map(([label, entry]) => (isJsonObject(entry) ? { label, ...entry } : undefined))
}

function isClassSummary(entry: unknown): entry is ClassSummary {
  if (!isJsonObject(entry) || typeof entry.label !== 'string') return false
  const { count, avg_confidence: average, max_confidence: max } = entry
  return Number.isSafeInteger(count) && (count as number) >= 0 && Number.isFinite(average) && Number.isFinite(max)
}

/** Reads a storage service's summary: a list under `by_class`, or an object keyed by label. Undefined for any other shape. */
export function readSummary(body: unknown): Summary | undefined {
  const toLabel = (label: unknown): unknown => (typeof label === 'string' ? label : toIdentifier(label))
  // SQL gives a class without rows no average.
  const entries = getClassEntries(body)
    ?.filter((entry) => !(isJsonObject(entry) && entry.count === 0))
    .map((entry) => isJsonObject(entry) && { ...entry, label: toLabel(entry.label) })
  return entries?.every(isClassSummary) ? { by_class: entries } : undefined
}

/** Merges the entries that have the same label. If there were any, the most frequent class comes first. */
export function mergeClasses(classes: readonly ClassSummary[]): readonly ClassSummary[] {
  const groups = Map.groupBy(classes, ({ label }) => label)
  if (groups.size === classes.length) return classes
  const merge = (a: ClassSummary, b: ClassSummary): ClassSummary => ({
    label: a.label,
    count: a.count + b.count,
    avg_confidence: a.avg_confidence + ((b.avg_confidence - a.avg_confidence) * b.count) / (a.count + b.count),
    max_confidence: Math.max(a.max_confidence, b.max_confidence),
    ...(typeof a.min_confidence === 'number' &&
      typeof b.min_confidence === 'number' && { min_confidence: Math.min(a.min_confidence, b.min_confidence) }),
  })
  return Array.from(groups.values(), (entries) => entries.reduce(merge)).toSorted(compareClasses)
}

/** Returns the fewest rows with a confidence of `minConfidence` or more that a class with this summary can have. */
export function countProvenRows(entry: ClassSummary, minConfidence: number): number {
  const { count, avg_confidence: average, max_confidence: max, min_confidence: min } = entry
  const isProven = (confidence: unknown): boolean =>
    typeof confidence === 'number' && confidence - SUMMARY_ROUNDING > minConfidence
  if (minConfidence <= 0 || isProven(min)) return count
  if (!isProven(max)) return 0
  // The other rows are below minConfidence, so these must lift the average with at most `max` each.
  const share = (average - SUMMARY_ROUNDING - minConfidence) / (max + SUMMARY_ROUNDING - minConfidence)
  return Math.min(Math.max(Math.ceil(count * share), 1), count)
}
