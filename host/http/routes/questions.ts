import type { FastifyInstance } from 'fastify'
import { MAX_QUERY_LENGTH } from '../../../core/questions/question.ts'
import type { Questions } from '../../questions/questions.ts'
import {
  createBodySchema,
  createParamsSchema,
  describeError,
  describeRoute,
  withDescription,
} from '../route-options.ts'
import { nullableStringSchema, stringSchema, stubSchema } from '../schemas.ts'

interface QueryRequest {
  Body: { query: string }
}

const body = createBodySchema({ query: { ...stringSchema, pattern: '\\S', maxLength: MAX_QUERY_LENGTH } })

const domainSchema = {
  type: 'object',
  properties: { domain: stringSchema, name: stringSchema, description: stringSchema, enabled: { type: 'boolean' } },
} as const
const decisionSchema = {
  type: ['object', 'null'],
  properties: { domain: stringSchema, confidence: { type: 'number', minimum: 0, maximum: 1 }, reason: stringSchema },
} as const

export const questionResultSchema = {
  ...stubSchema,
  additionalProperties: true,
  properties: {
    ...stubSchema.properties,
    query: stringSchema,
    answer: nullableStringSchema,
    sources: { type: 'array', items: {} },
    kb_resolved: { type: ['boolean', 'null'] },
    router_decision: decisionSchema,
    answered_by: nullableStringSchema,
    escalate: { type: 'boolean' },
    error: nullableStringSchema,
  },
} as const

export function registerQuestionRoutes(app: FastifyInstance, questions: Questions): void {
  const listDomainsRoute = describeRoute('local', 'The domains that questions can go to', {
    response: { 200: withDescription('Each domain', { type: 'array', items: domainSchema }) },
  })
  app.get('/agents/domains', listDomainsRoute, () => questions.listDomains())

  const classifyRoute = describeRoute('local', 'Choose the domain for a question, without answering it', {
    body,
    response: { 200: withDescription("The router's decision", decisionSchema) },
  })
  app.post<QueryRequest>('/agents/route', classifyRoute, (request, reply) => {
    const abort = new AbortController()
    reply.raw.on('close', () => abort.abort())
    return questions.route(request.body.query, abort.signal)
  })

  const askRoute = describeRoute('local', 'Ask a question, and wait for the answer', {
    body,
    response: {
      200: withDescription('Its run has ended', questionResultSchema),
      429: describeError('The queue is full'),
    },
  })
  app.post<QueryRequest>('/agents/ask', askRoute, (request) =>
    questions.ask(request.body.query, request.principal?.username),
  )

  const file_anyway = withDescription('Draft a ticket even if an open incident matches', { type: 'boolean' })
  type EscalateRequest = { Params: { run_id: string }; Body?: { file_anyway?: boolean } | null }
  const escalateRoute = describeRoute('user', 'Take a question to the helpdesk', {
    params: createParamsSchema('run_id'),
    body: { type: ['object', 'null'], properties: { file_anyway } },
    response: {
      202: withDescription("The helpdesk's run is stored", stubSchema),
      404: describeError('No such run'),
      409: describeError("The question's `escalate` is false"),
    },
  })
  app.post<EscalateRequest>('/agents/runs/:run_id/escalate', escalateRoute, async (request, reply) => {
    const fileAnyway = Boolean(request.body?.file_anyway)
    const stub = await questions.escalate(request.principal!, request.params.run_id, fileAnyway)
    return reply.code(202).send(stub)
  })
}
