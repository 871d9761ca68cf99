import { constants } from 'node:fs'
import { mkdir, open } from 'node:fs/promises'
import { basename, join } from 'node:path'
import type { Readable } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import pLimit from 'p-limit'
import writeFileAtomic from 'write-file-atomic'
import { isGoalRun, toGoalResult, type GoalResult } from '../../../core/goals/goal.ts'
import type { LedgerEntry, Watcher } from '../../../core/goals/watchers.ts'
import { isEnded } from '../../../core/runs/run.ts'
import type { Settings } from '../../../core/settings/settings.ts'
import { getErrorMessage } from '../../../core/util/errors.ts'
import type { Logger } from '../../../core/util/logger.ts'
import type { Store } from '../../store/index.ts'
import type { Goals } from '../goals.ts'
import { REPORT_SUFFIX, scanDirectory, toScannedFile, type ScannedFile } from './scan.ts'
import type { ToolOutputTracker } from './tool-output-tracker.ts'

const HOUR_MS = 3_600_000
/** An unmounted share appears empty, so ledger entries outlive their files to prevent reruns on remount. */
const LEDGER_RETENTION_MS = 90 * 24 * HOUR_MS
/** The delay after a scan is at least this multiple of its duration, which bounds a large directory's load. */
const SCAN_DELAY_FACTOR = 4
const FILE_CONCURRENCY = 8
/** The number of handled files that each poll checks for a new version, in round-robin order. */
const RECHECKED_FILES_PER_POLL = 500
const CLOSE_TIMEOUT_MS = 2000

export interface PollerOptions {
  settings: Settings
  store: Store
  logger: Logger
  goals: Goals
  /** DATA_DIR, followed by its subdirectories in which runs write uploads and logs. */
  internalDirectories: readonly string[]
  outputTracker: ToolOutputTracker
}

/** Polls one directory: starts a run for each settled file, and writes a report for each ended run. */
export class DirectoryPoller {
  readonly watcher: Watcher
  error: string | null = null
  readonly #options: PollerOptions
  readonly #abortController = new AbortController()
  readonly #limit = pLimit(FILE_CONCURRENCY)
  readonly #loop: Promise<void>
  /** A cache of the ledger, which is authoritative. */
  #handledIds = new Set<string>()
  #ledgerReadAt = -Infinity
  /** The handled files by path, least recently checked first. */
  #cachedFiles = new Map<string, ScannedFile>()
  /** When each version of a new file was first seen, by this host's clock, because a share's clock may be skewed. */
  #unchangedSince = new Map<string, number>()
  #warnings: string[] = []
  #scanMs = 0

  constructor(watcher: Watcher, options: PollerOptions) {
    this.watcher = watcher
    this.#options = options
    this.#loop = this.#runPollLoop()
  }

