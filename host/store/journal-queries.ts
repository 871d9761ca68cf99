import { isBatchRun, type BatchRun, type StoredBatchOutcome } from '../../core/batches/batch-run.ts'
import { getSeq, toPage, type Page } from '../../core/util/page.ts'
import {
  getSeverity,
  type EventRange,
  type JournalEvent,
  type RunEnd,
  type RunSearch,
} from '../../core/views/run-views.ts'
import { buildSelect, type Condition, type Statement } from './driver.ts'
import { RunTableStore } from './run-row.ts'

/** A search reads this many runs per query, so that it does not block writes. */
const SEARCH_CHUNK_SIZE = 4000
const MAX_SEARCH_CHUNKS = 50

// `|| ''` prevents use of the index on `kind`, which would visit every run.
const IS_BATCH = "kind || '' = 'batch'"
// Batch runs have no owner, so their input need not be read.
const SELECT_EVENTS = `
  SELECT journal.id, runs.id AS "runId", kind, entries, CASE WHEN kind <> 'batch' THEN input END AS input
  FROM journal JOIN runs ON runs.seq = journal.run_seq`
// Aggregates into one row, because passing a row from the SQLite thread costs more than parsing it.
const LIST_RUN_ENDS = `
  SELECT string_agg('[' || seq || ',' || created_at || ',' || finished_at || ',' || outcome || ']', ',') AS value
  FROM journal JOIN runs ON runs.seq = journal.run_seq
  WHERE journal.id > ? AND journal.id <= ? AND ${IS_BATCH} AND outcome IS NOT NULL
    AND journal.id = (SELECT max(last.id) FROM journal AS last WHERE last.run_seq = runs.seq)`

const FIND_FIRST_END_ID = `
  SELECT max(id) AS value FROM journal WHERE run_seq = (
    SELECT seq FROM runs WHERE kind = 'batch' AND finished_at >= ? AND retry_at IS NULL ORDER BY finished_at, seq LIMIT 1)`

/** Severity and device are in JSON text, so these conditions have false positives, which `matchesSearch` removes. */
function buildPrefilters({ severity, text }: RunSearch): (Condition | undefined)[] {
  const pattern = text && `%${text.toLowerCase().replaceAll(/[^a-z\d -]+/g, '%')}%`
  return [
    severity && ['coalesce(outcome, decision) LIKE ?', `%"severity":"${severity}"%`],
    pattern ? ['(lower(id) LIKE ? OR lower(input) LIKE ?)', pattern, `%"device":"${pattern}`] : undefined,
  ]
}

function matchesSearch(run: BatchRun, { severity, text = '' }: RunSearch): boolean {
  const containsText = [run.id, run.input.device].some((field) => field.toLowerCase().includes(text.toLowerCase()))
  return containsText && (severity === undefined || getSeverity(run) === severity)
}

/** The queries of the console and the event stream. */
export class JournalQueries extends RunTableStore {
  /** Returns the newest journal id, or 0. */
  async getLastId(): Promise<number> {
    return (await this.readValue<number>('SELECT max(id) AS value FROM journal')) ?? 0
  }

  /** Returns the smallest journal id above `after`. */
  findNextId(after: number): Promise<number | undefined> {
    return this.readValue<number>('SELECT min(id) AS value FROM journal WHERE id > ?', after)
  }

  /** Returns the last journal id of the first batch run that ended at or after `time` and awaits no retry. */
  findFirstEndId(time: number): Promise<number | undefined> {
    return this.readValue<number>(FIND_FIRST_END_ID, time)
  }

  /** Returns the events in `range`, oldest first. */
  listEvents(range: EventRange, limit: number): Promise<JournalEvent[]> {
    return this.#readEvents(range, 'ORDER BY journal.id LIMIT ?', limit)
  }

  listNewestEvents(range: EventRange, limit: number): Promise<JournalEvent[]> {
    return this.#readEvents(range, 'ORDER BY journal.id DESC LIMIT ?', limit)
  }

  /** Returns the batch runs whose last journal id is above `after` and at most `through`. */
  async listRunEnds(after: number, through: number): Promise<RunEnd[]> {
    const json = await this.readValue<string>(LIST_RUN_ENDS, after, through)
    const ends = JSON.parse(`[${json ?? ''}]`) as [number, number, number, StoredBatchOutcome][]
    return ends.map(([seq, createdAt, finishedAt, { errors, detected = [] }]) => {
      return { seq, createdAt, finishedAt, failed: errors.length > 0, detected }
    })
  }

  /** Returns batch runs, newest first. A page can be short, or empty, and still have a `next`. */
  async searchRuns(query: RunSearch): Promise<Page<BatchRun>> {
    const { limit, status } = query
    // With a status, the index `runs_by_status` skips the other runs.
    const hasStatus: Condition | undefined = status && ["kind = 'batch' AND status = ?", status]
    const runs: BatchRun[] = []
    let before = query.before ?? Number.MAX_SAFE_INTEGER
    for (let chunkIndex = 0; chunkIndex < MAX_SEARCH_CHUNKS; chunkIndex++) {
      const chunkEnd = ['ORDER BY seq DESC LIMIT 1 OFFSET ?', SEARCH_CHUNK_SIZE] as const
      const findMinSeq = buildSelect('SELECT seq AS value FROM runs', [hasStatus, ['seq < ?', before]], ...chunkEnd)
      const minSeq = (await this.readValue<number>(...findMinSeq)) ?? 0
      const isInChunk: Condition = ['seq < ? AND seq >= ?', before, minSeq]
      const conditions = [hasStatus ?? ([IS_BATCH] as const), isInChunk, ...buildPrefilters(query)]
      const candidates = await this.readRuns(
        ...buildSelect('SELECT * FROM runs', conditions, 'ORDER BY seq DESC LIMIT ?', limit + 1),
      )
      runs.push(...candidates.filter(isBatchRun).filter((run) => matchesSearch(run, query)))
      before = candidates[limit]?.seq ?? minSeq
      if (runs.length > limit || before === 0) return toPage(runs, limit, getSeq)
    }
    return { items: runs, next: before }
  }

  async #readEvents({ runId, after, through }: EventRange, ...tail: Statement): Promise<JournalEvent[]> {
    const conditions: Condition[] = [
      ['journal.id > ? AND journal.id <= ?', after, through],
      ['runs.id = ?', runId],
    ]
    type Row = JournalEvent & { input: string | null }
    const rows = await this.driver.read<Row>(buildSelect(SELECT_EVENTS, conditions, ...tail))
    for (const row of rows) if (row.input !== null) row.owner = (JSON.parse(row.input) as { owner?: string }).owner
    return rows
  }
}
