import type { Severity } from '../rules/severity.ts'
import type { Verdict } from '../rules/violations.ts'
import type { JsonObject } from '../util/json.ts'
import type { IncidentSummary, Occurrence } from './incidents.ts'

export const RUN_EVENTS = ['run.completed', 'run.failed'] as const
export const INCIDENT_EVENTS = [
  'incident.opened',
  'incident.escalated',
  'incident.acknowledged',
  'incident.closed',
] as const
export type EventType = (typeof RUN_EVENTS)[number] | (typeof INCIDENT_EVENTS)[number]

/** A receiver and its event filter. */
export interface Subscriber {
  /** Names its queue in the outbox. Never a secret. */
  target: string
  events: readonly EventType[]
  minPriority: Severity
}

/** The subscribers to notify of a change, and its time in epoch milliseconds. */
export interface Dispatch {
  subscribers: readonly Subscriber[]
  at: number
}

/** The compact result of a batch run. */
export interface RunReport {
  run_id: string
  status: 'completed' | 'error'
  verdict: Verdict
  device: string
  severity: Severity | null
  ticket: JsonObject
  error: string | null
}

/** `by` is who acknowledged or closed an incident. */
export type EventData = RunReport | (IncidentSummary & { by?: string })

/** The incident occurrences and the report that are stored in the same transaction as a run's end. */
export interface CompletionEffects extends Dispatch {
  occurrences: readonly Occurrence[]
  /** An earlier attempt of the run may have counted these occurrences, with less evidence. */
  isRetry?: boolean
  /** Absent while a retry is pending, except at `FINAL_ATTEMPT`. */
  report?: RunReport
}

export interface OutboxMessage {
  seq: number
  /** The same on every attempt. */
  id: string
  type: EventType
  createdAt: number
  attempts: number
  /** The serialized `EventData` at the time of the event. It is not parsed, since most messages are sent unchanged. */
  json: string
}

/** An entry of `GET /outbox`. Times are ISO 8601, in UTC. */
export interface OutboxTarget {
  target: string
  /** A topic, or a URL's origin: the rest of a URL can be a secret. Null if it is no longer configured. */
  destination: string | null
  /** `failing` while a waiting message has failed; `disabled` after HTTP 410. */
  state: 'ok' | 'failing' | 'disabled' | 'unconfigured'
  pending: number
  oldest_at: string | null
  /** The attempt count of the oldest pending message. */
  attempts: number
  last_error: string | null
  next_attempt_at: string | null
  /** This and the next two counters start at 0 when the host starts. */
  delivered: number
  failures: number
  dropped: number
}

/** The pending messages of one receiver. The fields after `pending` describe the oldest one. */
export interface OutboxQueue {
  target: string
  pending: number
  createdAt: number
  attempts: number
  dueAt: number
  lastError: string | null
}

/** Sends messages to one receiver. */
export interface OutboxTransport {
  /** A description for display, without secrets. */
  destination: string
  maxInFlight: number
  /** The maximum delay between attempts while the receiver is down. */
  maxRetryDelayMs: number
  /** Resolves once the receiver has confirmed the message. An error's message is shown, so it holds no secret. */
  send(message: OutboxMessage, signal: AbortSignal): Promise<void>
}

export class DeliveryError extends Error {
  /** True if the receiver rejected only this message, so later ones can be sent. False means that it is down. */
  readonly refused: boolean
  /** The minimum delay before the next attempt. `Infinity` disables the receiver until an explicit retry. */
  readonly retryAfterMs: number

  constructor(message: string, { refused = false, retryAfterMs = 0 }: { refused?: boolean; retryAfterMs?: number }) {
    super(message)
    this.refused = refused
    this.retryAfterMs = retryAfterMs
  }
}
