import { CsvError, parse } from 'csv-parse/sync'
import { InvalidInput } from '../../util/errors.ts'
import { parseNumber, type JsonObject } from '../../util/json.ts'
import { formatMebibytes } from '../../util/limits.ts'
import type { Detection } from '../detections.ts'
import { createFileError, LineError, quoteValue } from './file-error.ts'
import { normalizeFieldName, readRow } from './row.ts'

const DELIMITERS = [',', ';', '\t', '|']
const MAX_HEADER_LINE = 100
const MAX_ROW_LENGTH = 1024 * 1024
// The dimensions of a spreadsheet, whose export can include all its empty rows.
const MAX_COLUMNS = 16_384
const MAX_ROWS = 1_048_576

/** Finds the first line that names both required columns. Earlier lines are ignored as a title. */
function findHeader(text: string): { line: number; offset: number; delimiter: string } {
  const lines = text.slice(0, MAX_ROW_LENGTH).split('\n', MAX_HEADER_LINE)
  // Try spaces last, so that a title such as "label and confidence by frame" is not read as the header.
  for (const delimiters of [DELIMITERS, [' ']]) {
    let offset = 0
    for (const [index, line] of lines.entries()) {
      for (const delimiter of delimiters) {
        const names = line.replaceAll('"', '').split(delimiter).map(normalizeFieldName)
        if (names.includes('label') && names.includes('confidence')) return { line: index + 1, offset, delimiter }
      }
      offset += line.length + 1
    }
  }
  const firstLineIndex = lines.findIndex((line) => line.trim() !== '')
  const message = `found ${quoteValue(lines[firstLineIndex] ?? '')}, and no header with the columns "label" and "confidence"`
  throw new LineError(firstLineIndex + 1 || 1, `${message}; add one, or rename the columns that hold them`)
}

function readHeader(cells: readonly string[]): string[] {
  const names = cells.map(normalizeFieldName)
  const uniqueNames = new Set<string>()
  for (const name of names) {
    if (name !== '' && uniqueNames.has(name))
      throw createFileError(`two columns are named ${quoteValue(name)}; rename one`)
    uniqueNames.add(name)
  }
  return names.slice(0, names.findLastIndex((name) => name !== '') + 1)
}

// A cell stays text if conversion would lose information: 007, an id rounded to 1.79E+18, or the ambiguous 1,234.
const INTEGER = /^-?(?:0|[1-9]\d{0,39})$/
const DECIMAL = /^-?(?![1-9]\d{0,2},\d{3}$)(?:0|[1-9]\d{0,14})[.,]\d+$/

function parseCell(cell: string): unknown {
  if (INTEGER.test(cell)) return parseNumber(cell)
  return DECIMAL.test(cell) ? Number(cell.replace(',', '.')) : cell
}

function toRecord(names: readonly string[], cells: readonly string[]): JsonObject {
  if (cells.length > names.length && cells.slice(names.length).some((cell) => cell !== '')) {
    const hint = 'quote any value that holds the separator'
    throw createFileError(`this row has more cells than the header's ${names.length}; ${hint}`)
  }
  const record: JsonObject = {}
  cells.forEach((cell, index) => {
    const name = names[index]
    if (name && cell !== '') record[name] = name === 'label' || name === 'device' ? cell : parseCell(cell)
  })
  return record
}

/** Turns columns that are aligned with spaces into columns that are separated by one. */
function collapseSpaces(text: string): string {
  return text.replace(/"[^"\n]*"|[ \t]+/g, (match) => (match[0] === '"' ? match : ' ')).replace(/^ | $/gm, '')
}

function describeCsvError({ code }: CsvError): string {
  if (code === 'CSV_MAX_RECORD_SIZE')
    return `this row is longer than ${formatMebibytes(MAX_ROW_LENGTH)}; look for an open quote`
  return 'a quote is out of place or not closed; put the whole value in quotes, and double each quote inside it'
}

/** Calls `onRow` for each row of a table with a header, separated by commas, semicolons, tabs, `|` or spaces. */
export function readCsvFile(fileText: string, onRow: (row: Detection) => void): void {
  // The parser counts a CRLF inside quotes as two lines.
  const text = fileText.replace(/\r\n?/g, '\n')
  const { line: headerLine, offset, delimiter } = findHeader(text)
  let names: string[] | undefined
  let line = headerLine

  const onRecord = (cells: string[], { lines, records }: { lines: number; records: number }): null => {
    line = headerLine - 1 + lines
    if (records > MAX_ROWS) throw createFileError(`the table has more than ${MAX_ROWS} rows; remove the empty ones`)
    if (cells.length > MAX_COLUMNS) throw createFileError(`this row has more than ${MAX_COLUMNS} columns; remove some`)
    if (cells.every((cell) => cell === '')) return null
    // Concatenated files have one header each.
    const isHeader =
      !names || (cells.some((cell) => /^label$/i.test(cell)) && cells.map(normalizeFieldName).includes('confidence'))
    if (isHeader) names = readHeader(cells)
    else onRow(readRow(toRecord(names!, cells)))
    return null
  }

  try {
    parse(delimiter === ' ' ? collapseSpaces(text.slice(offset)) : text.slice(offset), {
      delimiter,
      record_delimiter: '\n',
      trim: delimiter !== ' ',
      skip_empty_lines: true,
      relax_column_count: true,
      ignore_last_delimiters: MAX_COLUMNS + 1,
      max_record_size: MAX_ROW_LENGTH,
      on_record: onRecord,
    })
  } catch (error) {
    if (error instanceof InvalidInput) throw new LineError(line, error.message)
    if (!(error instanceof CsvError)) throw error
    // The parser reports an unclosed quote far after its position, which is in the row after the last valid one.
    const isOpenQuote = error.code === 'CSV_QUOTE_NOT_CLOSED' || error.code === 'CSV_MAX_RECORD_SIZE'
    const errorLine = isOpenQuote ? line + (names ? 1 : 0) : headerLine - 1 + Number(error.lines)
    throw new LineError(errorLine, describeCsvError(error))
  }
}
