import { randomUUID } from 'node:crypto'
import { createWriteStream } from 'node:fs'
import { mkdir, open, readdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { Readable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import type { GoalRun } from '../../core/goals/goal.ts'
import type { SessionFile } from '../../core/goals/store.ts'
import { AndonError, createValueError } from '../../core/util/errors.ts'

const MAX_NAME_BYTES = 255
const MAX_STARTUP_LOG_LINES = 100
const STAGED_FILE_TTL_MS = 3_600_000
const MKDIR_OPTIONS = { recursive: true, mode: 0o700 }

/** A completely received file that is not yet in a session. */
export interface StagedFile extends SessionFile {
  path: string
}

/** Returns `rawName` in Unicode NFC. Throws if it is not a single path component. */
export function parseFileName(rawName: string): string {
  const name = rawName.normalize()
  if (!/^\.{0,2}$|[/\\\p{Cc}\p{Cs}]/u.test(name) && Buffer.byteLength(name) <= MAX_NAME_BYTES) return name
  const msg = `must have 1 to ${MAX_NAME_BYTES} bytes, and no path separator or control character; rename the file`
  throw createValueError(['filename'], msg)
}

function throwStorageError(error: NodeJS.ErrnoException): never {
  if (error.code !== 'ENOSPC') throw error
  throw new AndonError('StoreUnavailable', 'The disk of DATA_DIR is full; free some space', { retryable: true })
}

/** Stores the uploads and log files of sessions under DATA_DIR. */
export class SessionFileStore {
  readonly #uploadsDirectory: string
  readonly #stagingDirectory: string
  readonly #logsDirectory: string

  constructor(dataDir: string) {
    this.#uploadsDirectory = join(dataDir, 'uploads')
    this.#stagingDirectory = join(this.#uploadsDirectory, '.incoming')
    this.#logsDirectory = join(dataDir, 'logs')
  }

  getFilePath(sessionId: string, name: string): string {
    return join(this.#uploadsDirectory, sessionId, parseFileName(name))
  }

  async stageFile(rawName: string, content: () => Readable): Promise<StagedFile> {
    const name = parseFileName(rawName)
    const path = join(this.#stagingDirectory, randomUUID())
    await mkdir(this.#stagingDirectory, MKDIR_OPTIONS).catch(throwStorageError)
    const target = createWriteStream(path, { flush: true })
    await pipeline(content(), target).catch(async (error: Error) => {
      await rm(path, { force: true })
      throwStorageError(error)
    })
    return { name, path, size: target.bytesWritten, uploadedAt: Date.now() }
  }

  async commitStagedFiles(sessionId: string, files: readonly StagedFile[]): Promise<void> {
    if (files.length === 0) return
    const path = join(this.#uploadsDirectory, sessionId)
    await mkdir(path, MKDIR_OPTIONS).catch(throwStorageError)
    for (const file of files) await rename(file.path, this.getFilePath(sessionId, file.name))
    // Make the renames durable before the store records the files.
    await using directory = await open(path)
    await directory.sync()
  }

  /** Deletes those of `files` that were not committed. */
  async discardStagedFiles(files: readonly StagedFile[]): Promise<void> {
    await Promise.all(files.map(({ path }) => rm(path, { force: true })))
  }

  /** Deletes staged files that a shutdown left. Newer ones may be uploads in progress on any host. */
  async removeStaleFiles(): Promise<void> {
    for (const name of await readdir(this.#stagingDirectory).catch(() => [])) {
      const path = join(this.#stagingDirectory, name)
      const file = await stat(path).catch(() => undefined)
      if (file && file.mtimeMs < Date.now() - STAGED_FILE_TTL_MS) await rm(path, { force: true })
    }
  }

  removeFile(sessionId: string, name: string): Promise<void> {
    return rm(this.getFilePath(sessionId, name), { force: true })
  }

  async removeSession(sessionId: string): Promise<void> {
    for (const root of [this.#uploadsDirectory, this.#logsDirectory])
      await rm(join(root, sessionId), { recursive: true, force: true })
  }

  async writeLog(run: GoalRun, text: string): Promise<void> {
    await mkdir(join(this.#logsDirectory, run.input.sessionId), MKDIR_OPTIONS)
    await writeFile(this.#getLogPath(run), text)
  }

  removeLog(run: GoalRun): Promise<void> {
    return rm(this.#getLogPath(run), { force: true })
  }

  async appendStartupLog(line: string): Promise<void> {
    const path = join(this.#logsDirectory, 'startup.log')
    await mkdir(this.#logsDirectory, MKDIR_OPTIONS)
    const previousLines = (await readFile(path, 'utf8').catch(() => '')).split('\n').filter(Boolean)
    await writeFile(path, `${[...previousLines, line].slice(-MAX_STARTUP_LOG_LINES).join('\n')}\n`)
  }

  #getLogPath({ id, input }: GoalRun): string {
    return join(this.#logsDirectory, input.sessionId, `${id}.jsonl`)
  }
}
