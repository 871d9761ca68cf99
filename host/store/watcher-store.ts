import type { FileState, LedgerEntry, Watcher } from '../../core/goals/watchers.ts'
import { SqlStore, type Statement } from './driver.ts'

const UNREPORTED_PAGE_SIZE = 200

const INSERT = `
  INSERT INTO watched_files (id, watcher_id, name, state, error, found_at)
  SELECT ?, id, ?, ?, ?, ? FROM watchers WHERE id = ?`
const INSERT_IGNORED = `${INSERT} ON CONFLICT (id) DO NOTHING`
const UPSERT_ENTRY = `${INSERT} AND json = ? ON CONFLICT (id) DO UPDATE SET missing_since = NULL RETURNING state`
const UPDATE_STATE = 'UPDATE watched_files SET state = ?, error = ? WHERE id = ? AND state = ?'
const LIST_ENTRIES = 'SELECT id, state, missing_since FROM watched_files WHERE watcher_id = ?'
const SET_MISSING = 'UPDATE watched_files SET missing_since = ? WHERE id = ?'
const LIST_UNREPORTED = `
  SELECT file.id, name, state, error FROM watched_files file LEFT JOIN runs ON runs.id = file.id
  WHERE watcher_id = ? AND state IN ('found', 'started')
    AND ((finished_at IS NOT NULL AND retry_at IS NULL) OR (runs.id IS NULL AND state = 'started'))
  LIMIT ?`
const COUNT_BY_STATE = 'SELECT state, count(*) AS files FROM watched_files WHERE watcher_id = ? GROUP BY state'
const LIST_RECENT = `
  SELECT id, name, state, error FROM watched_files WHERE watcher_id = ? AND state <> 'ignored'
  ORDER BY found_at DESC LIMIT ?`

/** A watcher is stored as its public JSON. Guards compare that text, so reading and writing must keep its key order. */
export class WatcherStore extends SqlStore {
  /** Returns all watchers, oldest first. */
  async list(): Promise<Watcher[]> {
    const rows = await this.driver.read<{ json: string }>(['SELECT json FROM watchers ORDER BY created_at, id'])
    return rows.map(({ json }) => JSON.parse(json) as Watcher)
  }

  /** Inserts `watcher`, or replaces `previous`. Returns false if `previous` is no longer the stored value. */
  async save(
    watcher: Watcher,
    previous: Watcher | undefined,
    ignored: readonly Pick<LedgerEntry, 'id' | 'name'>[],
  ): Promise<boolean> {
    const [json, now] = [JSON.stringify(watcher), Date.now()]
    const guard: Statement = previous
      ? ['UPDATE watchers SET json = ? WHERE id = ? AND json = ?', json, previous.id, JSON.stringify(previous)]
      : ['INSERT INTO watchers VALUES (?, ?, ?)', watcher.id, json, now]
    const entries = ignored.map(({ id, name }): Statement => [
      INSERT_IGNORED,
      id,
      name,
      'ignored',
      null,
      now,
      watcher.id,
    ])
    return (await this.driver.write([guard, ...entries])).count > 0
  }

  async remove(id: string): Promise<boolean> {
    return (await this.execute('DELETE FROM watchers WHERE id = ?', id)) > 0
  }

  /** Inserts the entry if absent and returns its stored state, or undefined if `watcher` was changed or deleted. */
  async addEntry(watcher: Watcher, { id, name, state, error }: LedgerEntry): Promise<FileState | undefined> {
    const statement: Statement = [UPSERT_ENTRY, id, name, state, error, Date.now(), watcher.id, JSON.stringify(watcher)]
    return (await this.driver.write<{ state: FileState }>([statement])).rows[0]?.state
  }

  /** Does nothing unless the entry is still in the state `from`. */
  async updateEntryState(id: string, from: FileState, to: FileState, error: string | null = null): Promise<void> {
    await this.execute(UPDATE_STATE, to, error, id, from)
  }

  /** Returns the ids that need no run, and deletes entries that were not in `presentIds` for `retentionMs`. */
  async reconcileLedger(watcherId: string, presentIds: ReadonlySet<string>, retentionMs: number): Promise<Set<string>> {
    type Row = { id: string; state: FileState; missing_since: number | null }
    const rows = await this.driver.read<Row>([LIST_ENTRIES, watcherId])
    const now = Date.now()
    const changes = rows.flatMap(({ id, state, missing_since: missingSince }): Statement[] => {
      if (presentIds.has(id)) return missingSince === null ? [] : [[SET_MISSING, null, id]]
      if (missingSince === null) return [[SET_MISSING, now, id]]
      return missingSince < now - retentionMs && state !== 'started'
        ? [['DELETE FROM watched_files WHERE id = ?', id]]
        : []
    })
    if (changes.length > 0) await this.driver.write([['SELECT 1 FROM watchers WHERE id = ?', watcherId], ...changes])
    return new Set(rows.filter(({ state }) => state !== 'found').map(({ id }) => id))
  }

  /** Returns a page of the entries without a report whose run was deleted, or has ended and awaits no retry. */
  listUnreportedEntries(watcherId: string): Promise<LedgerEntry[]> {
    return this.driver.read([LIST_UNREPORTED, watcherId, UNREPORTED_PAGE_SIZE])
  }

  async countEntriesByState(watcherId: string): Promise<Partial<Record<FileState, number>>> {
    const rows = await this.driver.read<{ state: FileState; files: number }>([COUNT_BY_STATE, watcherId])
    return Object.fromEntries(rows.map(({ state, files }) => [state, files]))
  }

  /** Returns the newest entries that are not `ignored`. */
  listRecentEntries(watcherId: string, limit: number): Promise<LedgerEntry[]> {
    return this.driver.read([LIST_RECENT, watcherId, limit])
  }
}
