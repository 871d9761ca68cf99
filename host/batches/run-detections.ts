import type { Detection, DetectionFilter, Detections, Summary } from '../../core/detections/detections.ts'
import type { ClassCounts } from '../../core/runs/run.ts'

/** Bounds the memory that the cached results occupy until the run ends. */
const MAX_CACHED_READS = 8
const MAX_CLASS_COUNT = 16
const MAX_LABEL_LENGTH = 80

/**
 * Lets the agents of one run share identical reads. A failed read is evicted, so that a retry repeats it.
 * `onSummary` receives each summary that is read from `source`.
 */
export function cacheDetectionReads(source: Detections, onSummary: (summary: Summary) => void): Detections {
  const reads = new Map<string, Promise<unknown>>()
  function readCached<Value>(key: string, read: () => Promise<Value>): Promise<Value> {
    const cached = reads.get(key)
    if (cached) return cached as Promise<Value>
    const result = read()
    if (reads.size < MAX_CACHED_READS) reads.set(key, result)
    result.catch(() => reads.delete(key))
    return result
  }
  async function readSummary(): Promise<Summary> {
    const summary = await source.summary()
    onSummary(summary)
    return summary
  }
  return {
    summary: () => readCached('summary', readSummary),
    list: (filter: DetectionFilter = {}): Promise<readonly Detection[]> =>
      readCached(JSON.stringify([filter.label, filter.minConfidence, filter.limit]), () => source.list(filter)),
  }
}

/** Returns the most frequent classes. Those past `MAX_CLASS_COUNT` are summed under the empty label. */
export function toClassCounts({ by_class }: Summary): ClassCounts {
  const ranked = by_class.toSorted((a, b) => b.count - a.count)
  const counts = ranked
    .slice(0, MAX_CLASS_COUNT)
    .map(({ label, count }) => [label.slice(0, MAX_LABEL_LENGTH), count] as const)
  const remainingCount = ranked.slice(MAX_CLASS_COUNT).reduce((sum, { count }) => sum + count, 0)
  return remainingCount > 0 ? [...counts, ['', remainingCount]] : counts
}
