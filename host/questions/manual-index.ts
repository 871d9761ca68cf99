import { isUtf8 } from 'node:buffer'
import { readdirSync, statSync } from 'node:fs'
import { readFile, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { setImmediate } from 'node:timers/promises'
import type { RankedPassage } from '../../core/questions/manuals.ts'
import { splitIntoPassages, type IndexedPassage } from '../../core/questions/passages.ts'
import { TextIndex } from '../../core/questions/text-index.ts'
import { KeyedLock } from '../../core/util/concurrency.ts'
import { getErrorMessage } from '../../core/util/errors.ts'
import { readFileStamp } from '../../core/util/file-stamp.ts'
import { formatMebibytes } from '../../core/util/limits.ts'
import type { Logger } from '../../core/util/logger.ts'

const MAX_PASSAGES = 100_000
// A directory with more files than this is scanned every SCAN_INTERVAL_MS instead of before each query.
const MAX_FILES_SCANNED_PER_QUERY = 200
const SCAN_INTERVAL_MS = 1000
const TIME_SLICE_MS = 5
const MAX_FILES = 10_000
const MAX_FILE_BYTES = 16 * 2 ** 20
const MANUAL_EXTENSION = /\.(?:md|markdown|txt|text)$/i
// Matches editors' lock and backup files, and the internal directories of a Kubernetes volume.
const IGNORED_NAME = /^[.~]|~$/

/** Returns the stamp of each file by its path relative to `root`. Follows symbolic links. */
function scanManualFiles(root: string, warn: (message: string) => void): Map<string, string> {
  const stamps = new Map<string, string>()
  const visited = new Set<string>()
  function visitDirectory(prefix: string): void {
    const { dev, ino } = statSync(join(root, prefix), { bigint: true })
    if (visited.has(`${dev}:${ino}`)) return
    visited.add(`${dev}:${ino}`)
    for (const entry of readdirSync(join(root, prefix), { withFileTypes: true })) {
      const file = prefix + entry.name
      if (IGNORED_NAME.test(entry.name)) continue
      if (stamps.size >= MAX_FILES) return warn(`${root} has more than ${MAX_FILES} files; the rest are not searched`)
      try {
        if ((entry.isSymbolicLink() ? statSync(join(root, file)) : entry).isDirectory()) visitDirectory(`${file}/`)
        else stamps.set(file, readFileStamp(join(root, file)))
      } catch (error) {
        warn(`${file} is not searched: ${getErrorMessage(error)}`)
      }
    }
  }
  if (readFileStamp(root) !== 'absent') visitDirectory('')
  return stamps
}

/** Rejects with the reason why the file cannot be searched. */
async function readManual(path: string): Promise<string> {
  if (!MANUAL_EXTENSION.test(path)) throw new Error('only .md and .txt files are supported; save it as one of those')
  const stats = await stat(path)
  if (!stats.isFile()) throw new Error('it is not a regular file')
  if (stats.size > MAX_FILE_BYTES) throw new Error(`it is larger than ${formatMebibytes(MAX_FILE_BYTES)}; split it`)
  const bytes = await readFile(path)
  if (!isUtf8(bytes) || bytes.includes(0)) throw new Error('it is not UTF-8 text; save it as UTF-8')
  return new TextDecoder().decode(bytes)
}

interface Manual {
  stamp: string
  passages: IndexedPassage[]
}

/** Indexes the passages of the manuals in a directory. It detects changes by polling, like the configuration. */
export class ManualIndex {
  readonly #directory: string
  readonly #logger: Logger
  readonly #signal: AbortSignal
  readonly #index = new TextIndex<IndexedPassage>()
  readonly #manuals = new Map<string, Manual>()
  readonly #loggedWarnings = new Set<string>()
  readonly #lock = new KeyedLock()
  #nextScanAt = 0
  #sliceEndsAt = 0

  constructor(directory: string, logger: Logger, signal: AbortSignal) {
    this.#directory = directory
    this.#logger = logger
    this.#signal = signal
  }

  /** Searches run sequentially, so that none sees a partly reindexed manual. */
  search(query: string, limit: number): Promise<RankedPassage[]> {
    return this.#lock.runExclusive('', async () => {
      if (performance.now() >= this.#nextScanAt) await this.#refresh()
      await this.#yieldToEventLoop()
      const matches = this.#index.search(query, limit)
      return matches.map(({ item: { context: _context, ...passage }, relevance }) => ({ ...passage, relevance }))
    })
  }

  async #refresh(): Promise<void> {
    const stamps = scanManualFiles(this.#directory, this.#warnOnce)
    for (const [file, { stamp, passages }] of this.#manuals) {
      if (stamps.get(file) === stamp) continue
      this.#manuals.delete(file)
      for (const passage of passages) {
        this.#index.remove(passage)
        await this.#yieldToEventLoop()
      }
    }
    for (const [file, stamp] of stamps) if (!this.#manuals.has(file)) await this.#addManual(file, stamp)
    this.#nextScanAt = stamps.size > MAX_FILES_SCANNED_PER_QUERY ? performance.now() + SCAN_INTERVAL_MS : 0
  }

  async #addManual(file: string, stamp: string): Promise<void> {
    const manual: Manual = { stamp, passages: [] }
    this.#manuals.set(file, manual)
    try {
      for (const passage of splitIntoPassages(file, await readManual(join(this.#directory, file)))) {
        if (this.#index.size >= MAX_PASSAGES) throw new Error(`the manuals have more than ${MAX_PASSAGES} passages`)
        this.#index.add(passage)
        manual.passages.push(passage)
        await this.#yieldToEventLoop()
      }
    } catch (error) {
      this.#signal.throwIfAborted()
      // A system error, such as an editor's file lock, may be transient, so retry the file at the next scan.
      if (error instanceof Error && 'syscall' in error) this.#manuals.delete(file)
      this.#warnOnce(`${file} is not searched: ${getErrorMessage(error)}`)
    }
  }

  /** Yields once per TIME_SLICE_MS, so that indexing a large manual does not delay batch runs. */
  async #yieldToEventLoop(): Promise<void> {
    if (performance.now() < this.#sliceEndsAt) return
    await setImmediate()
    this.#signal.throwIfAborted()
    this.#sliceEndsAt = performance.now() + TIME_SLICE_MS
  }

  readonly #warnOnce = (message: string): void => {
    if (!this.#loggedWarnings.has(message)) this.#logger.warn({ directory: this.#directory }, message)
    this.#loggedWarnings.add(message)
  }
}
