import type { Severity } from '../rules/severity.ts'

export const INCIDENT_STATUSES = ['open', 'acknowledged', 'closed'] as const
export type IncidentStatus = (typeof INCIDENT_STATUSES)[number]

/** `defect`: found by a run. `system`: a failure of the inspection itself, which can hide defects. */
export const INCIDENT_KINDS = ['defect', 'system'] as const
export type IncidentKind = (typeof INCIDENT_KINDS)[number]

/** The fields of an incident that outbox messages contain. Times are ISO 8601, in UTC. */
export interface IncidentSummary {
  id: string
  kind: IncidentKind
  device: string
  /** The defect class, or the failure type of a `system` incident. */
  label: string
  status: IncidentStatus
  /** The highest priority of any occurrence. */
  priority: Severity
  recommended_action: string
  /** How many runs found the class in violation. */
  occurrences: number
  first_seen: string
  last_seen: string
  /** Null in a `system` incident. */
  last_run_id: string | null
}

/** The evidence of one occurrence. It is a copy, so it outlives the run. */
export interface Evidence {
  /** Absent in a `system` incident. */
  run_id?: string
  seen_at: string
  priority: Severity
  ticket_id?: string
  avg_confidence?: number
  max_confidence?: number
  threshold?: number
  min_id?: number | bigint
  max_id?: number | bigint
  video_filename?: string
  /** The most confident detection of the class, without large fields. */
  detection?: Record<string, unknown>
  /** Set for a helpdesk ticket or a `system` incident. */
  description?: string
  reported_by?: string
}

/** One defect class on one device, from its first violation until somebody closes it. */
export interface Incident extends IncidentSummary {
  acknowledged_by: string | null
  acknowledged_at: string | null
  closed_by: string | null
  closed_at: string | null
  first_evidence: Evidence
  /** The evidence with the highest priority and, within that, the highest confidence. */
  worst_evidence: Evidence
}

/** One violation, which opens an incident or is added to the unclosed one with the same `device` and `label`. */
export interface Occurrence {
  device: string
  label: string
  action: string
  at: number
  evidence: Evidence
  /** The defect was counted before, so this adds evidence to an open incident but no occurrence. */
  repeat?: boolean
}

/** One occurrence of a `system` incident. At most one incident per `device` and `label` is not closed. */
export interface SystemOccurrence {
  /** The affected component, such as a device or a topic filter. */
  device: string
  /** The failure type in snake case, such as `message_rejected`. */
  label: string
  priority: Severity
  /** Becomes `recommended_action`. */
  action: string
  /** Becomes the evidence's `description`. */
  description: string
}

export interface IncidentQuery {
  kind?: IncidentKind
  statuses?: readonly IncidentStatus[]
  device?: string
  label?: string
  priority?: Severity
  minPriority?: Severity
  /** Bounds on when it was last seen, in epoch milliseconds. */
  since?: number
  until?: number
  /** The `next` cursor of the previous page. */
  before?: number
  limit: number
}
