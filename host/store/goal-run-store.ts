import { isGoalRun, type GoalRun } from '../../core/goals/goal.ts'
import {
  PRUNE_BATCH_SIZE,
  type GoalRunQuery,
  type JournalPage,
  type Session,
  type SessionFile,
} from '../../core/goals/store.ts'
import type { Retention } from '../../core/runs/run-store.ts'
import type { Run } from '../../core/runs/run.ts'
import type { Statement } from './driver.ts'
import { buildQueueCondition, parseJournal, RunTableStore } from './run-row.ts'
import { buildChildInserts, buildRunInsert } from './run-store.ts'
import { buildSessionWrites, buildTombstoneSql } from './session-store.ts'

const JOURNAL_PAGE_SIZE = 100

const LIST_BY_SESSION = `
  SELECT runs.* FROM owned_runs JOIN runs ON seq = run_seq
  WHERE session_id = ? AND run_seq < ? AND kind = coalesce(?, kind) AND status = coalesce(?, status)
  ORDER BY run_seq DESC LIMIT ?`
const buildJournalSql = (runSeqSql: string): string => `
  SELECT journal.id, runs.id AS run_id, entries FROM journal JOIN runs ON seq = run_seq
  WHERE run_seq IN (${runSeqSql}) AND journal.id > ? ORDER BY journal.id LIMIT ?`
const RUN_JOURNAL = buildJournalSql('SELECT seq FROM runs WHERE id = ?')
const SESSION_JOURNAL = buildJournalSql('SELECT run_seq FROM owned_runs WHERE session_id = ?')

/** The queries on goals and tasks that involve their sessions, and their retention. */
export class GoalRunStore extends RunTableStore {
  /** Inserts `run`, and `session` if new. Returns undefined, storing nothing, if `run.id` exists or has a tombstone. */
  async insert(
    run: Omit<GoalRun, 'seq'>,
    session: Session,
    files?: readonly SessionFile[],
  ): Promise<GoalRun | undefined> {
    const link: Statement = ['INSERT INTO owned_runs SELECT seq, ? FROM runs WHERE id = ?', session.id, run.id]
    const { rows } = await this.driver.write<{ seq: number }>([
      buildRunInsert(run, this.codec),
      ...buildChildInserts(run),
      link,
      ...buildSessionWrites(session, files),
    ])
    return rows[0] && { ...run, seq: rows[0].seq }
  }

  /** Returns the session's runs, newest first. */
  async list({ sessionId }: { sessionId: string }, query: GoalRunQuery): Promise<GoalRun[]> {
    const { kind = null, status = null, before = Number.MAX_SAFE_INTEGER, limit } = query
    return (await this.readRuns(LIST_BY_SESSION, sessionId, before, kind, status, limit)).filter(isGoalRun)
  }

  async readJournal(filter: { runId: string } | { sessionId: string }, cursor: number): Promise<JournalPage> {
    const [sql, key] = 'runId' in filter ? [RUN_JOURNAL, filter.runId] : [SESSION_JOURNAL, filter.sessionId]
    const rows = await this.driver.read<{ id: number; run_id: string; entries: string }>([
      sql,
      key,
      cursor,
      JOURNAL_PAGE_SIZE,
    ])
    return {
      entries: rows.flatMap(({ run_id, entries }) => parseJournal(entries).map((entry) => ({ run_id, ...entry }))),
      cursor: rows.at(-1)?.id ?? cursor,
      more: rows.length === JOURNAL_PAGE_SIZE,
    }
  }

  /** Returns a page of the ended runs of the queues in `queueNames` that exceed the retention limits. */
  async listPrunable(queueNames: readonly string[], { seconds, maxRuns }: Retention, now: number): Promise<Run[]> {
    const expired = { finished_at: seconds < 0 ? 0 : Math.floor(now - seconds * 1000), seq: Number.MAX_SAFE_INTEGER }
    const listForQueue = async (queueName: string): Promise<Run[]> => {
      const fromEnded = `FROM runs WHERE ${buildQueueCondition(queueName)} AND finished_at IS NOT NULL AND retry_at IS NULL`
      // Runs that end in one commit share a millisecond, so the cutoff includes `seq`.
      const findNewestExcess = `SELECT finished_at, seq ${fromEnded} ORDER BY finished_at DESC, seq DESC LIMIT 1 OFFSET ?`
      const excess = await this.readFirstRow<typeof expired>(findNewestExcess, maxRuns)
      const cutoff = excess && excess.finished_at > expired.finished_at ? excess : expired
      const listThroughCutoff = `SELECT * ${fromEnded} AND (finished_at, seq) <= (?, ?) ORDER BY finished_at, seq LIMIT ?`
      return this.readRuns(listThroughCutoff, cutoff.finished_at, cutoff.seq, PRUNE_BATCH_SIZE)
    }
    return (await Promise.all(queueNames.map(listForQueue))).flat()
  }

  async remove({ seq, finishedAt }: Run): Promise<void> {
    await this.driver.write([
      ['SELECT 1 FROM runs WHERE seq = ? AND finished_at = ?', seq, finishedAt],
      [buildTombstoneSql('seq = ?'), Date.now(), seq],
      ['DELETE FROM runs WHERE seq = ?', seq],
    ])
  }
}
