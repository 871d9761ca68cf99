import type { OutboxMessage, OutboxQueue } from '../../core/incidents/outbox.ts'
import { parseJson, stringifyJson } from '../../core/util/json.ts'
import { createPlaceholders, SqlStore, toPaddedChunks } from './driver.ts'
import { SUMMARY_COLUMNS, toIncidentSummary, type SummaryRow } from './incident-row.ts'

const LIST_DUE = `
  SELECT seq, message_id AS id, type, created_at AS "createdAt", attempts, json
  FROM outbox WHERE target = ? AND due_at <= ? ORDER BY seq LIMIT ?`
const GET_INCIDENT_COPY = `SELECT ${SUMMARY_COLUMNS} FROM outbox WHERE seq = ?`
const DELETE_CHUNK_SIZE = 25
const DELETE = `DELETE FROM outbox WHERE seq IN (${createPlaceholders(DELETE_CHUNK_SIZE)})`
const RECORD_FAILURE = 'UPDATE outbox SET attempts = attempts + 1, last_error = ?, due_at = ? WHERE seq = ?'
const TRIM = `
  DELETE FROM outbox
  WHERE target = ? AND type NOT LIKE 'incident.%'
    AND seq <= (SELECT seq FROM outbox WHERE target = ? ORDER BY seq DESC LIMIT 1 OFFSET ?)`
const LIST_QUEUES = `
  SELECT outbox.target, pending, created_at AS "createdAt", attempts, due_at AS "dueAt", last_error AS "lastError"
  FROM (SELECT count(*) AS pending, min(seq) AS oldest FROM outbox GROUP BY target) AS queues
  JOIN outbox ON seq = oldest`

const isRunMessage = ({ type }: OutboxMessage): boolean => !type.startsWith('incident.')

/** There is no `add`: a message is inserted in the transaction of the change that it reports. */
export class OutboxStore extends SqlStore {
  /** Returns the messages of `target` that are due at `now`, oldest first. */
  async listDueMessages(target: string, now: number, limit: number): Promise<OutboxMessage[]> {
    const messages = await this.driver.read<OutboxMessage>([LIST_DUE, target, now, limit])
    if (messages.every(isRunMessage)) return messages
    return (await Promise.all(messages.map((message) => this.#addIncidentFields(message)))).flat()
  }

  async deleteMessages(messages: readonly OutboxMessage[]): Promise<void> {
    const seqs = messages.map(({ seq }) => seq)
    // Separate writes, because a guard whose rows were trimmed would skip the remaining statements.
    await Promise.all(toPaddedChunks(seqs, DELETE_CHUNK_SIZE).map((chunk) => this.execute(DELETE, ...chunk)))
  }

  async recordFailure({ seq }: OutboxMessage, error: string, dueAt: number): Promise<void> {
    await this.execute(RECORD_FAILURE, error, dueAt, seq)
  }

  /** Makes every message of `target` due now. */
  async resetDueTimes(target: string): Promise<void> {
    await this.execute('UPDATE outbox SET due_at = 0 WHERE target = ? AND due_at > 0', target)
  }

  /** Deletes the run messages that are not among the newest `maxCount` messages, and returns their count. */
  trim(target: string, maxCount: number): Promise<number> {
    return this.execute(TRIM, target, target, maxCount)
  }

  /** Deletes all messages of `target`, including those of incidents, and returns their count. */
  discard(target: string): Promise<number> {
    return this.execute('DELETE FROM outbox WHERE target = ?', target)
  }

  listQueues(): Promise<OutboxQueue[]> {
    return this.driver.read([LIST_QUEUES])
  }

  /** Adds the row's copy of its incident to `message.json`. Returns no message if the row was deleted meanwhile. */
  async #addIncidentFields(message: OutboxMessage): Promise<OutboxMessage[]> {
    if (isRunMessage(message)) return [message]
    const rows = await this.driver.read<SummaryRow>([GET_INCIDENT_COPY, message.seq])
    return rows.map((row) => ({
      ...message,
      json: stringifyJson({ ...toIncidentSummary(row), ...(parseJson(message.json) as object) }),
    }))
  }
}
