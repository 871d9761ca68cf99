import type { RunResult } from '../../core/batches/batch-run.ts'
import { filterObjects, stringifyJson, type JsonObject } from '../../core/util/json.ts'

const MAX_ROWS = 20
const MAX_CELL_LENGTH = 300
const VIOLATION_KEYS = ['label', 'avg_confidence', 'max_confidence', 'threshold', 'action']

/** Control characters, line and paragraph separators, and bidirectional overrides. */
const UNPRINTABLE = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu

/** Escapes `text` for a terminal, so that it cannot move the cursor, set colours or start a new line. */
export function escapeTerminalText(text: string): string {
  return text.replace(UNPRINTABLE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`)
}

/** Escapes each line of `text`, and keeps the line breaks. */
export const escapeTerminalLines = (text: string): string => text.split(/\r?\n/).map(escapeTerminalText).join('\n')

/** Returns JSON that is escaped for a terminal, and still parses to `value`. */
export function formatTerminalJson(value: unknown): string {
  return escapeTerminalLines(stringifyJson(value, 2))
}

/** `value` may have any type, since a plugin can replace a built-in agent. */
function formatCell(value: unknown): string {
  if (typeof value === 'number') return String(Number(value.toFixed(3)))
  const text = typeof value === 'string' ? value : value === undefined ? '' : stringifyJson(value)
  return escapeTerminalText(text.length > MAX_CELL_LENGTH ? `${text.slice(0, MAX_CELL_LENGTH)}...` : text)
}

function formatSection(title: string, rows: readonly unknown[][], header?: string[]): string[] {
  if (rows.length === 0) return []
  const cells = [...(header ? [header] : []), ...rows.slice(0, MAX_ROWS)].map((row) => row.map(formatCell))
  const widths = cells[0]!.map((_, column) => Math.max(...cells.map((row) => row[column]!.length)))
  const lines = cells.map((row) => row.map((text, column) => text.padEnd(widths[column]!)).join('  '))
  if (rows.length > MAX_ROWS) lines.push(`and ${rows.length - MAX_ROWS} more; --json has them all`)
  return [[title, ...lines.map((line) => `  ${line}`.trimEnd())].join('\n')]
}

function toFieldRows(fields: JsonObject): unknown[][] {
  return Object.entries(fields).filter(([, value]) => value !== undefined)
}

/** Formats `result` as a text report. `source` describes the input files. */
export function formatReport(result: RunResult, source: string): string {
  const { routing, policy, analysis, ticket, extra_agents: extraAgents = {}, errors, warnings = [] } = result
  const violations = filterObjects(ticket.violations ?? policy.violations)
  const route = routing.route?.join(', ')
  const runFields = { Verdict: result.verdict, 'Use case': result.use_case_id, Severity: routing.reason, Agents: route }
  const ticketFields = { Priority: ticket.priority, Action: ticket.recommended_action, Summary: ticket.summary }
  const violationRows = violations.map((row) => VIOLATION_KEYS.map((key) => row[key]))
  const classRows = filterObjects(analysis.by_class).map(({ label, count }) => [label, count])
  const agentRows = Object.entries(extraAgents).map(([name, output]) => [name, output.summary ?? output])
  const errorRows = errors.map(({ agent, status, message }) => [agent, status, message])
  const warningRows = warnings.map((warning) => [warning])
  return [
    ...formatSection(`Run ${result.status}: ${escapeTerminalText(source)}`, toFieldRows(runFields)),
    ...formatSection(`Ticket ${formatCell(ticket.ticket_id)}`, toFieldRows(ticketFields)),
    ...formatSection('Violations', violationRows, ['class', 'average', 'highest', 'threshold', 'action']),
    ...formatSection('Detections at or above analysis.min_confidence', classRows),
    ...formatSection('Other agents', agentRows),
    ...formatSection('Errors', errorRows),
    ...formatSection('Warnings', warningRows),
  ].join('\n\n')
}

export function formatTicketLine({ run_id: runId, ticket, error }: RunResult): string {
  if (error !== null) return `${formatCell(runId)}  error: ${formatCell(error)}`
  const action = formatCell(ticket.recommended_action).padEnd(20)
  const priority = formatCell(ticket.priority).padEnd(8)
  return [formatCell(runId), formatCell(ticket.ticket_id), priority, action, formatCell(ticket.summary)].join('  ')
}
