import { getErrorMessage, InvalidInput } from '../../util/errors.ts'
import { exceedsDepth, parseJson } from '../../util/json.ts'
import { LIMITS } from '../../util/limits.ts'
import type { DetectionReader } from './detection-reader.ts'
import { computeLineNumber, LineError, quoteValue } from './file-error.ts'

const utf8 = new TextDecoder('utf-8', { fatal: true })

// An unterminated string matches too, so that no text is scanned twice.
const STRING_OR_NON_FINITE = /"[^"\\]*(?:\\.[^"\\]*)*"?|(NaN|-?Infinity)/gs

/** Drops the NUL that C programs end a message with, and replaces the `NaN` and `Infinity` of Python with `null`. */
export function cleanJsonText(text: string): string {
  let end = text.length
  while (end > 0 && text.charCodeAt(end - 1) <= 0x20) end--
  const trimmed = text.slice(0, end)
  if (!/NaN|Infinity/.test(trimmed)) return trimmed
  return trimmed.replace(STRING_OR_NON_FINITE, (match, nonFinite) => (nonFinite ? 'null' : match))
}

/** Parses what a file may hold beyond one JSON value: JSON Lines, concatenated documents, or a trailing comma. */
function parseRecords(text: string, syntaxError: unknown): unknown {
  const records: unknown[] = []
  try {
    for (const [record] of iterateJsonRecords(text)) records.push(record)
  } catch (error) {
    if (records.length === 0 || !(error instanceof LineError)) throw syntaxError
    throw new SyntaxError(`line ${error.line}: ${error.message}`, { cause: error })
  }
  if (text.trimStart().startsWith('[')) return records
  if (records.length === 0) throw syntaxError
  return records.length === 1 ? records[0] : records
}

/**
 * Decodes a message, a request body or a storage response, with the same leniency as a detections file. Several
 * documents in a row give a list. Throws an error that says what is wrong.
 */
export function decodeMessage(bytes: Uint8Array): unknown {
  const text = cleanJsonText(utf8.decode(bytes))
  let value: unknown
  try {
    value = parseJson(text)
  } catch (error) {
    return parseRecords(text, error)
  }
  if (exceedsDepth(value)) throw new SyntaxError(`it nests deeper than ${LIMITS.jsonDepth} levels`)
  return value
}

/** Bounds the memory of one parse. A record that holds a whole batch can have 32 values per detection. */
const MAX_VALUES = 32 * LIMITS.detectionsPerRun
const TRUNCATION_HINT = 'the file may be truncated, so complete or remove it'

const [QUOTE, BACKSLASH, COMMA, LINE_FEED] = Buffer.from('"\\,\n')
const [OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST] = Buffer.from('{}[]')

const createErrorAt = (text: string, offset: number, message: string): LineError =>
  new LineError(computeLineNumber(text, offset), message)

/** Returns the offset after the object that opens at `start`. Only counts brackets; the parser validates the rest. */
function findRecordEnd(text: string, start: number): number {
  const createError = (message: string): LineError => createErrorAt(text, start, message)
  let depth = 0
  let valueCount = 0
  for (let offset = start; offset < text.length; offset++) {
    const code = text.charCodeAt(offset)
    if (code === QUOTE) {
      for (let innerCode; ++offset < text.length && (innerCode = text.charCodeAt(offset)) !== QUOTE;) {
        if (innerCode === BACKSLASH) offset++
        else if (innerCode === LINE_FEED) throw createErrorAt(text, offset - 1, 'a quote is not closed; close it')
      }
    } else if (code === OPEN_OBJECT || code === OPEN_LIST) {
      if (++depth > LIMITS.jsonDepth) throw createError(`this record nests deeper than ${LIMITS.jsonDepth} levels`)
    } else if (code === CLOSE_OBJECT || code === CLOSE_LIST) {
      if (--depth === 0) return offset + 1
    } else if (code === COMMA && ++valueCount > MAX_VALUES) {
      throw createError(`this record holds more than ${MAX_VALUES} values; write one detection a line`)
    }
  }
  throw createError(`this record is never closed; ${TRUNCATION_HINT}`)
}

function parseRecord(text: string, start: number, end: number): unknown {
  try {
    return parseJson(text.slice(start, end))
  } catch (error) {
    const [reason, position = 0] = getErrorMessage(error).split(/(?: in JSON)? at position (\d+)/)
    throw createErrorAt(text, start + Number(position), `this is not valid JSON (${reason}); correct it`)
  }
}

/**
 * Yields each object of a JSON array, of JSON Lines or of a concatenation of those, with its offset in `text`. Parsing
 * one object at a time gives every error a line number, and lets a limit stop the read early.
 */
export function* iterateJsonRecords(text: string): Generator<[record: unknown, offset: number]> {
  const nextToken = /[^\s,]/g
  let listStart: number | undefined
  while (nextToken.test(text)) {
    const offset = nextToken.lastIndex - 1
    if (text[offset] === '{') {
      nextToken.lastIndex = findRecordEnd(text, offset)
      yield [parseRecord(text, offset, nextToken.lastIndex), offset]
    } else if (text[offset] === (listStart === undefined ? '[' : ']')) {
      listStart = listStart === undefined ? offset : undefined
    } else {
      const excerpt = quoteValue(text.slice(offset, offset + 100).split(/[\r\n]/)[0]!)
      throw createErrorAt(text, offset, `found ${excerpt} where a JSON object should begin; correct or remove it`)
    }
  }
  if (listStart !== undefined) throw createErrorAt(text, listStart, `this list is never closed; ${TRUNCATION_HINT}`)
}

/** Passes each record of `fileText` to `reader`. Throws a `LineError` with the line of an invalid record. */
export function readJsonFile(fileText: string, reader: DetectionReader): void {
  const text = cleanJsonText(fileText)
  let position = 0
  for (const [record, offset] of iterateJsonRecords(text)) {
    try {
      reader.readRecord(record, position++)
    } catch (error) {
      if (!(error instanceof InvalidInput)) throw error
      const line = computeLineNumber(text, offset)
      // With several records per line, the line number does not identify the record.
      throw new LineError(line, line < position ? `in record ${position}, ${error.message}` : error.message)
    }
  }
}
