import { Readable } from 'node:stream'
import type { FastifyInstance } from 'fastify'
import { INCIDENT_KINDS, INCIDENT_STATUSES, type IncidentQuery } from '../../../core/incidents/incidents.ts'
import { parseSeverity, SEVERITIES } from '../../../core/rules/severity.ts'
import { ADMIN, type Principal } from '../../../core/runs/users.ts'
import { InvalidInput, type ValidationIssue } from '../../../core/util/errors.ts'
import type { IncidentService } from '../../incidents/incidents.ts'
import { pageProperties, setNextCursor, type PageQuery } from '../pagination.ts'
import { createParamsSchema, describeError, describeRoute, withDescription } from '../route-options.ts'
import { nullableStringSchema, stringSchema } from '../schemas.ts'
import { streamIncidentsCsv } from './incident-csv.ts'

const timeSchema = { type: 'string', format: 'date-time' } as const
const evidenceSchema = { type: 'object', additionalProperties: true } as const

const incidentSchema = {
  type: 'object',
  properties: {
    id: stringSchema,
    kind: { type: 'string', enum: INCIDENT_KINDS },
    device: stringSchema,
    label: stringSchema,
    status: { type: 'string', enum: INCIDENT_STATUSES },
    priority: { type: 'string', enum: SEVERITIES },
    recommended_action: stringSchema,
    occurrences: { type: 'integer' },
    first_seen: timeSchema,
    last_seen: timeSchema,
    last_run_id: nullableStringSchema,
    acknowledged_by: nullableStringSchema,
    acknowledged_at: nullableStringSchema,
    closed_by: nullableStringSchema,
    closed_at: nullableStringSchema,
    first_evidence: evidenceSchema,
    worst_evidence: evidenceSchema,
  },
} as const

const filterProperties = {
  kind: withDescription(INCIDENT_KINDS.join(' or '), stringSchema),
  status: withDescription(`One or more of ${INCIDENT_STATUSES.join(', ')}, with commas`, stringSchema),
  device: stringSchema,
  label: stringSchema,
  priority: withDescription(SEVERITIES.join(', '), stringSchema),
  min_priority: withDescription(SEVERITIES.join(', '), stringSchema),
  since: withDescription('Last seen at or after this time, in ISO 8601', stringSchema),
  until: withDescription('Last seen before this time, in ISO 8601', stringSchema),
}

type FilterName = keyof typeof filterProperties
type Filters = Partial<Record<FilterName, string>> & PageQuery

function parseStatuses(list: string): IncidentQuery['statuses'] {
  const statuses = list.split(',').map((name) => INCIDENT_STATUSES.find((each) => each === name.trim().toLowerCase()))
  return statuses.every((status) => status !== undefined) ? statuses : undefined
}

function parseKind(name: string): IncidentQuery['kind'] {
  return INCIDENT_KINDS.find((kind) => kind === name.trim().toLowerCase())
}

function parseTime(rawValue: string): number | undefined {
  // The + of an offset arrives as a space unless it was escaped.
  const match = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[ +-]\d\d:\d\d)?)?$/i.exec(rawValue.trim())
  if (!match) return undefined
  const [, day, timeOfDay = '00:00', offset = 'Z'] = match
  const milliseconds = Date.parse(`${day}T${timeOfDay}${offset.replace(' ', '+')}`)
  return Number.isNaN(milliseconds) ? undefined : milliseconds
}

/** An empty value, as a form sends it, is treated as an absent filter. */
function parseFilters(filters: Filters): IncidentQuery {
  const issues: ValidationIssue[] = []
  const readFilter = <T>(name: FilterName, parse: (text: string) => T, expected: string): T | undefined => {
    const rawValue = filters[name]
    const value = rawValue ? parse(rawValue) : undefined
    if (rawValue && value === undefined)
      issues.push({ type: 'value_error', loc: ['query', name], msg: `must be ${expected}` })
    return value
  }
  const expectedPriority = `one of ${SEVERITIES.join(', ')}`
  const expectedTime = 'a time such as 2027-01-04 or 2027-01-04T06:00:00Z'
  const query = {
    kind: readFilter('kind', parseKind, INCIDENT_KINDS.join(' or ')),
    statuses: readFilter('status', parseStatuses, `one or more of ${INCIDENT_STATUSES.join(', ')}`),
    device: filters.device || undefined,
    label: filters.label || undefined,
    priority: readFilter('priority', parseSeverity, expectedPriority),
    minPriority: readFilter('min_priority', parseSeverity, expectedPriority),
    since: readFilter('since', parseTime, expectedTime),
    until: readFilter('until', parseTime, expectedTime),
    before: filters.cursor,
    limit: filters.limit,
  }
  if (issues.length > 0) throw new InvalidInput(issues)
  return query
}

/** An account cannot act in another's name. The admin token is shared, so its holder may say who they are. */
function getActorName(principal: Principal | undefined, claimedName: string = ''): string {
  if (principal && principal !== ADMIN) return principal.username
  return claimedName.trim() || (principal?.username ?? 'anonymous')
}

export function registerIncidentRoutes(app: FastifyInstance, service: IncidentService): void {
  const incidents = service.store
  const params = createParamsSchema('id')
  const responses = { 200: withDescription('The incident', incidentSchema), 404: describeError('No such incident') }

  const listRoute = describeRoute('local', 'Incidents, the most recently opened first', {
    query: { ...filterProperties, ...pageProperties },
    response: { 200: withDescription('Those that match', { type: 'array', items: incidentSchema }) },
  })
  app.get<{ Querystring: Filters }>('/incidents', listRoute, async ({ query }, reply) => {
    const page = await incidents.list(parseFilters(query))
    setNextCursor(reply, page.next)
    return page.incidents
  })

  const exportRoute = describeRoute('local', 'Every incident that matches, for a spreadsheet', {
    query: filterProperties,
  })
  app.get<{ Querystring: Filters }>('/incidents.csv', exportRoute, ({ query }, reply) => {
    const csv = streamIncidentsCsv(incidents, { ...parseFilters(query), before: undefined })
    reply.type('text/csv; charset=utf-8').header('content-disposition', 'attachment; filename="incidents.csv"')
    return reply.send(Readable.from(csv, { objectMode: false }))
  })

  const getRoute = describeRoute('local', 'One incident', { params, response: responses })
  app.get<{ Params: { id: string } }>('/incidents/:id', getRoute, (request) => service.getIncident(request.params.id))

  const by = withDescription('Who takes this step, unless the token is that of an account', {
    type: 'string',
    maxLength: 200,
  })
  for (const [action, status] of [
    ['acknowledge', 'acknowledged'],
    ['close', 'closed'],
  ] as const) {
    app.post<{ Params: { id: string }; Body: { by?: string } | null }>(
      `/incidents/:id/${action}`,
      describeRoute('local', `Mark an incident as ${status}`, {
        params,
        body: { type: ['object', 'null'], properties: { by } },
        response: action === 'close' ? responses : { ...responses, 409: describeError('It is closed') },
      }),
      ({ params: { id }, body, principal }) => service.setStatus(id, status, getActorName(principal, body?.by)),
    )
  }
}
