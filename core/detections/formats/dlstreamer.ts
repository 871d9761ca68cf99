// The frame formats of DL Streamer's gvametaconvert, and of Pipeline Server's MQTT publishers and Geti integration.
import { createValueError, type IssuePath } from '../../util/errors.ts'
import { filterObjects, isJsonObject, stringifyJson, type JsonObject } from '../../util/json.ts'
import type { Detection } from '../detections.ts'
import { normalizeLabel, type LabelIndex } from '../labels.ts'
import { readCornerBox, readRow } from './row.ts'

/** The paths of the lists of regions. One frame can list the same region in several of them. */
const REGION_LISTS = [
  ['objects'],
  ['annotations', 'objects'],
  ['predictions', 'annotations'],
  ['gva_meta'],
  ['regions'],
]
/** With `add-empty-results`, gvametaconvert publishes a frame without detections that has only these keys. */
const FRAME_KEYS = new Set(['resolution', 'timestamp', 'system_timestamp', 'source', 'tags', 'rtp', 'frame_id'])
/** Pipeline Server adds these objects, and many scalars, to describe a frame. */
const SERVER_KEYS = new Set(['pipeline', 'S3_meta', 'messages', ...REGION_LISTS.map(([key]) => key!)])
/** The scalars in which user-defined functions report a classification or an anomaly. */
const RESULT_KEY = /label|score|anomal|defect|class/i
const BOX_KEYS = 'x y w h width height rect'
const RESULT_FIELDS = 'roi_type label confidence detection tensor tensors keypoints extra_params'
const REGION_KEYS = new Set(`${BOX_KEYS} id object_id region_id parent_id ${RESULT_FIELDS}`.split(' '))

function isFrame(value: unknown): value is JsonObject {
  if (!isJsonObject(value) || 'label' in value || 'confidence' in value) return false
  return isJsonObject(value.resolution) || 'img_handle' in value || hasAnyList(value, REGION_LISTS)
}

const hasAnyList = (frame: JsonObject, paths: string[][]): boolean =>
  paths.some((path) => getList(frame, path) !== undefined)

function getList(frame: JsonObject, path: readonly string[]): unknown {
  return path.reduce<unknown>((value, key) => (isJsonObject(value) ? value[key] : undefined), frame)
}

/** A model that came without a list of labels reports only class numbers. */
const getLabel = ({ label, label_id: labelId }: JsonObject): unknown =>
  label === 0 ? label : label || (labelId ?? undefined)

/** Returns what the detector and the classifiers reported for `region`, each with a `label` and a `confidence`. */
function getResults(region: JsonObject): { detection: JsonObject; classifications: JsonObject[] } {
  // gvametaconvert's `tensors` repeat the region's attributes, so they are read only in a region with `rect`.
  const tensors = filterObjects('rect' in region ? region.tensors : region.tensor)
  const attributes = filterObjects(Object.keys(region).map((key) => !REGION_KEYS.has(key) && region[key]))
  const getiLabels = filterObjects(region.labels).map((entry) => ({ label: entry.name, confidence: entry.probability }))
  const source = [region.detection, tensors.find(({ name }) => name === 'detection')].find(isJsonObject) ?? region
  return {
    detection: {
      label: source.label || region.roi_type || getLabel(region) || getLabel(source),
      confidence: source.confidence ?? source.score,
    },
    classifications: [...tensors, ...attributes, ...getiLabels]
      .filter((result) => result !== source && getLabel(result) !== undefined)
      .map((result) => ({ label: getLabel(result), confidence: result.confidence })),
  }
}

function getBox(region: JsonObject): JsonObject {
  const { x, y, w, h, width = w, height = h } = [region.rect, region.shape].find(isJsonObject) ?? region
  return { x, y, width, height, ...readCornerBox(region.bbox) }
}

