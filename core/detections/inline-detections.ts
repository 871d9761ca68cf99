import { setImmediate } from 'node:timers/promises'
import {
  compareClasses,
  filterDetections,
  type ClassSummary,
  type Detection,
  type Detections,
  type Summary,
} from './detections.ts'
import { createLabelResolver, LabelIndex, relabel } from './labels.ts'

const SORT_CHUNK_SIZE = 20_000

interface ClassTotals {
  count: number
  sum: number
  compensation: number
  max: number
  min: number
}

function toClassSummary(label: string, { count, sum, compensation, max, min }: ClassTotals): ClassSummary {
  // Clamp the average, which a rounding error can move outside [min, max].
  const average = Math.min(max, Math.max(min, (sum + compensation) / count))
  return { label, count, avg_confidence: average, max_confidence: max, min_confidence: min }
}

/** Returns the summary that a storage service would for `rows`, sorted by descending count and then by label. */
export function summarizeDetections(rows: readonly Detection[]): Summary {
  const totalsByLabel = new Map<string, ClassTotals>()
  for (const { label, confidence } of rows) {
    let totals = totalsByLabel.get(label)
    if (!totals)
      totalsByLabel.set(label, (totals = { count: 0, sum: 0, compensation: 0, max: confidence, min: confidence }))
    // Neumaier's compensated sum, as in SQLite's avg(), so that inline and stored batches agree to the last digit.
    const sum = totals.sum + confidence
    totals.compensation += totals.sum >= confidence ? totals.sum - sum + confidence : confidence - sum + totals.sum
    totals.sum = sum
    totals.count += 1
    totals.max = Math.max(totals.max, confidence)
    totals.min = Math.min(totals.min, confidence)
  }
  const classes = Array.from(totalsByLabel, ([label, totals]) => toClassSummary(label, totals))
  return { by_class: classes.toSorted(compareClasses) }
}

/** Sorts by descending confidence, in chunks with an event loop turn between them. The final sort only merges. */
async function sortByConfidence(rows: readonly Detection[]): Promise<Detection[]> {
  // Sorting indexes by a contiguous array of keys avoids two cache misses per comparison.
  const confidences = rows.map(({ confidence }) => confidence)
  const byConfidence = (a: number, b: number): number => confidences[b]! - confidences[a]!
  const indexes = rows.map((_row, index) => index)
  const chunks: number[][] = []
  for (let start = 0; start < rows.length; start += SORT_CHUNK_SIZE) {
    chunks.push(indexes.slice(start, start + SORT_CHUNK_SIZE).toSorted(byConfidence))
    if (rows.length > SORT_CHUNK_SIZE) await setImmediate()
  }
  const sortedIndexes = ([] as number[]).concat(...chunks).toSorted(byConfidence)
  if (rows.length > SORT_CHUNK_SIZE) await setImmediate()
  return sortedIndexes.map((index) => rows[index]!)
}

/** Serves rows that came with the batch as storage would: the most confident first, and spelled as in `labels`. */
export function createInlineDetections(rawRows: readonly Detection[], labels?: LabelIndex): Detections {
  const resolveLabel = createLabelResolver(labels ?? new LabelIndex([]), rawRows)
  const rows = relabel(rawRows, resolveLabel)
  return {
    summary: async () => summarizeDetections(rows),
    async list({ label, minConfidence, limit } = {}) {
      const filter = { label: label === undefined ? label : resolveLabel(label), minConfidence }
      return (await sortByConfidence(filterDetections(rows, filter))).slice(0, limit)
    },
  }
}
