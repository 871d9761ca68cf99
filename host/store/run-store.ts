import { isBatchRun } from '../../core/batches/batch-run.ts'
import { INITIAL_ERROR_PREFIX, NO_TICKET_PREFIX } from '../../core/batches/fingerprint.ts'
import type { CompletionEffects } from '../../core/incidents/outbox.ts'
import { FINAL_ATTEMPT } from '../../core/runs/retry-schedule.ts'
import type { Checkpoint, Retention, StoredOutput } from '../../core/runs/run-store.ts'
import type { NewRun, Run, RunFormat, RunStatus } from '../../core/runs/run.ts'
import type { Driver, Statement } from './driver.ts'
import { buildEffectWrites } from './incident-writes.ts'
import { RunReads } from './run-reads.ts'
import { ANONYMOUS_OWNER, serializeDecision, serializeJournal, type RunCodec, type RunRow } from './run-row.ts'

const TOMBSTONE_RETENTION_MS = 30 * 86_400_000
const MAX_PRUNE_COUNT = 250

const INSERT = `
  INSERT INTO runs (id, kind, source, status, input, fingerprint, created_at, finished_at, attempt, outcome, owner)
  SELECT ?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ? WHERE NOT EXISTS (SELECT 1 FROM pruned_runs WHERE id = ?)
  ON CONFLICT (id) DO NOTHING RETURNING seq`
const INSERT_SLICE = 'INSERT INTO inline_rows SELECT seq, ?, ? FROM runs WHERE id = ?'
const CHECKPOINT = `
  UPDATE runs SET status = ?, finished_at = ?, retry_at = ?, decision = ?, outcome = ?, saves = saves + 1
  WHERE seq = ? AND finished_at IS NULL AND claims = ? AND saves = ?`
const SAVE_OUTPUT =
  'INSERT INTO outputs VALUES (?, ?, ?) ON CONFLICT (run_seq, agent) DO UPDATE SET json = excluded.json'
const CLAIM = 'UPDATE runs SET claims = claims + 1, woken = 0 WHERE id = ? AND finished_at IS NULL RETURNING *'
const COUNT_BY_STATUS = "SELECT status, count(*) AS count FROM runs WHERE kind = 'batch' GROUP BY status"
const REQUEUE = `
  UPDATE runs SET status = 'queued', finished_at = NULL, retry_at = NULL, outcome = NULL, attempt = ?
  WHERE seq = ? AND status = 'error' AND finished_at = ?`
const FROM_PRUNABLE = `
  FROM runs WHERE kind = 'batch' AND finished_at <= ? AND retry_at IS NULL
  AND seq + ? <= (SELECT max(seq) FROM runs) ORDER BY finished_at, seq LIMIT ?`
// A run from HTTP has a generated id, which no producer can resend, so it needs no tombstone.
const INSERT_TOMBSTONES = `
  INSERT INTO pruned_runs
  SELECT id, CASE
    WHEN status = 'error' AND fingerprint NOT LIKE '${INITIAL_ERROR_PREFIX}%'
      AND NOT EXISTS (SELECT 1 FROM outputs WHERE run_seq = pruned.seq AND agent = 'ticketing')
    THEN '${NO_TICKET_PREFIX}' || fingerprint ELSE fingerprint END, ?
  FROM (SELECT seq, id, status, fingerprint, source ${FROM_PRUNABLE}) AS pruned
  WHERE source <> 'http'`
const DELETE_EXPIRED_TOMBSTONES =
  'DELETE FROM pruned_runs WHERE id IN (SELECT id FROM pruned_runs WHERE pruned_at < ? LIMIT ?)'

export function buildRunInsert(run: NewRun, codec: RunCodec): Statement {
  const { id, kind, source, status, fingerprint, createdAt, finishedAt } = run
  const [input, outcome] = [codec.serializeInput(run), codec.serializeOutcome(run)]
  const owner = kind === 'batch' ? null : (run.input.owner ?? ANONYMOUS_OWNER)
  return [INSERT, id, kind, source, status, input, fingerprint, createdAt, finishedAt, outcome, owner, id]
}

function buildQueuedEntryInsert(id: string, at: number): Statement {
  const json = serializeJournal([{ at, state: 'queued' }])
  return ['INSERT INTO journal (run_seq, entries) SELECT seq, ? FROM runs WHERE id = ?', json, id]
}

