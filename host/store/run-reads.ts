import { MAX_RETRY_HORIZON_MS } from '../../core/runs/retry-schedule.ts'
import type { HistoryWindow, RunClaim, RunQuery, RunWithOutput } from '../../core/runs/run-store.ts'
import { RUN_STATUSES, type EndedRun, type JournalEntry, type Outputs, type Run } from '../../core/runs/run.ts'
import { parseJson, type JsonObject } from '../../core/util/json.ts'
import { createPlaceholders, toPaddedChunks } from './driver.ts'
import { ANONYMOUS_OWNER, buildQueueCondition, parseJournal, RunTableStore, type RunRow } from './run-row.ts'

const MAX_SEQ = Number.MAX_SAFE_INTEGER

/**
 * Builds a query for the runs that have one of `statuses` and match one of `alternatives`, ordered by `seq`. With one
 * SELECT for candidate pair, the database merges index ranges and stops at the limit, without scanning other runs.
 */
function selectByStatus(statuses: readonly string[], columns: string, ...alternatives: string[]): string {
  const selects = statuses.flatMap((status) =>
    alternatives.map((condition) => `SELECT ${columns} FROM runs WHERE status = '${status}' AND ${condition}`),
  )
  return `${selects.join(' UNION ALL ')} ORDER BY seq`
}

const ENDED_STATUSES = ['completed', 'error']
const LIST_NEWEST_ENDED = `${selectByStatus(ENDED_STATUSES, 'seq', "kind = 'batch' AND seq < ?")} DESC LIMIT ?`
const LIST_HISTORY = `
  SELECT page.*, outputs.json
  FROM (${selectByStatus(ENDED_STATUSES, '*', "kind = 'batch' AND seq > ? AND seq <= ?")} LIMIT ?) AS page
  LEFT JOIN outputs ON outputs.run_seq = page.seq AND outputs.agent = ?
  ORDER BY page.seq`
const UNFINISHED_STATUSES = ['queued', 'running']
const IS_RUNNABLE = '(woken = 1 OR NOT EXISTS (SELECT 1 FROM approvals WHERE run_seq = seq AND decided_at IS NULL))'
const STATUS_CHUNK_SIZE = 64
const GET_STATUSES = `
  SELECT id, status, claims AS "fencingToken" FROM runs WHERE id IN (${createPlaceholders(STATUS_CHUNK_SIZE)})`

export class RunReads extends RunTableStore {
  async find(id: string): Promise<Run | undefined> {
    return (await this.readRuns('SELECT * FROM runs WHERE id = ?', id))[0]
  }

  /** Returns the fingerprint of a pruned run, until its tombstone expires. */
  findTombstone(id: string): Promise<string | undefined> {
    return this.readValue('SELECT fingerprint AS value FROM pruned_runs WHERE id = ?', id)
  }

  async getOutputs({ seq }: Run): Promise<Outputs> {
    const rows = await this.driver.read<{ agent: string; json: string }>([
      'SELECT agent, json FROM outputs WHERE run_seq = ?',
      seq,
    ])
    return new Map(rows.map(({ agent, json }) => [agent, parseJson(json) as JsonObject]))
  }

  async getOutputJson({ seq }: Run, agent: string): Promise<string | null> {
    const [json] = await this.readValues<string>(
      'SELECT json AS value FROM outputs WHERE run_seq = ? AND agent = ?',
      seq,
      agent,
    )
    return json ?? null
  }

  getRowSlices({ seq }: Run): Promise<string[]> {
    return this.readValues<string>('SELECT json AS value FROM inline_rows WHERE run_seq = ? ORDER BY slice', seq)
  }

  async getJournal({ seq }: Run): Promise<JournalEntry[]> {
    const rows = await this.readValues<string>(
      'SELECT entries AS value FROM journal WHERE run_seq = ? ORDER BY id',
      seq,
    )
    return rows.flatMap(parseJournal)
  }

  /** Returns the matching runs, newest first. */
  list({ kind, status, owners, before = MAX_SEQ, limit }: RunQuery): Promise<Run[]> {
    const statuses = RUN_STATUSES.filter((candidate) => status === undefined || candidate === status)
    const ranges = owners?.map((owner = ANONYMOUS_OWNER) => [owner, kind, before]) ?? [[kind, before]]
    const condition = `${owners ? 'owner = ? AND ' : ''}kind = ? AND seq < ?`
    const sql = `${selectByStatus(statuses, '*', ...ranges.map(() => condition))} DESC LIMIT ?`
    return this.readRuns(sql, ...statuses.flatMap(() => ranges.flat()), limit)
  }

  async getHistoryWindow({ before = MAX_SEQ, limit }: Pick<RunQuery, 'before' | 'limit'>): Promise<HistoryWindow> {
    const rows = await this.driver.read<{ seq: number }>([LIST_NEWEST_ENDED, before, before, limit + 1])
    return { after: rows[limit]?.seq ?? 0, through: rows[0]?.seq ?? 0, more: rows.length > limit }
  }

  /** Returns the first `limit` ended batch runs of the window, oldest first, each with the output of `agent`. */
  async listHistory(
    agent: string,
    { after, through }: Omit<HistoryWindow, 'more'>,
    limit: number,
  ): Promise<RunWithOutput[]> {
    type Row = RunRow & { json: string | null }
    const rows = await this.driver.read<Row>([LIST_HISTORY, after, through, after, through, limit, agent])
    return rows.map((row) => ({ run: this.codec.parseRow(row) as EndedRun, outputJson: row.json }))
  }

  /** Returns the ids of the queued and running runs, in order of arrival. */
  listUnfinished(queueName: string): Promise<string[]> {
    return this.readValues(selectByStatus(UNFINISHED_STATUSES, 'seq, id AS value', buildQueueCondition(queueName)))
  }

  /** Returns the unfinished runs that await no approval or were woken, in order of arrival. */
  listRunnable(queueName: string, afterSeq: number, limit: number): Promise<Pick<Run, 'seq' | 'id'>[]> {
    const condition = `${buildQueueCondition(queueName)} AND seq > ? AND ${IS_RUNNABLE}`
    const sql = `${selectByStatus(UNFINISHED_STATUSES, 'seq, id', condition)} LIMIT ?`
    return this.driver.read([sql, afterSeq, afterSeq, limit])
  }

  /** Returns the status and fencing token of each run in `ids`. Unknown ids are omitted. */
  async getRunStatuses(ids: readonly string[]): Promise<RunClaim[]> {
    const statuses: RunClaim[] = []
    for (const chunk of toPaddedChunks(ids, STATUS_CHUNK_SIZE)) {
      statuses.push(...(await this.driver.read<RunClaim>([GET_STATUSES, ...chunk])))
    }
    return statuses
  }

  async listDueRetries(now: number, limit: number): Promise<Run[]> {
    // A `retry_at` that far ahead was set before the clock was moved back, so it counts as due.
    const due = await Promise.all([
      this.readRuns(
        'SELECT * FROM runs WHERE retry_at > ? ORDER BY retry_at LIMIT ?',
        now + MAX_RETRY_HORIZON_MS,
        limit,
      ),
      this.readRuns('SELECT * FROM runs WHERE retry_at <= ? ORDER BY retry_at LIMIT ?', now, limit),
    ])
    return due.flat().slice(0, limit)
  }
}
