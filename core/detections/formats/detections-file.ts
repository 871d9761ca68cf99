import { AndonError } from '../../util/errors.ts'
import { formatMebibytes, LIMITS } from '../../util/limits.ts'
import type { Detection } from '../detections.ts'
import type { LabelIndex } from '../labels.ts'
import { readCsvFile } from './csv-file.ts'
import { DetectionReader, RowCollector } from './detection-reader.ts'
import { createFileError, LineError, quoteValue } from './file-error.ts'
import { readJsonFile } from './json-text.ts'

const TOTAL_LABEL = /^(?:(?:grand |sub)?totals?|sum|average|mean):?$/i
const utf8 = new TextDecoder('utf-8', { fatal: true })

function createTooLargeError(name: string, limit: string): AndonError {
  return new AndonError('TooManyDetections', `${name} holds more than ${limit}; split it into smaller batches`)
}

/** Throws `TooManyDetections` if `bytes` exceeds the size limit, so that a caller can stop reading early. */
export function checkFileSize(bytes: number, name: string): void {
  if (bytes > LIMITS.detectionsBytes) throw createTooLargeError(name, formatMebibytes(LIMITS.detectionsBytes))
}

function decodeText(bytes: Uint8Array, name: string): string {
  try {
    return utf8.decode(bytes)
  } catch {
    throw createFileError(`${name} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as "CSV UTF-8")`)
  }
}

/** Checks the content first, since DL Streamer writes JSON Lines to `.json` and an upload can have no `name`. */
function isJson(text: string, name: string): boolean {
  return /^\s*(?:\{|\[\s*[{\]])/.test(text) || /\.(?:jsonl?|ndjson)$/i.test(name)
}

/**
 * Reads a JSON array, JSON Lines, CSV or DL Streamer's output: all of it, or nothing.
 * Throws `InvalidInput` or `TooManyDetections`, with a message that begins with `name`.
 *
 * @example
 * readDetectionsFile(Buffer.from('Label;Confidence\nRupture;0,93'), 'shift.csv', config.labels)
 * // [{ label: 'Rupture', confidence: 0.93 }]
 */
export function readDetectionsFile(bytes: Uint8Array, name: string, labels: LabelIndex): Detection[] {
  checkFileSize(bytes.length, name)
  const text = decodeText(bytes, name)
  // An empty file is more often a failed export than a clean batch.
  if (!/\S/.test(text))
    throw createFileError(`${name} is empty; for a batch without detections, write [] or only a header`)

  const { rows, add } = new RowCollector()
  const reader = new DetectionReader(labels, (row, origin) => {
    add(row, origin)
    if (rows.length > LIMITS.detectionsPerRun) throw createTooLargeError(name, `${LIMITS.detectionsPerRun} detections`)
  })
  const readCsvRow = (row: Detection): void => {
    if (!TOTAL_LABEL.test(row.label) || labels.find(row.label)) return reader.readRecord(row, undefined)
    const hint = 'remove it, or list it in policy.defect_classes'
    throw createFileError(`${quoteValue(row.label)} looks like a row of totals; ${hint}`)
  }
  try {
    if (isJson(text, name)) readJsonFile(text, reader)
    else readCsvFile(text, readCsvRow)
  } catch (error) {
    throw error instanceof LineError ? createFileError(`${name}, line ${error.line}: ${error.message}`) : error
  }
  return rows
}
