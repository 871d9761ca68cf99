import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import type { BatchEvent } from '../../../core/batches/batch-event.ts'
import type { Detection } from '../../../core/detections/detections.ts'
import type { DeviceRows } from '../../../core/detections/sources.ts'
import type { Window, WindowPart } from '../../../core/detections/windows.ts'
import { getErrorMessage } from '../../../core/util/errors.ts'
import { stringifyJson } from '../../../core/util/json.ts'
import { LIMITS } from '../../../core/util/limits.ts'
import type { Logger } from '../../../core/util/logger.ts'
import { PeriodicTask } from '../../../core/util/periodic-task.ts'
import type { WindowStore } from '../../store/window-store.ts'
import { MQTT_LIMITS } from '../limits.ts'

const RETRY_DELAY_MS = 1000
const PRUNE_INTERVAL_MS = 60_000

interface OpenWindow extends Window {
  rowCount: number
  bytes: number
  timer: NodeJS.Timeout
}

interface WindowAggregatorOptions {
  store: WindowStore
  batches: { submitEvent(event: BatchEvent): Promise<unknown> }
  logger: Logger
}

/** Builds the batch event whose run has the id of `window`. */
export function createWindowEvent({ id, device }: Window, rows: Detection[]): BatchEvent {
  const nullFields = { video_filename: null, start_id: null, end_id: null, pipeline_status: null, error: null }
  const metadata = { schema_version: '1.0', device, ...nullFields }
  return { runId: id, batch: { minId: null, maxId: null, device, rows, metadata } }
}

/**
 * Aggregates the detections of each device into runs. A closed window is immutable and its id is the run id, so
 * submitting it again after a crash is deduplicated.
 */
export class WindowAggregator {
  readonly #options: WindowAggregatorOptions
  readonly #openWindows = new Map<string, OpenWindow>()
  readonly #closedWindows: Window[] = []
  readonly #stopController = new AbortController()
  #submission: Promise<void> | undefined
  #pruneTask: PeriodicTask | undefined

  constructor(options: WindowAggregatorOptions) {
    this.#options = options
  }

  /** Closes the windows that were open at the last stop. Call it before `add`. */
  async start(): Promise<void> {
    const { store, logger } = this.#options
    for (const window of await store.list()) this.#enqueueWindow(window)
    const options = { name: 'Pruning deduplication keys', intervalMs: PRUNE_INTERVAL_MS, logger, ref: false }
    this.#pruneTask = new PeriodicTask(options, () => store.pruneKeys(MQTT_LIMITS.deduplicationKeys))
  }

  /** Resolves once `rows` are on disk, to false if they are a duplicate. */
  add(
    { device, rows }: DeviceRows,
    seconds: number,
    identity: Pick<WindowPart, 'receipt' | 'track'>,
  ): Promise<boolean> {
    const json = stringifyJson(rows)
    const key = `${seconds} ${device}`
    if ((this.#openWindows.get(key)?.rowCount ?? 0) + rows.length > LIMITS.detectionsPerRun) this.#closeWindow(key)
    const window = this.#openWindows.get(key) ?? this.#openWindow(key, device, seconds)
    window.rowCount += rows.length
    window.bytes += json.length
    // The store orders reads after all earlier writes, so `#closeWindow` need not wait for this write.
    const added = this.#options.store.addPart({ window, json, ...identity }, Date.now())
    if (window.rowCount >= MQTT_LIMITS.windowRows || window.bytes >= MQTT_LIMITS.windowBytes) this.#closeWindow(key)
    return added
  }

  /** Windows that have not been submitted stay on disk for the next start. */
  async stop(): Promise<void> {
    this.#stopController.abort()
    void this.#pruneTask?.close()
    for (const { timer } of this.#openWindows.values()) clearTimeout(timer)
    await this.#submission
  }

  #openWindow(key: string, device: string, seconds: number): OpenWindow {
    if (this.#openWindows.size >= MQTT_LIMITS.openWindows) this.#closeWindow(this.#openWindows.keys().next().value!)
    const id = `window-${new Date().toISOString().replace(/[-:]|\.\d+/g, '')}-${randomUUID().slice(-12)}`
    const timer = setTimeout(() => this.#closeWindow(key), seconds * 1000)
    const window = { id, device, rowCount: 0, bytes: 0, timer }
    this.#openWindows.set(key, window)
    return window
  }

  #closeWindow(key: string): void {
    const window = this.#openWindows.get(key)!
    clearTimeout(window.timer)
    this.#openWindows.delete(key)
    this.#enqueueWindow(window)
  }

  #enqueueWindow(window: Window): void {
    this.#closedWindows.push(window)
    this.#submission ??= this.#submitClosedWindows()
  }

  async #submitClosedWindows(): Promise<void> {
    const { signal } = this.#stopController
    let lastErrorMessage: string | undefined
    do {
      const windows = this.#closedWindows.slice(0, MQTT_LIMITS.concurrentWindows)
      try {
        await Promise.all(windows.map((window) => this.#submitWindow(window)))
        this.#closedWindows.splice(0, windows.length)
      } catch (error) {
        if (lastErrorMessage !== getErrorMessage(error))
          this.#options.logger.error(`Cannot submit a window as a run; retrying: ${getErrorMessage(error)}`)
        lastErrorMessage = getErrorMessage(error)
        await sleep(RETRY_DELAY_MS, undefined, { signal }).catch(() => {})
      }
    } while (this.#closedWindows.length > 0 && !signal.aborted)
    this.#submission = undefined
  }

  async #submitWindow(window: Window): Promise<void> {
    const rows = await this.#options.store.listRows(window)
    if (rows.length === 0) return
    await this.#options.batches.submitEvent(createWindowEvent(window, rows))
    await this.#options.store.remove(window)
  }
}
