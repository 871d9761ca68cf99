import type { Static } from 'typebox'
import {
  deviceSchema,
  validateRowCount,
  type BatchMetadata,
  type Detection,
  type DetectionId,
  type IdRange,
} from '../detections/detections.ts'
import { DetectionReader, getDetectionList, RowCollector } from '../detections/formats/detection-reader.ts'
import { normalizeFieldName, toIdentifier } from '../detections/formats/row.ts'
import type { LabelIndex } from '../detections/labels.ts'
import { createValueError, InvalidInput, type ValidationIssue } from '../util/errors.ts'
import { isJsonObject, parseNumber, type JsonObject } from '../util/json.ts'
import { createValidator, prefixIssuePaths, type Validator } from '../util/schema.ts'

/** The detections that a batch run analyses. */
export interface Batch extends IdRange {
  device: string
  /** Inline detections; without them the range is read from storage. */
  rows?: readonly Detection[]
  metadata?: BatchMetadata
  /** Runs just this agent and its dependencies, as a call of the agent's tool does. */
  singleAgent?: string
}

export const idSchema = { type: ['integer', 'null'], minimum: 0 } as const
export const rowsSchema = {
  type: ['array', 'null'],
  description: 'Storage rows, each with a `label` and a `confidence` from 0 to 1, in place of an id range',
} as const

export const runRequestSchema = {
  type: 'object',
  properties: {
    min_id: { ...idSchema, description: 'Detections with a greater id belong to the batch' },
    max_id: { ...idSchema, description: 'The last id of the batch' },
    detections: rowsSchema,
    device: { ...deviceSchema, type: ['string', 'null'], description: 'Where the batch came from; `manual` if absent' },
  },
} as const

/** The body of `POST /agents/run`. */
export interface RunRequest extends Pick<Static<typeof runRequestSchema>, 'device'> {
  min_id?: DetectionId | null
  max_id?: DetectionId | null
  detections?: readonly Detection[] | null
}

/** Accepts what producers write for identifiers: an integer for each of `textKeys`, and digits in quotes for an id. */
export function coerceIdentifiers(body: JsonObject, textKeys: string[], idKeys: string[]): JsonObject {
  const coerced = { ...body }
  for (const key of textKeys) if (key in body) coerced[key] = toIdentifier(body[key])
  for (const key of idKeys) {
    const value = body[key]
    if (typeof value === 'string' && /^\d{1,40}$/.test(value)) coerced[key] = parseNumber(value)
  }
  return coerced
}

/** Validates a request or an event with `validate`, and checks that the ids at `idKeys` are exact. */
export function validateBatchFields(validate: Validator, body: JsonObject, idKeys: string[]): ValidationIssue[] {
  // Ajv does not support bigint, and the schema checks only an id's sign.
  const withoutBigints = { ...body }
  for (const key of idKeys)
    if (typeof withoutBigints[key] === 'bigint') withoutBigints[key] = withoutBigints[key] < 0n ? -1 : 1
  const issues = validate(withoutBigints)
  for (const key of idKeys) {
    if (Number.isInteger(withoutBigints[key]) && !Number.isSafeInteger(withoutBigints[key])) {
      issues.push({ type: 'type', loc: [key], msg: 'is too large to be exact in this notation; write every digit' })
    }
  }
  return issues
}

/** Reads the records in `value`, which is at `path` in a request or an event. Appends validation errors to `issues`. */
export function readInlineRows(
  value: unknown,
  path: string[],
  labels: LabelIndex,
  issues: ValidationIssue[],
): Detection[] {
  const { rows, add } = new RowCollector()
  try {
    new DetectionReader(labels, add).read(value, {}, path)
  } catch (error) {
    if (!(error instanceof InvalidInput)) throw error
    issues.push(...error.issues)
  }
  const countIssue = validateRowCount(rows.length)
  if (countIssue) issues.push(...prefixIssuePaths(path, [countIssue]))
  return rows
}

const validateRequest = createValidator(runRequestSchema)

const FORBIDDEN_KEYS = Object.entries({
  start_id: 'belongs to MQTT events; use min_id',
  end_id: 'belongs to MQTT events; use max_id',
  config_path: 'cannot be set by a request; set AGENTS_CONFIG_PATH on the host',
  prompts_dir: 'cannot be set by a request; set USE_CASE_PROMPTS_DIR on the host',
})

/**
 * Tells whether `body` is itself a record or a list of them. Read as a request with unknown keys, it would start a run
 * over all stored detections.
 */
function isBareRecord(body: unknown): boolean {
  if (!isJsonObject(body)) return Array.isArray(body) && body.length > 0
  if (getDetectionList(body) || 'min_id' in body || 'max_id' in body) return false
  return Object.entries(body).some(
    ([key, value]) =>
      ['label', 'confidence'].includes(normalizeFieldName(key)) ||
      (!(key in runRequestSchema.properties) && typeof value === 'object' && value !== null),
  )
}

/** Throws `InvalidInput` unless `rawBody` is a valid `RunRequest`, or detections in any format that a file may have. */
export function readRunRequest(rawBody: unknown, labels: LabelIndex): Batch {
  const isBare = isBareRecord(rawBody)
  if (!isBare && !isJsonObject(rawBody))
    throw new InvalidInput([{ type: 'type', loc: [], msg: 'must be a JSON object, or a non-empty list of detections' }])
  const body = coerceIdentifiers(isJsonObject(rawBody) ? rawBody : {}, ['device'], ['min_id', 'max_id'])
  const issues = validateBatchFields(validateRequest, body, ['min_id', 'max_id'])
  const list = getDetectionList(body)
  const listedRows = Array.isArray(list) ? readInlineRows(list, ['detections'], labels, issues) : undefined
  const detections = isBare ? readInlineRows(rawBody, [], labels, issues) : listedRows
  for (const [key, msg] of FORBIDDEN_KEYS) {
    if ((body[key] ?? '') !== '') issues.push({ type: 'extra_forbidden', loc: [key], msg })
  }
  if (issues.length > 0) throw new InvalidInput(issues)

  const { min_id: minId = null, max_id: maxId = null, device } = body as RunRequest
  if (minId !== null && maxId !== null && minId >= maxId) throw createValueError([], 'min_id must be less than max_id')
  if (detections && (minId !== null || maxId !== null)) {
    throw createValueError([], 'send either detections or an id range, not both')
  }
  return { minId, maxId, device: device ?? 'manual', rows: detections }
}
