import { getOwnValue, isJsonObject, parseJson, stringifyJson, type JsonObject } from '../util/json.ts'
import { truncateText } from '../util/text.ts'
import type { EventData, EventType, OutboxMessage } from './outbox.ts'

const PLACEHOLDER = /\{\{\s*([^{}\s]+)\s*\}\}/g
const ONLY_PLACEHOLDER = new RegExp(`^${PLACEHOLDER.source}$`)

/** Slack refuses a text block above 3,000 characters. The remainder is for a template's own text. */
const MAX_SUMMARY_LENGTH = 2000

const INCIDENT_FIELDS =
  'id kind device label status priority recommended_action occurrences first_seen last_seen last_run_id'
export const TEMPLATE_FIELDS =
  `type timestamp summary data ${INCIDENT_FIELDS} by run_id verdict severity ticket error`.split(' ')

interface Envelope {
  type: EventType
  timestamp: string
  data: EventData
}

function formatSummary({ type, data }: Envelope): string {
  if ('run_id' in data) {
    const { priority, summary } = data.ticket
    const ticketSummary = [priority, summary].filter((part) => typeof part === 'string').join(', ')
    const outcome = data.error === null ? `completed${ticketSummary && `: ${ticketSummary}`}` : `failed: ${data.error}`
    return `Run ${data.run_id}${data.device && ` on ${data.device}`} ${outcome}`
  }
  const change = type.slice('incident.'.length)
  const suffix = data.by === undefined ? `: ${data.recommended_action}` : ` by ${data.by}`
  return `${data.priority} ${data.label} on ${data.device}, incident ${data.id} ${change}${suffix}`
}

/** Returns the payload structure that Standard Webhooks recommends. */
export function toEnvelope({ type, createdAt, json }: OutboxMessage): Envelope {
  return { type, timestamp: new Date(createdAt).toISOString(), data: parseJson(json) as EventData }
}

/** Returns the placeholders of `template` that are not in `TEMPLATE_FIELDS`. */
export function listUnknownPlaceholders(template: unknown): string[] {
  const paths = Array.from(stringifyJson(template).matchAll(PLACEHOLDER), ([, path]) => path!)
  return paths.filter((path) => !TEMPLATE_FIELDS.includes(path.replace(/^data\./, '').split('.')[0]!))
}

/**
 * Replaces the placeholders in the strings of `template`. It edits values, not JSON text, so a label cannot inject JSON.
 *
 * @example
 * fillTemplate({ text: '{{label}} on {{device}}', count: '{{occurrences}}' }, message)
 * // { text: 'Rupture on cam-1', count: 3 }
 */
export function fillTemplate(template: unknown, message: OutboxMessage): unknown {
  const envelope = toEnvelope(message)
  const fields = { ...envelope.data, ...envelope, summary: truncateText(formatSummary(envelope), MAX_SUMMARY_LENGTH) }
  const getProperty = (value: unknown, key: string): unknown => getOwnValue((value ?? undefined) as JsonObject, key)
  const getField = (path: string): unknown => path.split('.').reduce<unknown>(getProperty, fields) ?? null
  const formatField = (_match: string, path: string): string => {
    const value = getField(path) ?? ''
    return typeof value === 'string' ? value : stringifyJson(value)
  }
  const fillValue = (part: unknown): unknown => {
    if (Array.isArray(part)) return part.map(fillValue)
    if (isJsonObject(part)) return Object.fromEntries(Object.entries(part).map(([key, item]) => [key, fillValue(item)]))
    if (typeof part !== 'string') return part
    const [, path] = ONLY_PLACEHOLDER.exec(part) ?? []
    return path === undefined ? part.replace(PLACEHOLDER, formatField) : getField(path)
  }
  return typeof template === 'string' ? template.replace(PLACEHOLDER, formatField) : fillValue(template)
}
