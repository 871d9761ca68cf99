import type { Incident, IncidentQuery } from '../../../core/incidents/incidents.ts'
import { LIMITS } from '../../../core/util/limits.ts'
import type { IncidentStore } from '../../store/incident-store.ts'

const COLUMNS = [
  'id',
  'device',
  'label',
  'status',
  'priority',
  'recommended_action',
  'occurrences',
  'first_seen',
  'last_seen',
  'last_run_id',
  'acknowledged_by',
  'acknowledged_at',
  'closed_by',
  'closed_at',
  'kind',
] satisfies (keyof Incident)[]

// Where the list separator is a semicolon, a spreadsheet starts a cell after each one, quoted or not.
const FORMULA = /(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g
const MONTH = '(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}'
const NON_TEXT_VALUE = new RegExp(
  `^(?:true|false|(?=.*\\d)[\\d\\s.,:/%()$€£-]*(?:(?:${MONTH}|e\\+?|[ap]m)[\\d\\s.,/-]*)?)$`,
  'i',
)

function escapeCell(text: string): string {
  const escaped = text.replace(FORMULA, "$1'")
  return NON_TEXT_VALUE.test(escaped) ? `'${escaped}` : escaped
}

/** Yields the matching incidents as CSV, one page at a time. */
export async function* streamIncidentsCsv(store: IncidentStore, query: IncidentQuery): AsyncGenerator<string> {
  const { stringify } = await import('csv-stringify/sync')
  const options = {
    columns: COLUMNS,
    record_delimiter: 'windows',
    quoted_match: /[;\t\r\n]/,
    cast: { string: escapeCell },
  }
  let { before } = query
  // Without the byte order mark, Excel does not read the file as UTF-8.
  yield `\uFEFF${stringify([], { ...options, header: true })}`
  do {
    const { incidents, next } = await store.list({ ...query, before, limit: LIMITS.page })
    yield stringify(incidents, options)
    before = next
  } while (before !== undefined)
}
