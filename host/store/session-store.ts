import { PRUNE_BATCH_SIZE, type Session, type SessionFile, type SessionQuery } from '../../core/goals/store.ts'
import { parseJson, stringifyJson } from '../../core/util/json.ts'
import { SqlStore, type Statement } from './driver.ts'

const COLUMNS = 'id, owner, title, context, created_at AS "createdAt", updated_at AS "updatedAt", watched'
const UPSERT = `
  INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?)
  ON CONFLICT (id) DO UPDATE SET updated_at = excluded.updated_at, watched = sessions.watched * excluded.watched`
const SAVE = `${UPSERT}, title = excluded.title, context = excluded.context`
const TOUCH = `${UPSERT}, title = coalesce(sessions.title, excluded.title)`
const SAVE_FILE = `
  INSERT INTO session_files VALUES (?, ?, ?, ?, ?)
  ON CONFLICT (session_id, name)
  DO UPDATE SET size = excluded.size, uploaded_at = excluded.uploaded_at, uploader = excluded.uploader`
const LIST_PRUNABLE = `
  SELECT id AS value FROM (
    SELECT id, updated_at, row_number() OVER (PARTITION BY owner, watched ORDER BY updated_at DESC, id) AS recency_rank
    FROM sessions WHERE NOT EXISTS (SELECT 1 FROM owned_runs WHERE session_id = sessions.id)
  ) AS without_runs WHERE updated_at <= ? OR recency_rank > ? LIMIT ?`
const IS_IN_SESSION = 'seq IN (SELECT run_seq FROM owned_runs WHERE session_id = ?)'
const REMOVE = `DELETE FROM sessions WHERE id = ? AND NOT EXISTS (SELECT 1 FROM runs WHERE ${IS_IN_SESSION} AND finished_at IS NULL)`
const LIST_FILES = `
  SELECT name, size, uploaded_at AS "uploadedAt", uploader FROM session_files WHERE session_id = ? ORDER BY uploaded_at, name`
const SUM_BYTES = 'SELECT CAST(coalesce(sum(size), 0) AS BIGINT) AS value FROM session_files'
const HAS_UNFINISHED_RUN = `session_id IN (
  SELECT session_id FROM owned_runs WHERE run_seq IN (
    SELECT seq FROM runs WHERE kind IN ('goal', 'task') AND status IN ('queued', 'running')
    UNION ALL SELECT seq FROM runs WHERE retry_at >= 0))`
// `|| ''` prevents use of the index on `uploader`, which would visit every copy.
const SUM_PENDING_COPY_BYTES = `${SUM_BYTES} WHERE uploader || '' IS NULL AND ${HAS_UNFINISHED_RUN}`
const LIST_EXCESS_COPIES = `
  SELECT session_id AS "sessionId", name FROM (
    SELECT session_id, name, sum(size) OVER (ORDER BY uploaded_at DESC, session_id, name) AS total
    FROM session_files WHERE uploader IS NULL
  ) AS copies WHERE total > CAST(? AS BIGINT) AND NOT ${HAS_UNFINISHED_RUN} LIMIT ?`

/** Builds the SQL that inserts a tombstone for each run that matches `condition`, unless its id was generated. */
export function buildTombstoneSql(condition: string): string {
  return `INSERT INTO pruned_runs SELECT id, fingerprint, ? FROM runs WHERE ${condition} AND source NOT IN ('http', 'goal')`
}

function bindSession(sql: string, { id, owner, title, context, createdAt, updatedAt, watched }: Session): Statement {
  return [sql, id, owner, title, stringifyJson(context), createdAt, updatedAt, Number(watched)]
}

/** Builds the writes that update `session.updatedAt` and add `files`. They keep a stored title and context. */
export function buildSessionWrites(session: Session, files: readonly SessionFile[] = []): [Statement, ...Statement[]] {
  return [
    bindSession(TOUCH, session),
    ...files.map(({ name, size, uploadedAt, copied }): Statement => [
      SAVE_FILE,
      session.id,
      name,
      size,
      uploadedAt,
      copied ? null : session.owner,
    ]),
  ]
}

export class SessionStore extends SqlStore {
  async save(session: Session): Promise<void> {
    await this.driver.write([bindSession(SAVE, session)])
  }

  /** Adds or replaces `files`, and inserts `session` if it is new. */
  async addFiles(session: Session, files: readonly SessionFile[]): Promise<void> {
    await this.driver.write(buildSessionWrites(session, files))
  }

  async find(id: string): Promise<Session | undefined> {
    return (await this.#readSessions([`SELECT ${COLUMNS} FROM sessions WHERE id = ?`, id]))[0]
  }

  /** Returns the sessions of `owner`, most recently used first. */
  list(owner: string, { watched, offset, limit }: SessionQuery): Promise<Session[]> {
    const sql = `SELECT ${COLUMNS} FROM sessions WHERE owner = ? AND watched = ? ORDER BY updated_at DESC, id LIMIT ? OFFSET ?`
    return this.#readSessions([sql, owner, Number(watched), limit, offset])
  }

  /** Returns sessions without runs that were last used before `cutoff`, or exceed `maxPerOwner`. */
  listPrunableIds(cutoff: number, maxPerOwner: number): Promise<string[]> {
    return this.readValues(LIST_PRUNABLE, cutoff, maxPerOwner, PRUNE_BATCH_SIZE)
  }

  /** Deletes the session and its runs. Returns false, and deletes nothing, if one of the runs has not ended. */
  async remove(id: string): Promise<boolean> {
    const { count } = await this.driver.write([
      [REMOVE, id, id],
      [buildTombstoneSql(IS_IN_SESSION), Date.now(), id],
      [`DELETE FROM runs WHERE ${IS_IN_SESSION}`, id],
    ])
    return count > 0
  }

  /** Returns the session's files, oldest first. */
  async listFiles(id: string): Promise<SessionFile[]> {
    const rows = await this.driver.read<SessionFile & { uploader: string | null }>([LIST_FILES, id])
    return rows.map(({ uploader, ...file }) => ({ ...file, copied: uploader === null }))
  }

  async removeFile(id: string, name: string): Promise<void> {
    await this.execute('DELETE FROM session_files WHERE session_id = ? AND name = ?', id, name)
  }

  /** Returns the total size of the files that `owner` uploaded, excluding copies of watched files. */
  async getUploadedBytes(owner: string): Promise<number> {
    return (await this.readValue<number>(`${SUM_BYTES} WHERE uploader = ?`, owner))!
  }

  /** Returns the total size of the copies of watched files that unfinished runs need. */
  async getPendingCopyBytes(): Promise<number> {
    return (await this.readValue<number>(SUM_PENDING_COPY_BYTES))!
  }

  /** Returns a page of the copies that no unfinished run needs, after skipping the newest `maxBytes`. */
  listExcessCopies(maxBytes: number): Promise<{ sessionId: string; name: string }[]> {
    return this.driver.read([LIST_EXCESS_COPIES, maxBytes, PRUNE_BATCH_SIZE])
  }

  async #readSessions(statement: Statement): Promise<Session[]> {
    const rows = await this.driver.read<Session & { context: string }>(statement)
    return rows.map((row) => ({ ...row, context: parseJson(row.context), watched: Boolean(row.watched) }))
  }
}
