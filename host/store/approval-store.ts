import type { Approval } from '../../core/goals/store.ts'
import { isWatched } from '../../core/runs/queue.ts'
import type { JournalEntry, Run } from '../../core/runs/run.ts'
import { parseJson, stringifyJson, type JsonObject } from '../../core/util/json.ts'
import { LIMITS } from '../../core/util/limits.ts'
import { SqlStore, type Statement } from './driver.ts'
import { serializeJournal } from './run-row.ts'

const buildPendingSql = (column: string): string => `
  SELECT json AS value FROM approvals WHERE ${column} = ? AND decided_at IS NULL
  ORDER BY watched, run_seq, place LIMIT ?`
const LIST_PENDING_BY_OWNER = buildPendingSql('owner')
const LIST_PENDING_BY_RUN = buildPendingSql('run_seq')
const LIST_EXPIRED = `
  SELECT json AS value FROM approvals WHERE decided_at IS NULL AND expires_at <= ? ORDER BY expires_at LIMIT ?`
const INSERT = 'INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, NULL)'
const JOURNAL_REQUEST = `
  INSERT INTO journal (run_seq, entries) SELECT seq, ? FROM runs WHERE seq = ? AND claims = ? AND finished_at IS NULL`
const JOURNAL_DECISION = 'INSERT INTO journal (run_seq, entries) SELECT run_seq, ? FROM approvals WHERE id = ?'

/** The format of `approvals.json`. */
interface StoredApproval {
  id: string
  runId: string
  sessionId: string
  owner: string
  callId: string
  toolName: string
  arguments: JsonObject
  parameters: JsonObject
  background: boolean
  expiresAt: number
}

function serializeApproval(approval: Approval): string {
  const { id, runId, sessionId, owner, callId, toolName, arguments: args, parameters, background, expiresAt } = approval
  const call = { callId, toolName, arguments: args, parameters, background }
  return stringifyJson({ id, runId, sessionId, owner, ...call, expiresAt } satisfies StoredApproval)
}

function parseApproval(json: string): Approval {
  const stored = parseJson(json) as StoredApproval
  const { id, runId, sessionId, owner, callId, toolName, arguments: args, parameters, background, expiresAt } = stored
  return { id, runId, sessionId, owner, callId, toolName, arguments: args, parameters, background, expiresAt }
}

/** Each write commits together with its entries in the run's journal. */
export class ApprovalStore extends SqlStore {
  async request(run: Run, approvals: readonly Approval[], entries: readonly JournalEntry[]): Promise<void> {
    const { seq, fencingToken = 0 } = run
    const inserts = approvals.map((approval, index): Statement => {
      const { id, owner, expiresAt } = approval
      return [INSERT, id, seq, index, owner, serializeApproval(approval), expiresAt, Number(isWatched(run))]
    })
    await this.driver.write([[JOURNAL_REQUEST, serializeJournal(entries), seq, fencingToken], ...inserts])
  }

  /** Returns false if the approval was already decided. */
  async decide(id: string, entry: JournalEntry): Promise<boolean> {
    const { count } = await this.driver.write([
      ['UPDATE approvals SET decided_at = ? WHERE id = ? AND decided_at IS NULL', entry.at, id],
      [JOURNAL_DECISION, serializeJournal([entry]), id],
    ])
    return count > 0
  }

  /** Finds both pending and decided approvals. */
  async find(id: string): Promise<Approval | undefined> {
    return (await this.#readApprovals('SELECT json AS value FROM approvals WHERE id = ?', id))[0]
  }

  /** Returns pending approvals oldest first, with those of watcher runs last. */
  listPending(filter: { owner: string } | { runSeq: number }): Promise<Approval[]> {
    const [sql, key] = 'owner' in filter ? [LIST_PENDING_BY_OWNER, filter.owner] : [LIST_PENDING_BY_RUN, filter.runSeq]
    return this.#readApprovals(sql, key, LIMITS.page)
  }

  listExpired(now: number): Promise<Approval[]> {
    return this.#readApprovals(LIST_EXPIRED, now, LIMITS.page)
  }

  async #readApprovals(...statement: Statement): Promise<Approval[]> {
    return (await this.readValues<string>(...statement)).map(parseApproval)
  }
}