  /** Waits at most CLOSE_TIMEOUT_MS, because a network share may hang. */
  async close(): Promise<void> {
    this.#abortController.abort()
    await Promise.race([this.#loop, sleep(CLOSE_TIMEOUT_MS, undefined, { ref: false })])
  }

  async #runPollLoop(): Promise<void> {
    const { settings, logger } = this.#options
    const { signal } = this.#abortController
    const recordError = (error: unknown): void => void this.#warnings.push(getErrorMessage(error))
    while (!signal.aborted) {
      this.#warnings = []
      // A disabled watcher still writes the reports of the runs that it started.
      await this.#writeReports().catch(recordError)
      if (this.watcher.enabled) await this.#processNewFiles().catch(recordError)
      if (signal.aborted) return
      const [warning = null] = this.#warnings.toSorted()
      if (warning && warning !== this.error)
        logger.warn({ watcher: this.watcher.name }, `Polling a watched directory reported a problem: ${warning}`)
      this.error = warning
      const minDelayMs = Math.min(this.#scanMs * SCAN_DELAY_FACTOR, 60_000)
      await sleep(Math.max(settings.WATCH_INTERVAL_SECONDS * 1000, minDelayMs), undefined, { signal }).catch(() => {})
    }
  }

  async #processNewFiles(): Promise<void> {
    const { settings, store, internalDirectories } = this.#options
    const scanStartedAt = performance.now()
    const cachedFiles = this.#cachedFiles
    const retainedCount = cachedFiles.size - RECHECKED_FILES_PER_POLL
    for (const path of cachedFiles.keys()) {
      if (cachedFiles.size <= retainedCount) break
      cachedFiles.delete(path)
    }
    const { signal } = this.#abortController
    const { files, warnings } = await scanDirectory(this.watcher, internalDirectories, { signal, cachedFiles })
    const now = performance.now()
    this.#scanMs = now - scanStartedAt
    this.#warnings = this.#warnings.concat(warnings)
    if (now - this.#ledgerReadAt > HOUR_MS) {
      const presentIds = new Set(files.map(({ id }) => id))
      this.#handledIds = await store.watchers.reconcileLedger(this.watcher.id, presentIds, LEDGER_RETENTION_MS)
      this.#ledgerReadAt = now
    }
    const newFiles: ScannedFile[] = []
    for (const file of files) {
      if (this.#handledIds.has(file.id)) cachedFiles.set(file.path, file)
      else newFiles.push(file)
    }
    // A file that is being copied can already have its final size and mtime, so only ctime shows the progress.
    const getVersionKey = ({ id, stats }: ScannedFile): string => `${id} ${stats.ctimeMs}`
    const versionKeys = newFiles.map(getVersionKey)
    this.#unchangedSince = new Map(versionKeys.map((key) => [key, this.#unchangedSince.get(key) ?? now]))
    const cutoff = scanStartedAt - settings.WATCH_SETTLE_SECONDS * 1000
    const settledFiles = newFiles.filter((file) => this.#unchangedSince.get(getVersionKey(file))! < cutoff)
    if (settledFiles.length === 0) return
    const oldestFirst = settledFiles.toSorted((a, b) => a.stats.mtimeMs - b.stats.mtimeMs)
    await this.#processEach(await this.#limitToQuota(oldestFirst), (file) => this.#startRun(file))
  }

  /** Returns the first `files` that fit in UPLOAD_QUOTA_BYTES, because a backlog's copies could fill the disk. */
  async #limitToQuota(files: readonly ScannedFile[]): Promise<ScannedFile[]> {
    const { settings, store } = this.#options
    let bytes = await store.goals.sessions.getPendingCopyBytes()
    const accepted: ScannedFile[] = []
    for (const file of files) {
      if (bytes >= settings.UPLOAD_QUOTA_BYTES) {
        this.#warnings.push('New files are deferred: the copies for unfinished runs have reached UPLOAD_QUOTA_BYTES')
        break
      }
      accepted.push(file)
      bytes += Math.min(file.stats.size, settings.UPLOAD_MAX_BYTES)
    }
    return accepted
  }

  /** Idempotent across crashes and hosts, because the run id is `file.id`. */
  async #startRun(file: ScannedFile): Promise<void> {
    const { settings, store, logger, goals, outputTracker } = this.#options
    const { watcher } = this
    const { id, name, path, stats } = file
    if (outputTracker.mayBeWriting(path)) return
    // The path may have become a link or a pipe since the scan.
    await using handle = await open(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK)
    const current = await handle.stat()
    if (toScannedFile(watcher, path, current).id !== id || current.ctimeMs !== stats.ctimeMs) return
    const maxBytes = settings.UPLOAD_MAX_BYTES
    const error = stats.size > maxBytes ? `The file exceeds UPLOAD_MAX_BYTES (${maxBytes} bytes)` : null
    const entry: LedgerEntry = { id, name, state: error ? 'refused' : 'found', error }
    const state = await store.watchers.addEntry(watcher, entry)
    if (state === undefined) return
    if (state === 'refused') logger.warn({ watcher: watcher.name, file: name }, `A watched file was refused: ${error}`)
    if (state === 'found') {
      const content = (): Readable => handle.createReadStream({ start: 0, end: stats.size - 1, autoClose: false })
      const { owner, prompt: query, allowed_tools: allowedWriteTools } = watcher
      const goal = { id, owner, query, title: `${watcher.name}: ${name}`, allowedWriteTools }
      await goals.startWatchedGoal({ ...goal, file: { name: toPortableName(name), content } })
      await store.watchers.updateEntryState(id, 'found', 'started')
    }
    this.#handledIds.add(id)
  }

  async #writeReports(): Promise<void> {
    const { runs, watchers } = this.#options.store
    const reportEntry = async (entry: LedgerEntry): Promise<void> => {
      const run = await runs.find(entry.id)
      if (!run) return watchers.updateEntryState(entry.id, entry.state, 'failed', 'Its run was deleted')
      if (!isGoalRun(run) || !isEnded(run)) return
      const result = toGoalResult(run)
      await writeReport(this.watcher, entry, result)
      await watchers.updateEntryState(entry.id, entry.state, result.error ? 'failed' : 'completed', result.error)
    }
    await this.#processEach(await watchers.listUnreportedEntries(this.watcher.id), reportEntry)
  }

  /** An item that fails blocks no other, and is retried in the next poll. */
  async #processEach<Item extends { name: string }>(
    items: readonly Item[],
    processItem: (item: Item) => Promise<void>,
  ): Promise<void> {
    await this.#limit.map(items, async (item) => {
      if (this.#abortController.signal.aborted) return
      await processItem(item).catch((error: unknown) => this.#warnings.push(`${item.name}: ${getErrorMessage(error)}`))
    })
  }
}

const MAX_STEM_BYTES = 180

/** Returns the base name of `name`, with `_` for each character that some file system rejects. */
function toPortableName(name: string): string {
  return basename(name).replace(/[\\:*?"<>|\p{Cc}\p{Cs}]/gu, '_')
}

function formatReport(name: string, { run_id, outcome, answer, error }: GoalResult): string {
  if (error === null) return `${answer}\n`
  const partial = answer ? `\nThe model's last words:\n\n${answer}\n` : ''
  return `No report on ${name}: run ${run_id} ended as ${outcome}. ${error}\n${partial}`
}

/** The file name depends only on `entry`, so a rewrite after a crash or by another host replaces the report. */
async function writeReport(watcher: Watcher, entry: LedgerEntry, result: GoalResult): Promise<void> {
  const bytes = Buffer.from(toPortableName(entry.name)).subarray(0, MAX_STEM_BYTES)
  const fileName = `${new TextDecoder().decode(bytes, { stream: true })}.${entry.id.slice(-12)}${REPORT_SUFFIX}`
  await mkdir(watcher.output_path, { recursive: true })
  await writeFileAtomic(join(watcher.output_path, fileName), formatReport(entry.name, result))
}
