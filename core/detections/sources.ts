import type { Static } from 'typebox'
import { InvalidInput, type ValidationIssue } from '../util/errors.ts'
import { isTopicFilter, TOPIC_FILTER_RULE } from '../util/topics.ts'
import { deviceSchema, validateRowCount, type Detection } from './detections.ts'
import { DetectionReader } from './formats/detection-reader.ts'
import { decodeMessage } from './formats/json-text.ts'
import { toIdentifier } from './formats/row.ts'
import type { LabelIndex } from './labels.ts'

const FORMATS = ['dlstreamer', 'frigate', 'rows'] as const

const sourceSchema = {
  type: 'object',
  required: ['topic', 'window_seconds'],
  additionalProperties: false,
  properties: {
    topic: { type: 'string', maxLength: 1024 },
    format: { type: 'string' },
    device: deviceSchema,
    window_seconds: { type: 'number', exclusiveMinimum: 0, maximum: 86_400, default: 10 },
  },
} as const

export const sourcesSchema = { type: 'array', maxItems: 1000, items: sourceSchema } as const

/** A detector that publishes its findings on MQTT. */
export type Source = Static<typeof sourceSchema>

/** `format` only documents a source, since each message's content decides how it is read. `DL Streamer` is `dlstreamer`. */
function hasKnownFormat({ format }: Source): boolean {
  return format === undefined || FORMATS.some((known) => known === format.toLowerCase().replace(/[\s_-]/g, ''))
}

/** Returns the issues of `sources` that the schema cannot express. */
export function validateSources({ sources = [] }: { sources?: Source[] }): ValidationIssue[] {
  return sources.flatMap((source, index) => {
    const isFirst = sources.findIndex(({ topic }) => topic === source.topic) === index
    const messages: [key: string, msg: string | false][] = [
      ['topic', !isTopicFilter(source.topic) && TOPIC_FILTER_RULE],
      ['topic', !isFirst && 'is used twice; a topic has one window'],
      ['format', !hasKnownFormat(source) && `must be one of ${FORMATS.join(', ')}`],
    ]
    return messages.flatMap(([key, msg]) => (msg ? { type: 'value_error', loc: ['sources', index, key], msg } : []))
  })
}

/** The rows that one message from a detector holds for one device, or for one tracked object. */
export interface DeviceRows {
  device: string
  rows: Detection[]
  /** Identifies the tracked object, of which `rows` then has the most confident row. */
  trackKey?: string
}

interface MessageOrigin {
  /** The source's `device`, which overrides the message's. */
  device?: string
  /** Names the device if neither the source nor the message does. */
  topic: string
}

/** Returns no group for a message without detections. Throws an error that says what is wrong with `payload`. */
export function readDetectorMessage(payload: Uint8Array, origin: MessageOrigin, labels: LabelIndex): DeviceRows[] {
  const groups = new Map<string, DeviceRows>()
  let rowCount = 0
  const reader = new DetectionReader(labels, (row, { device: rawDevice, trackKey }) => {
    const name = toIdentifier(rawDevice)
    const device =
      origin.device ?? ((typeof name === 'string' && name) || origin.topic).slice(0, deviceSchema.maxLength)
    const { rows } = groups.getOrInsertComputed(`${device}\0${trackKey ?? ''}`, () => ({ device, rows: [], trackKey }))
    if (trackKey === undefined) rows.push(row)
    else if (row.confidence >= (rows[0]?.confidence ?? 0)) rows[0] = row
    rowCount += 1
  })
  reader.read(decodeMessage(payload))
  const issue = validateRowCount(rowCount)
  if (issue) throw new InvalidInput([issue])
  return [...groups.values()]
}
