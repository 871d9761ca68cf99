import { createValueError, InvalidInput } from '../../util/errors.ts'
import { isJsonObject, type JsonObject } from '../../util/json.ts'
import { prefixIssuePaths } from '../../util/schema.ts'
import type { Detection } from '../detections.ts'
import { normalizeLabel, type LabelIndex } from '../labels.ts'
import { readDlStreamerMessage } from './dlstreamer.ts'
import { normalizeFieldName, readCornerBox, readRow, toIdentifier } from './row.ts'

/** Where a row came from, as far as its record says. */
export interface RowOrigin {
  device?: unknown
  /** Identifies a tracked object, which later records report again with a confidence that never falls. */
  trackKey?: string
}

export type RowListener = (row: Detection, origin: RowOrigin) => void

/** Returns the value of `detections` in `record`, whatever the letter case of that key. */
export function getDetectionList(record: JsonObject): unknown {
  return record.detections ?? Object.entries(record).find(([key]) => normalizeFieldName(key) === 'detections')?.[1]
}

/**
 * Reads the JSON records of every entry point: files, sources, batch events and REST. A record is a row, an object
 * with `detections`, a DL Streamer frame or a Frigate event. A new detector format is one more case in `readRecord`.
 */
export class DetectionReader {
  readonly #labels: LabelIndex
  readonly #onRow: RowListener

  constructor(labels: LabelIndex, onRow: RowListener) {
    this.#labels = labels
    this.#onRow = onRow
  }

  /** Reads one record or a list of them. Throws `InvalidInput`, with the path of the invalid value. */
  read(value: unknown, origin: RowOrigin = {}, path: string[] = []): void {
    if (!Array.isArray(value)) return this.readRecord(value, undefined, origin)
    let index = 0
    try {
      for (; index < value.length; index++) this.readRecord(value[index], index, origin)
    } catch (error) {
      throw error instanceof InvalidInput ? new InvalidInput(prefixIssuePaths([...path, index], error.issues)) : error
    }
  }

  /** @param position the index of `record` in its file or list, which numbers the frames that have no `frame_id` */
  readRecord(record: unknown, position: number | undefined, parentOrigin: RowOrigin = {}): void {
    if (!isJsonObject(record)) return this.#onRow(readRow(record), parentOrigin)
    const origin = (record.device ?? '') === '' ? parentOrigin : { device: record.device }
    const isPlainRow = 'label' in record && 'confidence' in record && !Array.isArray(record.detections)
    if (isPlainRow) return this.#onRow(readRow(record), origin)

    const detections = getDetectionList(record)
    if (Array.isArray(detections)) return this.read(detections, origin, ['detections'])
    if (isJsonObject(record.after)) {
      const row = readFrigateObject(record.after)
      if (!row) return
      const trackKey = `${String(row.object_id)} ${normalizeLabel(row.label)}`
      return this.#onRow(row, { device: record.after.camera, trackKey })
    }
    for (const row of readDlStreamerMessage(record, this.#labels, position) ?? [readRow(record)])
      this.#onRow(row, origin)
  }
}

/** The rows of one batch. A tracked object has one row, with its highest confidence. */
export class RowCollector {
  readonly rows: Detection[] = []
  #indexByTrackKey: Map<string, number> | undefined

  readonly add: RowListener = (row, { trackKey }) => {
    const { rows } = this
    const index =
      trackKey === undefined ? rows.length : (this.#indexByTrackKey ??= new Map()).getOrInsert(trackKey, rows.length)
    if (index === rows.length || row.confidence >= rows[index]!.confidence) rows[index] = row
  }
}

/** Returns the row for the `after` object of a message on `frigate/events`, or undefined for a false positive. */
export function readFrigateObject(after: JsonObject): Detection | undefined {
  const objectId = toIdentifier(after.id)
  if (typeof objectId !== 'string') throw createValueError(['after', 'id'], 'is missing; subscribe to frigate/events')
  if (after.false_positive === true) return undefined
  // `score` is that of one frame. `top_score` is the highest so far, which Frigate compares with its own threshold.
  const row: JsonObject = { label: after.label, confidence: after.top_score || after.score, object_id: objectId }
  const fields = { ...readCornerBox(after.box), timestamp: after.frame_time, zones: after.entered_zones }
  return readRow({ ...row, ...fields }, ['after'])
}
