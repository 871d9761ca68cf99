import { randomUUID } from 'node:crypto'
import { constants, realpathSync } from 'node:fs'
import { access, mkdir, opendir, realpath } from 'node:fs/promises'
import { isAbsolute, join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import type { GoalRun } from '../../../core/goals/goal.ts'
import type { Watcher, WatcherChanges, WatcherView } from '../../../core/goals/watchers.ts'
import { getQueueName } from '../../../core/runs/queue.ts'
import type { JournalEntry } from '../../../core/runs/run.ts'
import { KeyedLock } from '../../../core/util/concurrency.ts'
import { AndonError, createValueError, getErrorMessage } from '../../../core/util/errors.ts'
import type { WatcherStore } from '../../store/watcher-store.ts'
import { DirectoryPoller, type PollerOptions } from './directory-poller.ts'
import { isWithin, scanDirectory, type ScannedFile } from './scan.ts'
import { ToolOutputTracker } from './tool-output-tracker.ts'

const MAX_WATCHERS = 100
const RECENT_FILE_COUNT = 10

const createNotFoundError = (id: string): AndonError =>
  new AndonError('NotFound', `There is no watched directory with id ${id}`)

/** Runs one `DirectoryPoller` for each stored watcher, including those that other hosts added. */
export class Watchers {
  readonly #options: PollerOptions
  readonly #store: WatcherStore
  readonly #pollers = new Map<string, DirectoryPoller>()
  readonly #lock = new KeyedLock()
  #timer: NodeJS.Timeout | undefined
  #closed = false

  constructor(options: Omit<PollerOptions, 'internalDirectories' | 'outputTracker'>) {
    const { settings, store, goals, logger } = options
    const dataDirectory = realpathSync(settings.DATA_DIR)
    const internalDirectories = [dataDirectory, join(dataDirectory, 'uploads'), join(dataDirectory, 'logs')]
    this.#options = { ...options, internalDirectories, outputTracker: new ToolOutputTracker(store.watchers) }
    this.#store = store.watchers
    goals.events.on('journalEntry', (run, entry) => {
      const logError = (error: unknown): void => logger.warn({ run_id: run.id }, getErrorMessage(error))
      this.#handleJournalEntry(run, entry).catch(logError)
    })
  }

  async start(): Promise<void> {
    // The engine already logs an unavailable store.
    await this.#syncPollers().catch(() => {})
    const intervalMs = this.#options.settings.WATCH_INTERVAL_SECONDS * 1000
    if (!this.#closed) this.#timer = setTimeout(() => void this.start(), intervalMs)
  }

  close(): Promise<void> {
    this.#closed = true
    clearTimeout(this.#timer)
    return this.#syncPollers()
  }

  async list(): Promise<WatcherView[]> {
    return Promise.all((await this.#store.list()).map((watcher) => this.#toView(watcher)))
  }

  async create(owner: string, fields: WatcherChanges): Promise<WatcherView> {
    if ((await this.#store.list()).length >= MAX_WATCHERS) {
      throw new AndonError('Conflict', `There are ${MAX_WATCHERS} watched directories; remove one first`)
    }
    const defaults = { name: '', path: '', prompt: '', output_path: '', allowed_tools: [], enabled: true }
    return this.#save({ id: randomUUID(), owner, ...defaults }, undefined, fields)
  }

  async update(id: string, changes: WatcherChanges): Promise<WatcherView> {
    const previous = (await this.#store.list()).find((watcher) => watcher.id === id)
    if (!previous) throw createNotFoundError(id)
    return this.#save(previous, previous, changes)
  }

  async remove(id: string): Promise<void> {
    if (!(await this.#store.remove(id))) throw createNotFoundError(id)
    await this.#syncPollers()
  }

  async #save(base: Watcher, previous: Watcher | undefined, changes: WatcherChanges): Promise<WatcherView> {
    const watcher = await applyWatcherChanges(base, changes, this.#options)
    const existingFiles = watcher.path === previous?.path ? [] : await this.#listExistingFiles(watcher)
    await this.#lock.runExclusive('names', async () => {
      // Without unique names, a form that is submitted twice would have every file handled twice.
      if ((await this.#store.list()).some(({ id, name }) => name === watcher.name && id !== watcher.id)) {
        throw new AndonError('Conflict', `There is a watched directory named ${watcher.name}; choose another name`)
      }
      if (await this.#store.save(watcher, previous, changes.include_existing ? [] : existingFiles)) return
      throw new AndonError('Conflict', 'The watched directory was changed by another request; try again')
    })
    await this.#syncPollers()
    return this.#toView(watcher)
  }

  async #listExistingFiles(watcher: Watcher): Promise<ScannedFile[]> {
    const rejectPath = (error: unknown): never => rejectField('path', `cannot be watched. ${getErrorMessage(error)}`)
    return (await scanDirectory(watcher, this.#options.internalDirectories).catch(rejectPath)).files
  }

  async #toView(watcher: Watcher): Promise<WatcherView> {
    const [files, entries] = await Promise.all([
      this.#store.countEntriesByState(watcher.id),
      this.#store.listRecentEntries(watcher.id, RECENT_FILE_COUNT),
    ])
    const recent = entries.map(({ id, ...entry }) => ({ ...entry, run_id: entry.state === 'refused' ? null : id }))
    return { ...watcher, error: this.#pollers.get(watcher.id)?.error ?? null, files, recent }
  }

  #syncPollers(): Promise<void> {
    return this.#lock.runExclusive('pollers', async () => {
      const watchers = this.#closed ? [] : await this.#store.list()
      const storedWatchers = new Map(watchers.map((watcher) => [watcher.id, watcher]))
      const isCurrent = (watcher: Watcher): boolean => isDeepStrictEqual(watcher, storedWatchers.get(watcher.id))
      const outdated = [...this.#pollers.values()].filter(({ watcher }) => !isCurrent(watcher))
      await Promise.all(outdated.map((poller) => poller.close()))
      // Keep the closed pollers during shutdown: active runs still write files, which must be marked as their output.
      if (this.#closed) return
      for (const { watcher } of outdated) this.#pollers.delete(watcher.id)
      for (const watcher of watchers)
        this.#pollers.getOrInsertComputed(watcher.id, () => new DirectoryPoller(watcher, this.#options))
    })
  }

  async #handleJournalEntry(run: GoalRun, entry: JournalEntry): Promise<void> {
    if (this.#pollers.size === 0) return
    // A retried run needs a new report.
    if (entry.state === 'queued' && getQueueName(run) === 'watched-goal') {
      return this.#store.updateEntryState(run.id, 'failed', 'started')
    }
    const watchers = Array.from(this.#pollers.values(), ({ watcher }) => watcher)
    await this.#options.outputTracker.handleJournalEntry(run, entry, watchers)
  }
}

function rejectField(field: string, msg: string): never {
  throw createValueError(['body', field], msg)
}

/** Returns the real path of `rawPath`, so that two spellings of one directory compare equal. */
async function resolveDirectory(
  field: string,
  rawPath: string,
  prepare: (path: string) => Promise<unknown>,
): Promise<string> {
  // File managers copy a path with quotes around it.
  const path = rawPath.trim().replace(/^(["'])(.*)\1$/, '$2')
  if (!isAbsolute(path)) rejectField(field, 'must be an absolute path on the host')
  return prepare(path)
    .then(() => realpath(path))
    .catch((error: unknown) => rejectField(field, `is not a directory that Andon can use (${getErrorMessage(error)})`))
}

const assertReadable = async (path: string): Promise<void> => (await opendir(path)).close()
const ensureWritable = (path: string): Promise<void> =>
  mkdir(path, { recursive: true }).then(() => access(path, constants.W_OK))

/** Validates only changed fields, so a watcher whose directory is unavailable can still be disabled. */
async function applyWatcherChanges(
  previous: Watcher,
  changes: WatcherChanges,
  { goals, internalDirectories }: PollerOptions,
): Promise<Watcher> {
  const next = { ...previous, enabled: changes.enabled ?? previous.enabled }
  for (const field of ['name', 'prompt'] as const) {
    next[field] = (changes[field] ?? previous[field]).trim() || rejectField(field, 'is empty')
  }
  if (/\p{Cc}/u.test(next.name)) rejectField('name', 'must be one line of text')
  if (changes.allowed_tools !== undefined) next.allowed_tools = [...new Set(changes.allowed_tools)]
  const addedTools = next.allowed_tools.filter((name) => !previous.allowed_tools.includes(name))
  const tools = addedTools.length > 0 ? await goals.toolbox.listAllTools() : []
  const unknownTool = addedTools.find((name) => !tools.some((tool) => tool.name === name))
  if (unknownTool !== undefined) {
    rejectField('allowed_tools', `has the unknown tool ${JSON.stringify(unknownTool)}; see GET /api/available-tools`)
  }
  const { path = previous.path, output_path: output = previous.output_path } = changes
  if (path !== previous.path) next.path = await resolveDirectory('path', path, assertReadable)
  const [dataDirectory, ...dataSubdirectories] = internalDirectories
  if (next.path === dataDirectory || dataSubdirectories.some((directory) => isWithin(directory, next.path))) {
    rejectField('path', 'is where Andon keeps its own files; choose another directory')
  }
  if (output !== previous.output_path) next.output_path = await resolveDirectory('output_path', output, ensureWritable)
  return next
}
