import { lstat } from 'node:fs/promises'
import { resolve } from 'node:path'
import type { GoalRun } from '../../../core/goals/goal.ts'
import type { Watcher } from '../../../core/goals/watchers.ts'
import type { JournalEntry } from '../../../core/runs/run.ts'
import type { WatcherStore } from '../../store/watcher-store.ts'
import { isWithin, toScannedFile, type ScannedFile } from './scan.ts'

const MAX_PATHS = 100
const MAX_PATH_LENGTH = 4096

function collectStrings(value: unknown): string[] {
  if (typeof value === 'string') return value.length <= MAX_PATH_LENGTH ? [value] : []
  return typeof value === 'object' && value !== null ? Object.values(value).flatMap(collectStrings) : []
}

type WatchedPath = [watcher: Watcher, path: string]

interface ActiveCall {
  paths: WatchedPath[]
  filesBefore: Promise<(ScannedFile | undefined)[]>
}

async function statFile([watcher, path]: WatchedPath): Promise<ScannedFile | undefined> {
  const stats = await lstat(path).catch(() => undefined)
  return stats?.isFile() ? toScannedFile(watcher, path, stats) : undefined
}

/**
 * Prevents files that autonomous runs write into a watched directory from starting more runs. A file is a tool call's
 * output if the call's arguments contain its path and it changed during the call.
 */
export class ToolOutputTracker {
  readonly #store: WatcherStore
  /** Keyed by run id, because a run makes one call at a time. */
  readonly #calls = new Map<string | symbol, ActiveCall>()

  constructor(store: WatcherStore) {
    this.#store = store
  }

  /** Whether an active call has `path` in its arguments. The file may settle long before the call ends. */
  mayBeWriting(path: string): boolean {
    return [...this.#calls.values()].some(({ paths }) => paths.some(([, candidate]) => candidate === path))
  }

  async handleJournalEntry(run: GoalRun, { state, detail }: JournalEntry, watchers: readonly Watcher[]): Promise<void> {
    if (run.input.goal.agentType !== 'autonomous') return
    if (state === 'tool.started' && !detail!.read_only) {
      const strings = collectStrings(detail!.arguments).slice(0, MAX_PATHS)
      const paths = watchers
        .flatMap((watcher) => strings.map((text): WatchedPath => [watcher, resolve(watcher.path, text)]))
        .filter(([watcher, path]) => isWithin(watcher.path, path))
      this.#calls.set(run.id, { paths, filesBefore: Promise.all(paths.map(statFile)) })
    }
    const call = (state === 'tool.result' || state === 'error') && this.#calls.get(run.id)
    if (!call) return
    // Move the call to a unique key: the run's next call may start before these files are in the ledger.
    const key = Symbol()
    this.#calls.set(key, call).delete(run.id)
    await this.#ignoreChangedFiles(call).finally(() => this.#calls.delete(key))
  }

  async #ignoreChangedFiles({ paths, filesBefore }: ActiveCall): Promise<void> {
    const previousFiles = await filesBefore
    for (const [index, file] of (await Promise.all(paths.map(statFile))).entries()) {
      if (!file || file.id === previousFiles[index]?.id) continue
      await this.#store.addEntry(paths[index]![0], { id: file.id, name: file.name, state: 'ignored', error: null })
    }
  }
}
