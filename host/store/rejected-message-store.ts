import type { SystemOccurrence } from '../../core/incidents/incidents.ts'
import type { Dispatch } from '../../core/incidents/outbox.ts'
import type { RejectedMessage, RejectedMessagePage } from '../../core/incidents/rejected-messages.ts'
import { SqlStore } from './driver.ts'
import { buildSystemIncidentWrites } from './incident-writes.ts'

/** Counted for each row in addition to its content, so that the byte budget also bounds the row count. */
const ROW_OVERHEAD_BYTES = 1024
/** Rows that an insert may evict beyond its own size, so that the table converges on a reduced budget. */
const EXTRA_EVICTION_ROW_COUNT = 32

const COLUMNS = 'id, topic, received_at AS "receivedAt", reason'
const INSERT = `
  INSERT INTO rejected_messages (id, size_bytes, received_at, topic, reason, payload) VALUES (?, ?, ?, ?, ?, ?)
  ON CONFLICT (id) DO NOTHING`
const ADD_USAGE = `
  INSERT INTO rejected_messages_usage VALUES (1, ?, 0)
  ON CONFLICT (id) DO UPDATE SET total_bytes = rejected_messages_usage.total_bytes + excluded.total_bytes`
// Reads only the oldest rows, so an insert costs the same however many rows are stored.
const SELECT_EVICTIONS = `
  UPDATE rejected_messages_usage SET (total_bytes, evicted_seq) = (
    SELECT total_bytes - coalesce(sum(size_bytes), 0), coalesce(max(seq), 0)
    FROM (
      SELECT seq, size_bytes, sum(size_bytes) OVER (ORDER BY seq) - size_bytes AS preceding_bytes
      FROM (SELECT seq, size_bytes FROM rejected_messages ORDER BY seq LIMIT ?) AS oldest
    ) AS candidates
    WHERE total_bytes - preceding_bytes > ?)
  WHERE total_bytes > ?`
const EVICT = 'DELETE FROM rejected_messages WHERE seq <= (SELECT evicted_seq FROM rejected_messages_usage)'
const SUBTRACT_USAGE = `
  UPDATE rejected_messages_usage
  SET total_bytes = total_bytes - coalesce((SELECT size_bytes FROM rejected_messages WHERE id = ?), 0)`
const LIST_SIZES = 'SELECT seq, size_bytes FROM rejected_messages WHERE seq < ? ORDER BY seq DESC LIMIT ?'
// SQLite's substr() returns NULL for an empty BLOB.
const LIST = `
  SELECT ${COLUMNS}, coalesce(substr(payload, 1, ?), payload) AS payload
  FROM rejected_messages WHERE seq BETWEEN ? AND ? ORDER BY seq DESC`

export class RejectedMessageStore extends SqlStore {
  /**
   * Stores the message and its incident in one transaction, and evicts the oldest messages beyond `budgetBytes`.
   * Does nothing if `id` is already stored.
   */
  async add(
    { id, topic, receivedAt, reason, payload }: RejectedMessage,
    budgetBytes: number,
    occurrence: SystemOccurrence,
    dispatch: Dispatch,
  ): Promise<void> {
    const sizeBytes = ROW_OVERHEAD_BYTES + Buffer.byteLength(topic) + (payload?.length ?? 0)
    const candidateCount = Math.ceil(sizeBytes / ROW_OVERHEAD_BYTES) + EXTRA_EVICTION_ROW_COUNT
    // A row never evicts itself, even if its overhead takes it past the budget.
    const limitBytes = Math.max(budgetBytes, sizeBytes)
    await this.driver.write([
      [INSERT, id, sizeBytes, receivedAt, topic, reason, payload],
      [ADD_USAGE, sizeBytes],
      [SELECT_EVICTIONS, candidateCount, limitBytes, limitBytes],
      [EVICT],
      ...buildSystemIncidentWrites(occurrence, dispatch),
    ])
  }

  find(id: string): Promise<RejectedMessage | undefined> {
    const sql = `SELECT ${COLUMNS}, payload FROM rejected_messages WHERE id = ?`
    return this.readFirstRow(sql, id)
  }

  /** Lists the newest first. A page holds at most `maxBytes` of payloads, so a larger payload is truncated. */
  async list(query: { before?: number; limit: number; maxBytes: number }): Promise<RejectedMessagePage> {
    const { before = Number.MAX_SAFE_INTEGER, limit, maxBytes } = query
    const rows = await this.driver.read<{ seq: number; size_bytes: number }>([LIST_SIZES, before, limit + 1])
    if (rows.length === 0) return { messages: [] }
    let pageBytes = 0
    const page = rows.slice(0, limit).filter((row, index) => (pageBytes += row.size_bytes) <= maxBytes || index === 0)
    const oldestSeq = page.at(-1)!.seq
    const messages = await this.driver.read<RejectedMessage>([LIST, maxBytes, oldestSeq, page[0]!.seq])
    return { messages, next: rows.length > page.length ? oldestSeq : undefined }
  }

  async updateReason(id: string, reason: string): Promise<void> {
    await this.execute('UPDATE rejected_messages SET reason = ? WHERE id = ?', reason, id)
  }

  async remove(id: string): Promise<void> {
    await this.driver.write([
      [SUBTRACT_USAGE, id],
      ['DELETE FROM rejected_messages WHERE id = ?', id],
    ])
  }
}
