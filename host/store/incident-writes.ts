// The SQL decides whether an incident is new, so these writes need no prior read and are safe for concurrent runs.
import { randomUUID } from 'node:crypto'
import { computeEvidenceRank } from '../../core/batches/completion-effects.ts'
import type { Occurrence, SystemOccurrence } from '../../core/incidents/incidents.ts'
import type { CompletionEffects, Dispatch, EventType, RunReport } from '../../core/incidents/outbox.ts'
import { isSeverityAtLeast, parseSeverity } from '../../core/rules/severity.ts'
import type { Run } from '../../core/runs/run.ts'
import { stringifyJson } from '../../core/util/json.ts'
import { computeShortHash } from '../../core/util/text.ts'
import type { Statement } from './driver.ts'
import { getPriorityRank, serializeEvidence, SUMMARY_COLUMNS } from './incident-row.ts'

export type RunReference = Pick<Run, 'seq' | 'id' | 'status'>

const assignIf = (condition: string, column: string, value: string = `excluded.${column}`): string =>
  `${column} = CASE WHEN ${condition} THEN ${value} ELSE incidents.${column} END`
const PRIORITY_RISES = 'excluded.priority > incidents.priority'
const IS_EARLIEST = 'excluded.first_seen < incidents.first_seen'
const IS_LATEST = 'excluded.last_seen >= incidents.last_seen'
const IS_WORST = 'excluded.gravity > incidents.gravity'

const UPSERT_INCIDENT = `
  INSERT INTO incidents (${SUMMARY_COLUMNS}, change_token, change_type, gravity, first_evidence, subject)
  SELECT ?, ?, ?, ?, 'open', ?, ?, 1, ?, ?, ?, ?, 'incident.opened', ?, ?, ?
  WHERE NOT EXISTS (SELECT 1 FROM counted_violations WHERE run_seq = ? AND subject = ?)
  ON CONFLICT (subject) WHERE status <> 'closed' DO UPDATE SET
    occurrences = incidents.occurrences + ?,
    ${assignIf(IS_EARLIEST, 'first_seen')},
    ${assignIf(IS_EARLIEST, 'first_evidence')},
    ${assignIf(IS_LATEST, 'last_seen')},
    ${assignIf(IS_LATEST, 'last_run_id')},
    ${assignIf('excluded.priority >= incidents.priority', 'recommended_action')},
    ${assignIf(PRIORITY_RISES, 'priority')},
    ${assignIf(PRIORITY_RISES, 'change_token')},
    ${assignIf(PRIORITY_RISES, 'change_type', "'incident.escalated'")},
    ${assignIf(IS_WORST, 'gravity')},
    worst_evidence = CASE WHEN ${IS_WORST} THEN excluded.first_evidence
      WHEN ${IS_EARLIEST} THEN coalesce(incidents.worst_evidence, incidents.first_evidence)
      ELSE incidents.worst_evidence END`
// `serializeEvidence` writes `run_id` first, so a prefix of the text identifies the run.
const replaceRunEvidence = (column: string): string =>
  `${column} = CASE WHEN substr(${column}, 1, length(CAST(? AS TEXT))) = ? THEN ? ELSE ${column} END`
const UPDATE_EVIDENCE = `
  UPDATE incidents SET ${replaceRunEvidence('first_evidence')}, ${replaceRunEvidence('worst_evidence')}
  WHERE subject = ? AND last_seen >= ?
    AND EXISTS (SELECT 1 FROM counted_violations WHERE run_seq = ? AND subject = ?)`
const INSERT_COUNTED_VIOLATION = 'INSERT INTO counted_violations VALUES (?, ?) ON CONFLICT DO NOTHING'
const INSERT_CHANGE_MESSAGES = `
  INSERT INTO outbox (target, message_id, type, created_at, json, ${SUMMARY_COLUMNS})
  SELECT ?, 'msg_' || change_token || '_' || seq, change_type, ?, ?, ${SUMMARY_COLUMNS}
  FROM incidents WHERE change_token = ? AND priority >= ? AND change_type IN (?, ?) ORDER BY seq`
const INSERT_RUN_MESSAGE = 'INSERT INTO outbox (target, message_id, type, created_at, json) VALUES (?, ?, ?, ?, ?)'