/** Builds the inserts of a new run's first journal entry and its inline detections. */
export function buildChildInserts({ id, createdAt }: NewRun, rowSlices: readonly string[] = []): Statement[] {
  return [
    buildQueuedEntryInsert(id, createdAt),
    ...rowSlices.map((json, index): Statement => [INSERT_SLICE, index, json, id]),
  ]
}

/** The source of truth for every run. A write resolves only once it is on disk. */
export class RunStore extends RunReads {
  /** Kept in memory, because the cost of `count(*)` grows with the table. */
  readonly #counts: Record<RunStatus, number> = { queued: 0, running: 0, completed: 0, error: 0 }
  /** Whether other hosts write to the database. Triggers then keep the counts in `run_counts`. */
  #shared = false

  static async open(driver: Driver, codec: RunCodec, shared: boolean): Promise<RunStore> {
    const store = new RunStore(driver, codec)
    store.#shared = shared
    await (shared ? store.recount() : store.#readCounts(COUNT_BY_STATUS))
    return store
  }

  /** Runs of `kind` can be stored and read only after this call. */
  registerFormat(kind: string, format: RunFormat): void {
    this.codec.formats.set(kind, format)
  }

  /** In a cluster, reloads the counts from the database. */
  async recount(): Promise<void> {
    if (this.#shared) await this.#readCounts('SELECT status, count FROM run_counts')
  }

  /** Returns the number of retained batch runs by status. In a cluster it is as of the last `recount`. */
  getCounts(): Readonly<Record<RunStatus, number>> {
    return this.#counts
  }

  /** Returns undefined, and stores nothing, if `run.id` exists or has a tombstone. */
  async insert<New extends NewRun>(run: New, rowSlices?: readonly string[]): Promise<(New & Run) | undefined> {
    const [row] = (
      await this.driver.write<{ seq: number }>([buildRunInsert(run, this.codec), ...buildChildInserts(run, rowSlices)])
    ).rows
    if (row) this.#updateCounts(run, undefined, run.status)
    return row && { seq: row.seq, ...run }
  }

  /** Stores a run that ended outside Andon. Returns false if `run.id` exists or has a tombstone. */
  async import(run: NewRun, outputs: readonly StoredOutput[]): Promise<boolean> {
    const sql = 'INSERT INTO outputs SELECT seq, ?, ? FROM runs WHERE id = ?'
    const outputInserts = outputs.map((output): Statement => [sql, ...output, run.id])
    const { count } = await this.driver.write([buildRunInsert(run, this.codec), ...outputInserts])
    if (count > 0) this.#updateCounts(run, undefined, run.status)
    return count > 0
  }

  /** Replaces the ended run `previous` or, without it, a tombstone. Returns undefined if that row has changed. */
  async replace(previous: Run | undefined, run: NewRun, rowSlices?: readonly string[]): Promise<Run | undefined> {
    const removal: Statement = previous
      ? ['DELETE FROM runs WHERE seq = ? AND finished_at = ?', previous.seq, previous.finishedAt]
      : ['DELETE FROM pruned_runs WHERE id = ?', run.id]
    const { count } = await this.driver.write([
      removal,
      buildRunInsert(run, this.codec),
      ...buildChildInserts(run, rowSlices),
    ])
    if (count === 0) return undefined
    this.#updateCounts(run, previous?.status, run.status)
    return this.find(run.id)
  }

  /** Makes `listRunnable` return the run until it is next claimed. */
  async wake({ seq }: Run): Promise<void> {
    await this.execute('UPDATE runs SET woken = 1 WHERE seq = ?', seq)
  }

  /** Increments the fencing token of an unfinished run, so that the previous host's writes are rejected. */
  async claim(id: string): Promise<Run | undefined> {
    const [row] = (await this.driver.write<RunRow>([[CLAIM, id]])).rows
    return row && this.codec.parseRow(row)
  }

  /** Returns false, and stores nothing, if `run` has ended, or its fencing token or checkpoint count is outdated. */
  async checkpoint(run: Run, { journal, outputs, decision, ended, effects }: Checkpoint): Promise<boolean> {
    const { seq, fencingToken = 0, checkpointCount = 0 } = run
    const { status = 'running', finishedAt = null, retryAt = null } = ended ?? {}
    const outcome = ended ? this.codec.serializeOutcome(ended) : null
    const statements: [Statement, ...Statement[]] = [
      [
        CHECKPOINT,
        status,
        finishedAt,
        retryAt,
        serializeDecision(decision),
        outcome,
        seq,
        fencingToken,
        checkpointCount,
      ],
      ['INSERT INTO journal (run_seq, entries) VALUES (?, ?)', seq, serializeJournal(journal)],
    ]
    for (const [agent, json] of outputs) statements.push([SAVE_OUTPUT, seq, agent, json])
    // A completed run is never retried, so its inline detections are no longer needed.
    if (status === 'completed' && isBatchRun(run) && run.input.inline)
      statements.push(['DELETE FROM inline_rows WHERE run_seq = ?', seq])
    if (ended && effects) statements.push(...buildEffectWrites(ended, effects))
    const stored = (await this.driver.write(statements)).count > 0
    if (stored) this.#updateCounts(run, run.status, status)
    return stored
  }

  /** Queues a run in `error` again, and keeps its outputs. Returns undefined if its row has changed. */
  async requeue(run: Run, attempt: number, now: number): Promise<Run | undefined> {
    // Retries past FINAL_ATTEMPT have no limit, so the journal then keeps only the latest attempt.
    const truncation: Statement[] = attempt > FINAL_ATTEMPT ? [['DELETE FROM journal WHERE run_seq = ?', run.seq]] : []
    const guard: Statement = [REQUEUE, attempt, run.seq, run.finishedAt]
    const { count } = await this.driver.write([guard, ...truncation, buildQueuedEntryInsert(run.id, now)])
    if (count === 0) return undefined
    this.#updateCounts(run, 'error', 'queued')
    return { ...run, status: 'queued', finishedAt: null, retryAt: null, outcome: null, attempt }
  }

  /** Cancels the scheduled retry of `run`. */
  async cancelRetry(run: Run, effects?: CompletionEffects): Promise<void> {
    const guard: Statement = ['UPDATE runs SET retry_at = NULL WHERE seq = ? AND retry_at = ?', run.seq, run.retryAt]
    await this.driver.write([guard, ...(effects ? buildEffectWrites(run, effects) : [])])
  }

  /** Deletes some batch runs and tombstones that exceed retention, and returns their count. Repeat until it is 0. */
  async prune({ seconds, maxRuns }: Retention, now: number): Promise<number> {
    await this.recount()
    const excessCount = Math.min(this.#counts.completed + this.#counts.error - maxRuns, MAX_PRUNE_COUNT)
    // After the clock is moved back, new runs have the earliest `finished_at`, so the latest arrivals are exempt.
    const exemptCount = Math.ceil(maxRuns / 2)
    let prunedCount =
      excessCount > 0 ? await this.#pruneOldest(Number.MAX_SAFE_INTEGER, excessCount, now, exemptCount) : 0
    if (seconds >= 0) prunedCount += await this.#pruneOldest(Math.floor(now - seconds * 1000), MAX_PRUNE_COUNT, now)
    return prunedCount + (await this.execute(DELETE_EXPIRED_TOMBSTONES, now - TOMBSTONE_RETENTION_MS, MAX_PRUNE_COUNT))
  }

  async #pruneOldest(finishedBy: number, limit: number, now: number, exemptCount: number = 0): Promise<number> {
    const { rows } = await this.driver.write<{ status: RunStatus }>([
      [`SELECT status ${FROM_PRUNABLE}`, finishedBy, exemptCount, limit],
      [INSERT_TOMBSTONES, now, finishedBy, exemptCount, limit],
      [`DELETE FROM runs WHERE seq IN (SELECT seq ${FROM_PRUNABLE})`, finishedBy, exemptCount, limit],
    ])
    if (!this.#shared) for (const { status } of rows) this.#counts[status] -= 1
    return rows.length
  }

  async #readCounts(sql: string): Promise<void> {
    const rows = await this.driver.read<{ status: RunStatus; count: number }>([sql])
    for (const { status, count } of rows) this.#counts[status] = count
  }

  #updateCounts({ kind }: NewRun, from: RunStatus | undefined, to: RunStatus): void {
    if (kind !== 'batch' || this.#shared) return
    if (from) this.#counts[from] -= 1
    this.#counts[to] += 1
  }
}
