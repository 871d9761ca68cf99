import type {
  Evidence,
  Incident,
  IncidentKind,
  IncidentStatus,
  IncidentSummary,
} from '../../core/incidents/incidents.ts'
import { SEVERITIES, type Severity } from '../../core/rules/severity.ts'
import { parseJson, stringifyJson } from '../../core/util/json.ts'

export const SUMMARY_COLUMNS =
  'id, kind, device, label, status, priority, recommended_action, occurrences, first_seen, last_seen, last_run_id'

export interface SummaryRow {
  id: string
  kind: IncidentKind
  device: string
  label: string
  status: IncidentStatus
  priority: number
  recommended_action: string
  occurrences: number
  first_seen: number
  last_seen: number
  last_run_id: string
}

export interface IncidentRow extends SummaryRow {
  seq: number
  acknowledged_by: string | null
  acknowledged_at: number | null
  closed_by: string | null
  closed_at: number | null
  first_evidence: string
  worst_evidence: string | null
}

export function getPriorityRank(priority: Severity): number {
  return SEVERITIES.indexOf(priority)
}

/** Evidence is stored as its public JSON, with `run_id` as the first key. */
export const serializeEvidence = ({ run_id, ...fields }: Evidence): string => stringifyJson({ run_id, ...fields })
const parseEvidence = (json: string): Evidence => parseJson(json) as Evidence

const toIsoTime = (time: number): string => new Date(time).toISOString()

export function toIncidentSummary(row: SummaryRow): IncidentSummary {
  return {
    id: row.id,
    kind: row.kind,
    device: row.device,
    label: row.label,
    status: row.status,
    priority: SEVERITIES[row.priority]!,
    recommended_action: row.recommended_action,
    occurrences: row.occurrences,
    first_seen: toIsoTime(row.first_seen),
    last_seen: toIsoTime(row.last_seen),
    last_run_id: row.kind === 'system' ? null : row.last_run_id,
  }
}

export function toIncident(row: IncidentRow): Incident {
  return {
    ...toIncidentSummary(row),
    acknowledged_by: row.acknowledged_by,
    acknowledged_at: row.acknowledged_at === null ? null : toIsoTime(row.acknowledged_at),
    closed_by: row.closed_by,
    closed_at: row.closed_at === null ? null : toIsoTime(row.closed_at),
    first_evidence: parseEvidence(row.first_evidence),
    worst_evidence: parseEvidence(row.worst_evidence ?? row.first_evidence),
  }
}
