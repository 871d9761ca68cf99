import { InvalidInput, type IssuePath, type ValidationIssue } from '../../util/errors.ts'
import { isJsonObject, stringifyJson, type JsonObject } from '../../util/json.ts'
import { validateRow, type Detection } from '../detections.ts'
import { quoteValue } from './file-error.ts'

const BOX_FIELDS = ['x', 'y', 'width', 'height']
const ID_FIELDS = ['id', 'frame_id', 'object_id']
const STORAGE_FIELDS = new Set([...ID_FIELDS, ...BOX_FIELDS, 'label', 'confidence', 'timestamp', 'detections'])

/** Converts a name such as `Frame ID` to the storage field `frame_id`. Other names are only trimmed. */
export function normalizeFieldName(rawValue: string): string {
  const trimmed = rawValue.trim()
  const snakeCase = trimmed.toLowerCase().replace(/[\s-]/g, '_')
  return STORAGE_FIELDS.has(snakeCase) ? snakeCase : trimmed
}

// A confidence is below 1000, so a comma in it is a decimal separator.
const CONFIDENCE = /^\+?(\d+(?:[.,]\d*)?|[.,]\d+)(?:(e[+-]?\d+)|\s*(%))?$/i

function parseConfidence(rawValue: unknown): unknown {
  const match = typeof rawValue === 'string' && CONFIDENCE.exec(rawValue.trim())
  if (!match) return rawValue
  const [, digits = '', exponent = '', percent] = match
  // Dividing by 100 would add a rounding error to some percentages.
  return Number(digits.replace(',', '.') + (percent ? 'e-2' : exponent))
}

const isNumericText = (value: unknown): boolean => typeof value === 'string' && /^-?\d{1,15}(?:\.\d+)?$/.test(value)

/** Returns a string trimmed, an integer as its digits, and any other value as it is. */
export function toIdentifier(value: unknown): unknown {
  if (typeof value === 'string') return value.trim()
  return typeof value === 'bigint' || Number.isSafeInteger(value) ? (value as number).toString() : value
}

function normalizeFieldNames(record: JsonObject): JsonObject {
  if ('label' in record && 'confidence' in record) return record
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [normalizeFieldName(key), value]))
}

function describeIssue({ loc: [field], msg }: ValidationIssue, record: JsonObject): string {
  const rawValue = record[field!] ?? ''
  if (rawValue === '' || (typeof rawValue === 'string' && rawValue.trim() === '')) {
    return 'is missing; every detection needs a label and a confidence'
  }
  const value = parseConfidence(rawValue)
  const isPercentage = field === 'confidence' && typeof value === 'number' && value > 1 && value <= 100
  const hint = isPercentage ? '; if it is a percentage, write it with a % sign' : ''
  return `${msg}, not ${quoteValue(typeof rawValue === 'string' ? rawValue : stringifyJson(rawValue))}${hint}`
}

/** Converts `rawValue` to a storage row. Throws `InvalidInput`, with `loc` as the prefix of the issue's path. */
export function readRow(rawValue: unknown, loc: IssuePath = []): Detection {
  if (!isJsonObject(rawValue)) throw new InvalidInput([{ ...validateRow(rawValue)!, loc }])
  const record = normalizeFieldNames(rawValue)
  const label = toIdentifier(record.label)
  const confidence = parseConfidence(record.confidence)
  const issue = validateRow({ label, confidence })
  if (issue) throw new InvalidInput([{ ...issue, loc: [...loc, ...issue.loc], msg: describeIssue(issue, record) }])
  let row = label === record.label && confidence === record.confidence ? record : { ...record, label, confidence }
  for (const key of BOX_FIELDS) {
    if (isNumericText(row[key])) row = { ...row, [key]: Number(row[key]) }
  }
  return row as Detection
}

/** Converts `[left, top, right, bottom]` to the box fields of a row. Returns no fields unless all four are numbers. */
export function readCornerBox(corners: unknown): JsonObject {
  const isNumeric = (value: unknown): boolean => Number.isFinite(value) || isNumericText(value)
  if (!Array.isArray(corners) || corners.length !== 4 || !corners.every(isNumeric)) return {}
  const [left, top, right, bottom] = corners.map(Number) as [number, number, number, number]
  return { x: left, y: top, width: right - left, height: bottom - top }
}
