import type { Static } from 'typebox'
import { deviceSchema, type BatchMetadata } from '../detections/detections.ts'
import { getDetectionList } from '../detections/formats/detection-reader.ts'
import { decodeMessage } from '../detections/formats/json-text.ts'
import type { LabelIndex } from '../detections/labels.ts'
import type { RunError } from '../runs/run.ts'
import { formatIssue, getErrorMessage, type ValidationIssue } from '../util/errors.ts'
import { isJsonObject, type JsonObject } from '../util/json.ts'
import { createValidator } from '../util/schema.ts'
import { validateBatchFields, coerceIdentifiers, idSchema, readInlineRows, rowsSchema, type Batch } from './batch.ts'

const MAX_RUN_ID_LENGTH = 128
const MAX_EVENTS_PER_MESSAGE = 10_000

const eventSchema = {
  type: 'object',
  required: ['run_id', 'status', 'device'],
  properties: {
    schema_version: { enum: ['1', '1.0', 1] },
    run_id: { type: 'string' },
    status: { enum: ['completed', 'error'] },
    device: deviceSchema,
    video_filename: { type: ['string', 'null'] },
    start_id: idSchema,
    end_id: idSchema,
    pipeline_status: { type: ['string', 'object', 'null'] },
    error: { type: ['string', 'null'] },
    detections: rowsSchema,
  },
} as const
const validateEvent = createValidator(eventSchema)

/** An event with a valid run id. With `initialError`, its run ends in that error and no agent runs. */
export interface BatchEvent {
  runId: string
  batch: Batch
  initialError?: RunError
}

/** An event without a valid run id. `unusable` is the reason. */
export interface UnusableEvent {
  unusable: string
}

function toValidRunId(value: unknown): string | undefined {
  const id = typeof value === 'string' ? value : ''
  const isWithinLimit = id.length <= 2 * MAX_RUN_ID_LENGTH && Array.from(id).length <= MAX_RUN_ID_LENGTH
  // A lone surrogate cannot be stored as UTF-8 or written in a URL.
  return id !== '' && isWithinLimit && !/\p{Surrogate}/u.test(id) ? id : undefined
}

/** Returns the metadata fields of `event`, with null for each field that has one of `issues`. */
function extractMetadata(event: JsonObject, issues: readonly ValidationIssue[]): BatchMetadata {
  const getField = <Key extends keyof BatchMetadata>(key: Key): BatchMetadata[Key] | null =>
    issues.some(({ loc }) => loc[0] === key) ? null : ((event[key] as BatchMetadata[Key] | undefined) ?? null)
  return {
    schema_version: '1.0',
    device: getField('device'),
    video_filename: getField('video_filename'),
    start_id: getField('start_id'),
    end_id: getField('end_id'),
    pipeline_status: getField('pipeline_status'),
    error: getField('error'),
  }
}

function validateRange({ start_id: start, end_id: end }: BatchMetadata, hasDetections: boolean): ValidationIssue[] {
  if (start !== null && end !== null) {
    return start > end ? [{ type: 'value_error', loc: ['start_id'], msg: 'must not be greater than end_id' }] : []
  }
  if (hasDetections) return []
  return [{ type: 'missing', loc: [], msg: 'a completed batch needs start_id and end_id, or inline detections' }]
}

function readEvent(record: unknown, labels: LabelIndex): BatchEvent | UnusableEvent {
  if (!isJsonObject(record)) return { unusable: 'it is not a JSON object' }
  const event = coerceIdentifiers(record, ['run_id', 'status', 'device', 'video_filename'], ['start_id', 'end_id'])
  const runId = toValidRunId(event.run_id)
  if (runId === undefined) return { unusable: `its run_id is not text of 1 to ${MAX_RUN_ID_LENGTH} characters` }

  const issues = validateBatchFields(validateEvent, event, ['start_id', 'end_id'])
  const list = getDetectionList(event)
  const detections = Array.isArray(list) ? readInlineRows(list, ['detections'], labels, issues) : undefined
  const metadata = extractMetadata(event, issues)
  const { start_id: minId, end_id: maxId, pipeline_status } = metadata
  const batch: Batch = { minId, maxId, device: metadata.device ?? '', metadata }
  const { status } = event as Static<typeof eventSchema>

  if (issues.length === 0 && status === 'completed') issues.push(...validateRange(metadata, Boolean(detections)))
  if (issues.length > 0) {
    const message = `The batch event is not valid: ${issues.map(formatIssue).join('; ')}`
    return { runId, batch, initialError: { agent: 'pipeline', status: 'failed', type: 'InvalidInput', message } }
  }
  if (status === 'error') {
    const message = metadata.error || 'Detection batch ended with error'
    const upstreamError: RunError = { agent: 'detection', status: 'failed', type: 'upstream_batch_error', message }
    return { runId, batch, initialError: { ...upstreamError, pipeline_status } }
  }
  const rows = detections ?? (minId === maxId ? [] : undefined)
  return { runId, batch: { ...batch, rows } }
}

/** The batch events of one message. With `unusable`, the message or one of its elements cannot become a run. */
export interface BatchMessage extends Partial<UnusableEvent> {
  events: BatchEvent[]
}

/** Reads a batch-complete message: one event, or a list of them. Never throws. */
export function readBatchMessage(payload: Uint8Array, labels: LabelIndex): BatchMessage {
  if (payload.length === 0) return { events: [], unusable: 'it is empty' }
  let value: unknown
  try {
    value = decodeMessage(payload)
  } catch (error) {
    return { events: [], unusable: `it is not usable JSON: ${getErrorMessage(error)}` }
  }
  const records = Array.isArray(value) ? value : [value]
  if (records.length === 0 || records.length > MAX_EVENTS_PER_MESSAGE) {
    return { events: [], unusable: `it is a list of ${records.length} events; send 1 to ${MAX_EVENTS_PER_MESSAGE}` }
  }
  const message: BatchMessage = { events: [] }
  for (const [index, record] of records.entries()) {
    const event = readEvent(record, labels)
    if ('runId' in event) message.events.push(event)
    else message.unusable ??= records === value ? `element ${index}: ${event.unusable}` : event.unusable
  }
  return message
}
