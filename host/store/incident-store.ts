import { randomUUID } from 'node:crypto'
import type { Incident, IncidentQuery, IncidentStatus, SystemOccurrence } from '../../core/incidents/incidents.ts'
import type { CompletionEffects, Dispatch } from '../../core/incidents/outbox.ts'
import { getSeq, toPage } from '../../core/util/page.ts'
import { buildSelect, createPlaceholders, SqlStore, type Condition } from './driver.ts'
import { getPriorityRank, toIncident, type IncidentRow } from './incident-row.ts'
import {
  buildChangeMessageInserts,
  buildEffectWrites,
  buildSystemIncidentWrites,
  type RunReference,
} from './incident-writes.ts'

const buildAdvanceSql = (status: IncidentStatus, condition: string): string => `
  UPDATE incidents SET status = '${status}', ${status}_by = ?, ${status}_at = ?, change_token = ?,
    change_type = 'incident.${status}'
  WHERE id = ? AND ${condition}`
const ADVANCE = {
  acknowledged: buildAdvanceSql('acknowledged', "status = 'open'"),
  closed: buildAdvanceSql('closed', "status <> 'closed'"),
}
const COUNT_BY_STATUS =
  "SELECT status, count(*) AS count FROM incidents WHERE status IN ('open', 'acknowledged') GROUP BY status"

export class IncidentStore extends SqlStore {
  async find(id: string): Promise<Incident | undefined> {
    const row = await this.readFirstRow<IncidentRow>('SELECT * FROM incidents WHERE id = ?', id)
    return row && toIncident(row)
  }

  /** Returns the matching incidents, most recently opened first. */
  async list(query: IncidentQuery): Promise<{ incidents: Incident[]; next?: number }> {
    const { priority, minPriority, limit } = query
    const statuses = [...new Set(query.statuses)]
    const conditions: (Condition | undefined)[] = [
      ['seq < ?', query.before ?? Number.MAX_SAFE_INTEGER],
      statuses.length > 0 ? [`status IN (${createPlaceholders(statuses.length)})`, ...statuses] : undefined,
      ['kind = ?', query.kind],
      ['device = ?', query.device],
      ['label = ?', query.label],
      ['priority = ?', priority && getPriorityRank(priority)],
      ['priority >= ?', minPriority && getPriorityRank(minPriority)],
      ['last_seen >= ?', query.since],
      ['last_seen < ?', query.until],
    ]
    const statement = buildSelect('SELECT * FROM incidents', conditions, 'ORDER BY seq DESC LIMIT ?', limit + 1)
    const { items, next } = toPage(await this.driver.read<IncidentRow>(statement), limit, getSeq)
    return { incidents: items.map(toIncident), next }
  }

  /** Stores the occurrences of an unfinished run, and queues their messages. `effects` has at least one occurrence. */
  async report(run: RunReference, effects: CompletionEffects): Promise<void> {
    const [guard, ...rest] = buildEffectWrites(run, effects)
    await this.driver.write([guard!, ...rest])
  }

  /** Opens a `system` incident or adds an occurrence to it, and queues its messages in the same transaction. */
  async reportSystem(occurrence: SystemOccurrence, dispatch: Dispatch): Promise<void> {
    await this.driver.write(buildSystemIncidentWrites(occurrence, dispatch))
  }

  /** Sets `status` and queues its messages, unless the incident already has that status or a later one. */
  async advanceStatus(id: string, status: 'acknowledged' | 'closed', by: string, dispatch: Dispatch): Promise<void> {
    const token = randomUUID()
    await this.driver.write([
      [ADVANCE[status], by, dispatch.at, token, id],
      ...buildChangeMessageInserts(token, [`incident.${status}`], dispatch, by),
    ])
  }

  /** Counts the open and the acknowledged incidents. */
  countByStatus(): Promise<{ status: IncidentStatus; count: number }[]> {
    return this.driver.read([COUNT_BY_STATUS])
  }
}