function readRegion(region: unknown, frameFields: JsonObject, labels: LabelIndex, loc: IssuePath): Detection[] {
  if (!isJsonObject(region)) return [readRow(region, loc)]
  // An `object_id` of 0 means that no tracker ran.
  const fields = { ...frameFields, ...getBox(region), object_id: (region.id ?? region.object_id) || undefined }
  const presentFields = Object.entries(fields).filter(([, value]) => (value ?? undefined) !== undefined)
  const toRow = ({ label, confidence }: JsonObject): Detection =>
    readRow({ label, confidence: confidence ?? 1, ...Object.fromEntries(presentFields) }, loc)
  const isConfigured = ({ label }: Detection): boolean => labels.find(label) !== undefined

  const { detection, classifications } = getResults(region)
  const classifiedRows = classifications.map(toRow)
  if (detection.label === undefined) {
    // gvaattachroi adds a box without any result. A region with other fields must not pass for one.
    const isBareBox = !detection.confidence && Object.keys(region).every((key) => REGION_KEYS.has(key))
    return classifiedRows.length > 0 || isBareBox ? classifiedRows : [toRow(detection)]
  }
  const row = toRow(detection)
  // gvamotiondetect labels its regions "motion", with confidence 1.
  if (normalizeLabel(row.label) === 'motion' && !isConfigured(row)) return classifiedRows
  return [row, ...classifiedRows.filter(isConfigured)]
}

/** Throws unless the fields of `frame`, in which no region was found, are all known not to hold a result. */
function assertEmptyFrame(frame: JsonObject, loc: IssuePath): void {
  const hasRegionList = hasAnyList(frame, REGION_LISTS)
  // Pipeline Server sets `gva_meta` and `regions` even when a user-defined function reported elsewhere.
  if (hasAnyList(frame, REGION_LISTS.slice(0, 3))) return
  const isUnread = ([key, value]: [string, unknown]): boolean => {
    if (FRAME_KEYS.has(key) || value === null) return false
    if (!hasRegionList) return true
    if (key === 'annotations' || key === 'predictions') return true
    return !SERVER_KEYS.has(key) && (typeof value === 'object' ? Object.keys(value).length > 0 : RESULT_KEY.test(key))
  }
  const [unreadKey] = Object.entries(frame).find(isUnread) ?? []
  if (unreadKey === undefined) return
  const msg = 'is not a known field, and no other field says what was found; list the findings in "objects"'
  throw createValueError([...loc, unreadKey], msg)
}

function readFrame(
  frame: JsonObject,
  labels: LabelIndex,
  frameNumber: number | undefined,
  loc: IssuePath,
): Detection[] {
  const frameFields = { frame_id: frame.frame_id ?? frameNumber, timestamp: frame.timestamp }
  const getRegionKey = ({ label, x, y }: Detection): string => stringifyJson([x, y, label])
  let rows: Detection[] = []
  const addList = (listedRows: Detection[]): void => {
    if (listedRows.length === 0) return
    const knownRegions = new Set(rows.map(getRegionKey))
    const newRows =
      knownRegions.size > 0 ? listedRows.filter((row) => !knownRegions.has(getRegionKey(row))) : listedRows
    rows = rows.concat(newRows)
  }
  for (const path of REGION_LISTS) {
    const regions = getList(frame, path) ?? []
    if (!Array.isArray(regions)) throw createValueError([...loc, ...path], 'must be a list')
    addList(regions.flatMap((region, index) => readRegion(region, frameFields, labels, [...loc, ...path, index])))
  }
  // Beside `regions`, only gvametaconvert's message holds a classification of the whole frame.
  const messages = filterObjects(frame.messages).filter(isFrame)
  addList(messages.flatMap((message) => readFrame(message, labels, frameNumber, [...loc, 'messages'])))
  if (rows.length === 0) assertEmptyFrame(frame, loc)
  return rows
}

/**
 * Returns the detections of one frame, bare or under Pipeline Server's `metadata`, or undefined if `message` is not a
 * frame. Throws `InvalidInput` if the frame is damaged, or if no known field says what was found.
 *
 * @param labels the configured classes. Beside a labelled detection, only their classifications give rows.
 * @param frameNumber the `frame_id` of the rows, unless the message has its own
 */
export function readDlStreamerMessage(
  message: JsonObject,
  labels: LabelIndex,
  frameNumber?: number,
): Detection[] | undefined {
  if ('label' in message) return undefined
  const frame = [message.metadata, message].find(isFrame)
  return frame && readFrame(frame, labels, frameNumber, frame === message ? [] : ['metadata'])
}
