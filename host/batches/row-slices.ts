// Inline detections are stored as slices of JSON, so that serializing and parsing them never blocks the event loop.
import { setImmediate as nextTurn } from 'node:timers/promises'
import type { Detection } from '../../core/detections/detections.ts'
import { parseJson, stringifyJson } from '../../core/util/json.ts'

const ROWS_PER_SLICE = 5000

/** Calls `callback` synchronously if `rows` fit in one slice, so that small batches keep their order. */
export async function withRowSlices<Value>(
  rows: readonly Detection[] = [],
  callback: (slices: readonly string[]) => Promise<Value>,
): Promise<Value> {
  const slices: string[] = []
  for (let startIndex = 0; startIndex < rows.length; startIndex += ROWS_PER_SLICE) {
    if (startIndex > 0) await nextTurn()
    slices.push(stringifyJson(rows.slice(startIndex, startIndex + ROWS_PER_SLICE)))
  }
  return callback(slices)
}

export async function parseRowSlices(slices: readonly string[]): Promise<Detection[]> {
  const rows: Detection[] = []
  for (const slice of slices) {
    if (rows.length > 0) await nextTurn()
    rows.push(...(parseJson(slice) as Detection[]))
  }
  return rows
}
