import { AndonError } from '../util/errors.ts'
import type {
  ClassSummary,
  Detection,
  DetectionFilter,
  Detections,
  DetectionStorage,
  IdRange,
  Summary,
} from './detections.ts'
import { createLabelResolver, relabel, type LabelIndex, type LabelResolver } from './labels.ts'
import { countProvenRows, mergeClasses } from './storage-summary.ts'

interface RawSummary {
  /** The classes, with the storage service's spelling of each label. */
  classes: readonly ClassSummary[]
  resolveLabel: LabelResolver
}

/** Throws if `rows` lack some that `classes` prove to exist, as when a service caps its responses. */
function assertComplete(rows: readonly Detection[], classes: readonly ClassSummary[], minConfidence: number): void {
  const rowCounts = new Map<string, number>()
  for (const { label } of rows) rowCounts.set(label, (rowCounts.get(label) ?? 0) + 1)
  for (const entry of classes) {
    const [actual, expected] = [rowCounts.get(entry.label) ?? 0, countProvenRows(entry, minConfidence)]
    if (actual >= expected) continue
    throw new AndonError(
      'StorageContractError',
      `Storage returned fewer rows than its summary proves: ${actual} of at least ${expected} for ${JSON.stringify(entry.label.slice(0, 80))} with confidence ${minConfidence} or more; remove the service's cap on GET /detections`,
    )
  }
}

/** Reads the detections of `range` from `storage`, with labels in their configured spelling. */
export function createStoredDetections(
  storage: DetectionStorage,
  range: IdRange,
  labels: LabelIndex,
  abortController: AbortController,
): Detections {
  let lastSummary: Promise<RawSummary> | undefined
  const readSummary = (): Promise<RawSummary> =>
    (lastSummary = storage
      .summary(range, abortController.signal)
      .then(({ by_class: classes }) => ({ classes, resolveLabel: createLabelResolver(labels, classes) })))

  async function getSummary(): Promise<Summary> {
    const { classes, resolveLabel } = await (lastSummary?.catch(readSummary) ?? readSummary())
    return { by_class: mergeClasses(relabel(classes, resolveLabel)) }
  }

  async function listDetections(filter: DetectionFilter = {}): Promise<Detection[]> {
    // The summary is read first: rows that are added to an open range afterwards cannot look like missing ones.
    const raw = await (lastSummary ?? readSummary()).catch(() => undefined)
    const { classes = [], resolveLabel = createLabelResolver(labels, []) } = raw ?? {}
    const label = filter.label === undefined ? undefined : resolveLabel(filter.label)
    const selected = classes.filter((entry) => label === undefined || resolveLabel(entry.label) === label)
    // Storage compares labels exactly, so it is asked for each of its spellings.
    const spellings = label !== undefined && selected.length > 0 ? selected.map((entry) => entry.label) : [filter.label]
    const pages = await Promise.all(
      spellings.map((spelling) => storage.list(range, { ...filter, label: spelling }, abortController.signal)),
    )
    const merged = pages.length === 1 ? pages[0]! : pages.flat().toSorted((a, b) => b.confidence - a.confidence)
    const rows = relabel(merged.slice(0, filter.limit), resolveLabel)
    if (rows.length !== filter.limit) {
      assertComplete(rows, mergeClasses(relabel(selected, resolveLabel)), filter.minConfidence ?? 0)
    }
    return rows
  }

  return { summary: getSummary, list: listDetections }
}