/** Builds the inserts of a message for each incident with this change `token` and one of at most two `types`. */
export function buildChangeMessageInserts(
  token: string,
  types: readonly EventType[],
  { subscribers, at }: Dispatch,
  by?: string,
): Statement[] {
  const json = by === undefined ? '{}' : stringifyJson({ by })
  return subscribers.flatMap(({ target, events, minPriority }): Statement[] => {
    const [firstType, secondType = firstType] = types.filter((type) => events.includes(type))
    return firstType
      ? [[INSERT_CHANGE_MESSAGES, target, at, json, token, getPriorityRank(minPriority), firstType, secondType!]]
      : []
  })
}

const computeSubjectHash = ({ device, label }: Occurrence): string =>
  computeShortHash(`${device.length} ${device}${label}`, 32)

/** Without `run`, the occurrence belongs to a `system` incident, which never merges with a defect of the same label. */
function buildIncidentUpsert(occurrence: Occurrence, token: string, run?: RunReference): Statement {
  const { device, label, action, at, evidence } = occurrence
  const subject = run ? computeSubjectHash(occurrence) : `system ${computeSubjectHash(occurrence)}`
  const id = `INC-${randomUUID().slice(-12).toUpperCase()}`
  const kind = run ? 'defect' : 'system'
  const summary = [id, kind, device, label, getPriorityRank(evidence.priority), action, at, at, run?.id ?? '']
  return [
    UPSERT_INCIDENT,
    ...summary,
    token,
    computeEvidenceRank(evidence),
    serializeEvidence(evidence),
    subject,
    run?.seq ?? null,
    subject,
    occurrence.repeat ? 0 : 1,
  ]
}

/** Replaces the evidence from an earlier attempt of `run`, which may lack the detection or the ticket. */
function buildEvidenceUpdate(occurrence: Occurrence, run: RunReference): Statement {
  const prefix = `{"run_id":${JSON.stringify(run.id)},`
  const replacement = [prefix, prefix, serializeEvidence(occurrence.evidence)]
  const subject = computeSubjectHash(occurrence)
  return [UPDATE_EVIDENCE, ...replacement, ...replacement, subject, occurrence.at, run.seq, subject]
}

/** Builds the statements that open a `system` incident, or add an occurrence to it, and queue its messages. */
export function buildSystemIncidentWrites(
  occurrence: SystemOccurrence,
  dispatch: Dispatch,
): [Statement, ...Statement[]] {
  const { device, label, priority, action, description } = occurrence
  const evidence = { seen_at: new Date(dispatch.at).toISOString(), priority, description }
  const token = randomUUID()
  return [
    buildIncidentUpsert({ device, label, action, at: dispatch.at, evidence }, token),
    ...buildChangeMessageInserts(token, ['incident.opened', 'incident.escalated'], dispatch),
  ]
}

function buildRunMessageInserts(report: RunReport, token: string, { subscribers, at }: Dispatch): Statement[] {
  const type = report.status === 'error' ? 'run.failed' : 'run.completed'
  const { priority } = report.ticket
  // A failed run may have missed a defect of any priority, so it passes every `minPriority`.
  const effectivePriority =
    type === 'run.failed' ? 'CRITICAL' : parseSeverity(typeof priority === 'string' ? priority : '')
  const recipients = subscribers.filter(
    ({ events, minPriority }) => events.includes(type) && isSeverityAtLeast(effectivePriority ?? 'LOW', minPriority),
  )
  const json = recipients.length > 0 ? stringifyJson(report) : ''
  return recipients.map(({ target }) => [INSERT_RUN_MESSAGE, target, `msg_${token}`, type, at, json])
}

/** Builds the writes of `effects`. Commit them with the write that ends `run`, whose guard applies them only once. */
export function buildEffectWrites(run: RunReference, effects: CompletionEffects): Statement[] {
  const { occurrences, report } = effects
  const token = randomUUID()
  const statements = occurrences.map((occurrence) => buildIncidentUpsert(occurrence, token, run))
  if (occurrences.length > 0) {
    statements.push(...buildChangeMessageInserts(token, ['incident.opened', 'incident.escalated'], effects))
  }
  if (effects.isRetry) statements.push(...occurrences.map((occurrence) => buildEvidenceUpdate(occurrence, run)))
  if (run.status === 'error') {
    for (const occurrence of occurrences)
      statements.push([INSERT_COUNTED_VIOLATION, run.seq, computeSubjectHash(occurrence)])
  }
  if (report) statements.push(...buildRunMessageInserts(report, token, effects))
  return statements
}
