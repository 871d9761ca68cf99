import { isUtf8 } from 'node:buffer'
import type { FastifyInstance, FastifyRequest } from 'fastify'
import { AGENT_TYPES, isGoalRun, toTaskView, type AgentType } from '../../../core/goals/goal.ts'
import { goalRequestSchema, type GoalRequest } from '../../../core/goals/request.ts'
import { toApprovalView } from '../../../core/goals/views.ts'
import type { Settings } from '../../../core/settings/settings.ts'
import { createValueError, InvalidInput } from '../../../core/util/errors.ts'
import type { JsonObject } from '../../../core/util/json.ts'
import { getSeq, toPage } from '../../../core/util/page.ts'
import type { Goals } from '../../goals/goals.ts'
import type { GoalStore, Store } from '../../store/index.ts'
import { getUsername } from '../access.ts'
import { parseBody } from '../json-api.ts'
import { pageProperties, setNextCursor, type PageQuery } from '../pagination.ts'
import { createBodySchema, describeError, describeRoute, withDescription } from '../route-options.ts'
import { stringSchema, stubSchema } from '../schemas.ts'
import { registerSessionRoutes } from './sessions.ts'
import { registerUploadRoute } from './uploads.ts'

function registerQueryRoute(app: FastifyInstance, goals: Goals): void {
  app.removeAllContentTypeParsers()
  // `curl -d` labels both plain text and JSON as a form, so the format is detected from the body.
  app.addContentTypeParser('*', { parseAs: 'buffer' }, async (request: FastifyRequest, body: Buffer) => {
    if (!isUtf8(body)) throw createValueError(['body'], 'is not UTF-8 text; send it as UTF-8')
    const bodyText = new TextDecoder().decode(body)
    const isJson = request.headers['content-type']?.includes('json') || /^\s*\{\s*"/.test(bodyText)
    const parsed = isJson ? await parseBody(body) : bodyText
    return typeof parsed === 'string' ? { query: parsed } : parsed
  })
  const submitRoute = describeRoute('user', 'Start a goal. The body may also be the goal as plain text', {
    body: goalRequestSchema,
    response: { 202: withDescription('The goal is stored', stubSchema), 503: describeError('There is no model') },
  })
  app.post<{ Body: GoalRequest }>('/api/process-query', submitRoute, async (request, reply) => {
    const query = request.body.query.trim()
    if (!query) throw new InvalidInput([{ type: 'missing', loc: ['body', 'query'], msg: 'is empty; state the goal' }])
    return reply.code(202).send(await goals.submit(getUsername(request), { ...request.body, query }))
  })
}

function registerApprovalRoutes(app: FastifyInstance, { approvals }: Goals, store: GoalStore): void {
  const response = { 404: describeError('No such approval'), 409: describeError('It was decided before') }
  const listPendingRoute = describeRoute('user', 'The calls that wait for your approval, oldest first')
  app.get('/api/pending-tool', listPendingRoute, async (request) => {
    const pending = await store.approvals.listPending({ owner: getUsername(request) })
    return { pending: pending.length > 0, approvals: pending.map(toApprovalView) }
  })

  type ApproveRequest = { Body: { approval_id: string; arguments?: JsonObject | null } }
  const approveRoute = describeRoute('user', 'Approve a call, with its own arguments or with these', {
    // A misspelt `arguments` key must not approve the call with its original arguments.
    body: {
      ...createBodySchema({ approval_id: stringSchema }, { arguments: { type: ['object', 'null'] } }),
      additionalProperties: false,
    },
    response,
  })
  app.post<ApproveRequest>('/api/confirm-tool', approveRoute, async ({ principal, body }) => {
    const { id, runId } = await approvals.approve(principal!, body.approval_id, body.arguments ?? undefined)
    return { approval_id: id, run_id: runId, decision: 'approved' }
  })

  type DenyRequest = { Body: { approval_id: string; reason?: string | null } }
  const denyRoute = describeRoute('user', 'Deny a call. The model is told, and its goal goes on', {
    body: createBodySchema({ approval_id: stringSchema }, { reason: { type: ['string', 'null'], maxLength: 2000 } }),
    response,
  })
  app.post<DenyRequest>('/api/deny-tool', denyRoute, async ({ principal, body }) => {
    const { id, runId } = await approvals.deny(principal!, body.approval_id, body.reason ?? undefined)
    return { approval_id: id, run_id: runId, decision: 'denied' }
  })
}

function registerPreferenceRoutes(app: FastifyInstance, { toolbox }: Goals, { preferences }: GoalStore): void {
  app.get('/api/available-tools', describeRoute('user', 'Every tool, and whether you have it on'), async (request) => {
    const username = getUsername(request)
    const [allTools, disabled] = await Promise.all([toolbox.listAllTools(), toolbox.getDisabledTools(username)])
    const tools = allTools.map(({ name, description, parameters, readOnly }) => ({
      name,
      description,
      parameters,
      read_only: readOnly,
      enabled: !disabled.has(name),
    }))
    return { tools }
  })

  for (const enabled of [true, false]) {
    app.post<{ Body: { tool_name: string } }>(
      `/api/${enabled ? 'enable' : 'disable'}-tool`,
      describeRoute('user', `Turn a tool ${enabled ? 'on' : 'off'} for your goals`, {
        body: createBodySchema({ tool_name: stringSchema }),
      }),
      async (request) => {
        await toolbox.setEnabled(getUsername(request), request.body.tool_name, enabled)
        return { tool_name: request.body.tool_name, enabled }
      },
    )
  }

  app.get('/api/agent-type', describeRoute('user', 'Your default agent type'), async (request) => ({
    agent_type: (await preferences.getAgentType(getUsername(request))) ?? 'analysis',
  }))

  const setAgentTypeRoute = describeRoute('user', 'Set your default agent type', {
    body: createBodySchema({ agent_type: { enum: AGENT_TYPES } }),
  })
  app.post<{ Body: { agent_type: AgentType } }>('/api/change-agent-type', setAgentTypeRoute, async (request) => {
    await preferences.setAgentType(getUsername(request), request.body.agent_type)
    return { agent_type: request.body.agent_type }
  })
}

export async function registerGoalRoutes(
  app: FastifyInstance,
  goals: Goals,
  { goals: store, runs }: Store,
  settings: Settings,
): Promise<void> {
  await app.register(async (scope) => registerUploadRoute(scope, goals, settings))
  await app.register(async (scope) => registerQueryRoute(scope, goals))
  registerApprovalRoutes(app, goals, store)
  registerPreferenceRoutes(app, goals, store)
  registerSessionRoutes(app, goals, store)

  type ListTasksRequest = { Querystring: PageQuery & { session_id?: string } }
  const listTasksRoute = describeRoute('user', 'Your background tasks, newest first', {
    query: { session_id: stringSchema, ...pageProperties },
  })
  app.get<ListTasksRequest>('/api/tasks', listTasksRoute, async (request, reply) => {
    const { session_id: id, limit, cursor } = request.query
    const query = { kind: 'task', before: cursor, limit: limit + 1 } as const
    const found = id
      ? await store.runs.list({ sessionId: (await goals.sessions.getAuthorized(request.principal!, id)).id }, query)
      : (await runs.list({ ...query, owners: [getUsername(request)] })).filter(isGoalRun)
    const page = toPage(found, limit, getSeq)
    setNextCursor(reply, page.next)
    return { tasks: page.items.map(toTaskView) }
  })
}
