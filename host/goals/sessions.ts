import { randomUUID } from 'node:crypto'
import type { Session, SessionFile } from '../../core/goals/store.ts'
import type { Run, RunStatus } from '../../core/runs/run.ts'
import { canAccess, type Principal } from '../../core/runs/users.ts'
import { KeyedLock } from '../../core/util/concurrency.ts'
import { AndonError } from '../../core/util/errors.ts'
import { LIMITS } from '../../core/util/limits.ts'
import { truncateText } from '../../core/util/text.ts'
import type { Engine } from '../engine/engine.ts'
import type { GoalStore } from '../store/index.ts'
import type { SessionFileStore, StagedFile } from './session-files.ts'

const MAX_FILES = 1000
const MAX_TITLE_LENGTH = 80

/** Returns `text` on one line, truncated to `maxLength`. */
export function toTitle(text: string, maxLength: number = MAX_TITLE_LENGTH): string {
  return truncateText(text.replaceAll(/[\s\p{Cc}]+/gu, ' '), maxLength)
}

export function createSession(owner: string): Session {
  const now = Date.now()
  return { id: randomUUID(), owner, title: null, context: null, createdAt: now, updatedAt: now, watched: false }
}

const createNotFoundError = (id: string): AndonError => new AndonError('NotFound', `Session ${id} not found`)
const sumUploadedBytes = (files: readonly SessionFile[]): number =>
  files.reduce((sum, { size, copied }) => sum + (copied ? 0 : size), 0)

/** Keeps each session's rows and directories consistent, by serializing the changes to a session. */
export class Sessions {
  readonly #store: GoalStore
  readonly #quotaBytes: number
  readonly #engine: Engine
  readonly #fileStore: SessionFileStore
  readonly #sessionLock = new KeyedLock()
  readonly #uploaderLock = new KeyedLock()

  constructor(store: GoalStore, engine: Engine, fileStore: SessionFileStore, quotaBytes: number) {
    this.#store = store
    this.#quotaBytes = quotaBytes
    this.#engine = engine
    this.#fileStore = fileStore
  }

  async getAuthorized(principal: Principal, id: string): Promise<Session> {
    const session = await this.#store.sessions.find(id)
    if (!session || !canAccess(principal, session.owner)) throw createNotFoundError(id)
    return session
  }

  withLock<Value>(id: string, callback: () => Promise<Value>): Promise<Value> {
    return this.#sessionLock.runExclusive(id, callback)
  }

  /** Passes session `id`, or a new one if it is undefined, to `callback`. Even an admin must be the `owner`. */
  withOwnSession<T>(owner: string, id: string | undefined, callback: (session: Session) => Promise<T>): Promise<T> {
    if (id === undefined) return callback(createSession(owner))
    return this.withLock(id, async () => {
      const session = await this.#store.sessions.find(id)
      if (session?.owner !== owner) throw createNotFoundError(id)
      return callback({ ...session, updatedAt: Date.now(), watched: false })
    })
  }

  save(owner: string, id: string | undefined, changes: Partial<Pick<Session, 'title' | 'context'>>): Promise<Session> {
    return this.withOwnSession(owner, id, async (previous) => {
      const { title = previous.title, context = previous.context } = changes
      const session = { ...previous, title: title && toTitle(title, Infinity), context }
      await this.#store.sessions.save(session)
      return session
    })
  }

  /** Adds all of `files` or none. Each replaces an existing file with the same name. */
  addFiles(owner: string, id: string | undefined, files: readonly StagedFile[]): Promise<Session> {
    const { sessions } = this.#store
    const addToSession = async (session: Session): Promise<Session> => {
      const previous = await sessions.listFiles(session.id)
      const usedBytes = await sessions.getUploadedBytes(owner)
      const next = [...new Map([...previous, ...files].map((file) => [file.name, file])).values()]
      if (next.length > MAX_FILES) {
        throw new AndonError('UploadTooLarge', `A session holds at most ${MAX_FILES} files; start another`)
      }
      if (usedBytes - sumUploadedBytes(previous) + sumUploadedBytes(next) > this.#quotaBytes) {
        const message = `Your files would exceed UPLOAD_QUOTA_BYTES (${this.#quotaBytes} bytes); delete some files or sessions`
        throw new AndonError('UploadTooLarge', message)
      }
      await this.#fileStore.commitStagedFiles(session.id, files)
      await sessions.addFiles(session, files)
      return session
    }
    return this.#uploaderLock.runExclusive(owner, () => this.withOwnSession(owner, id, addToSession))
  }

  removeFile(id: string, name: string): Promise<void> {
    return this.withLock(id, async () => {
      await this.#store.sessions.removeFile(id, name)
      await this.#fileStore.removeFile(id, name)
    })
  }

  /** Cancels the session's runs, and deletes the session with its runs, files and logs. */
  remove(id: string): Promise<void> {
    const { sessions } = this.#store
    return this.withLock(id, async () => {
      // Directories are deleted first, because without the rows nothing could find them after a crash.
      do {
        await this.#cancelRuns(id)
        await this.#fileStore.removeSession(id)
      } while (!(await sessions.remove(id)) && (await sessions.find(id)))
    })
  }

  /** Deletes the session unless it was used at or after `since`. */
  removeIfUnused(id: string, since: number): Promise<void> {
    const { sessions } = this.#store
    return this.withLock(id, async () => {
      if (((await sessions.find(id))?.updatedAt ?? Infinity) >= since) return
      await this.#fileStore.removeSession(id)
      await sessions.remove(id)
    })
  }

  async #cancelRuns(sessionId: string): Promise<void> {
    const { runs } = this.#store
    const listRuns = (status: RunStatus): Promise<Run[]> => runs.list({ sessionId }, { status, limit: LIMITS.page })
    const activeRuns = await Promise.all([listRuns('queued'), listRuns('running')])
    const ignoreConflict = (error: Error): void => {
      if (error.name !== 'Conflict') throw error
    }
    await Promise.all(activeRuns.flat().map(({ id }) => this.#engine.cancel(id).catch(ignoreConflict)))
  }
}
