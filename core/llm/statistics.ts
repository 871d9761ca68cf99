import type { Detection, Summary } from '../detections/detections.ts'
import type { PolicyConfig } from '../rules/rules-config.ts'
import { sumCounts } from '../rules/severity.ts'
import type { JsonObject } from '../util/json.ts'

const MAX_CLASSES = 20
const ROWS_PER_CLASS = 3
const ROW_FIELDS = ['label', 'confidence', 'id', 'frame_id', 'x', 'y', 'width', 'height']

const roundDecimal = (value: unknown): unknown =>
  typeof value === 'number' && !Number.isInteger(value) ? Number(value.toFixed(3)) : value

/** Formats a summary for a prompt. Critical classes come first, since truncation removes the end of a list. */
export function toPromptStatistics({ by_class: classes }: Summary, policy: PolicyConfig): JsonObject {
  const entries = classes.map(({ label, count, avg_confidence, max_confidence }) => ({
    label,
    count,
    avg_confidence: roundDecimal(avg_confidence),
    max_confidence: roundDecimal(max_confidence),
    critical: policy.critical_classes.includes(label) || undefined,
    non_actionable: policy.non_actionable_classes.includes(label) || undefined,
  }))
  const ranked = entries.toSorted((a, b) => Number(b.critical ?? 0) - Number(a.critical ?? 0) || b.count - a.count)
  return {
    total_detections: sumCounts(classes),
    by_class: ranked.slice(0, MAX_CLASSES),
    ...(classes.length > MAX_CLASSES && { classes_left_out: classes.length - MAX_CLASSES }),
  }
}

/** Returns the `ROWS_PER_CLASS` most confident rows of each class, ordered by their rank within the class. */
export function selectTopRows(rows: readonly Detection[]): JsonObject[] {
  const byClass = new Map<string, Detection[]>()
  for (const row of rows) {
    const best = byClass.get(row.label) ?? []
    if (row.confidence <= (best[ROWS_PER_CLASS - 1]?.confidence ?? -1)) continue
    byClass.set(row.label, [...best, row].toSorted((a, b) => b.confidence - a.confidence).slice(0, ROWS_PER_CLASS))
  }
  const classes = [...byClass.values()].toSorted((a, b) => b[0]!.confidence - a[0]!.confidence).slice(0, MAX_CLASSES)
  return Array.from({ length: ROWS_PER_CLASS }, (_, rank) => classes.flatMap((best) => best[rank] ?? []))
    .flat()
    .map((row) => Object.fromEntries(ROW_FIELDS.map((field) => [field, roundDecimal(row[field])])))
}
