import {
  filterDetections,
  type Detection,
  type DetectionFilter,
  type DetectionStorage,
  type IdRange,
  type Summary,
} from '../../core/detections/detections.ts'
import { readRow } from '../../core/detections/formats/row.ts'
import { readSummary } from '../../core/detections/storage-summary.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import { LIMITS } from '../../core/util/limits.ts'
import { StorageStatusError, type StorageHttp } from './storage-http.ts'

function buildQueryString(
  { minId, maxId }: IdRange,
  parameters: Record<string, string | number | undefined> = {},
): string {
  const query = new URLSearchParams()
  for (const [key, value] of Object.entries({ min_id: minId, max_id: maxId, ...parameters })) {
    if (value !== null && value !== undefined) query.set(key, String(value))
  }
  return query.size > 0 ? `?${query.toString()}` : ''
}

/** Reads detections from a service with AQH's storage API. */
export class StorageClient implements DetectionStorage {
  readonly #http: StorageHttp
  /** A service has one of these routes. The one that last succeeded comes first. */
  #summaryPaths: readonly [string, string] = ['/detections/summary', '/detections/stats']

  constructor(http: StorageHttp) {
    this.#http = http
  }

  async list(range: IdRange, filter: DetectionFilter, signal: AbortSignal): Promise<Detection[]> {
    if (filter.limit === 0) return []
    // The API has no offset, so one request reads all rows. One extra row shows that the limit was exceeded.
    const limit = Math.min(filter.limit ?? Infinity, LIMITS.detectionsPerRun + 1)
    const query = buildQueryString(range, { min_confidence: filter.minConfidence, label: filter.label, limit })
    const rows = await this.#http.get(`/detections${query}`, signal)
    if (!Array.isArray(rows)) throw this.#createContractError('/detections', 'it is not a list')
    if (rows.length > LIMITS.detectionsPerRun) {
      const message = `The batch has more than ${LIMITS.detectionsPerRun} detections; use smaller batches`
      throw new AndonError('TooManyDetections', message)
    }
    const detections = rows.map((row, index) => {
      try {
        return readRow(row, [index])
      } catch (error) {
        throw this.#createContractError('/detections', `row ${getErrorMessage(error)}`)
      }
    })
    // A service may ignore a filter.
    return filterDetections(detections, { ...filter, label: filter.label?.trim() }).slice(0, limit)
  }

  async summary(range: IdRange, signal: AbortSignal): Promise<Summary> {
    const [preferredPath, fallbackPath] = this.#summaryPaths
    try {
      return await this.#fetchSummary(preferredPath, range, signal)
    } catch (error) {
      if (!(error instanceof StorageStatusError && error.status === 404)) throw error
      const summary = await this.#fetchSummary(fallbackPath, range, signal)
      this.#summaryPaths = [fallbackPath, preferredPath]
      return summary
    }
  }

  async #fetchSummary(path: string, range: IdRange, signal: AbortSignal): Promise<Summary> {
    const summary = readSummary(await this.#http.get(path + buildQueryString(range), signal))
    if (summary) return summary
    throw this.#createContractError(
      path,
      'it is not {by_class: [{label, count, avg_confidence, max_confidence}]}, nor keyed by label',
    )
  }

  #createContractError(path: string, reason: string): AndonError {
    return new AndonError(
      'StorageContractError',
      `The response to GET ${this.#http.baseUrl}${path} is not usable: ${reason}`,
    )
  }
}
