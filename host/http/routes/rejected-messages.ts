import type { FastifyInstance } from 'fastify'
import type { RejectedMessageService } from '../../mqtt/intake/rejected-messages.ts'
import { pageProperties, setNextCursor, type PageQuery } from '../pagination.ts'
import { createParamsSchema, describeError, describeRoute, withDescription } from '../route-options.ts'

interface ById {
  Params: { id: string }
}

const rejectedMessageSchema = {
  type: 'object',
  properties: {
    id: { type: 'string' },
    topic: { type: 'string' },
    received_at: { type: 'string', format: 'date-time' },
    reason: { type: 'string' },
    payload: withDescription('Decoded as UTF-8. Null if it was too large to store', { type: ['string', 'null'] }),
  },
} as const

export function registerRejectedMessageRoutes(app: FastifyInstance, service: RejectedMessageService): void {
  const params = createParamsSchema('id')
  const errors = { 404: describeError('No such message'), 409: describeError('Its payload was too large to store') }

  const listRoute = describeRoute('local', 'MQTT messages that could not be parsed, the newest first', {
    query: pageProperties,
    response: { 200: withDescription('The stored messages', { type: 'array', items: rejectedMessageSchema }) },
  })
  app.get<{ Querystring: PageQuery }>('/rejected-messages', listRoute, async ({ query }, reply) => {
    const { messages, next } = await service.list({ before: query.cursor, limit: query.limit })
    setNextCursor(reply, next)
    return messages.map(({ receivedAt, payload, ...fields }) => ({
      ...fields,
      received_at: new Date(receivedAt).toISOString(),
      payload: payload && Buffer.from(payload).toString(),
    }))
  })

  const payloadRoute = describeRoute('local', 'The exact bytes of a rejected message', { params, response: errors })
  app.get<ById>('/rejected-messages/:id/payload', payloadRoute, async (request, reply) => {
    const payload = await service.getPayload(request.params.id)
    return reply.type('application/octet-stream').header('content-disposition', 'attachment').send(payload)
  })

  const accepted = withDescription('Its run, or null if it holds no detection', {
    type: 'object',
    properties: { run_id: { type: ['string', 'null'] } },
  })
  const retryRoute = describeRoute('local', 'Parse a rejected message again, under the current configuration', {
    params,
    response: { 202: accepted, ...errors, 422: describeError('It was rejected again') },
  })
  app.post<ById>('/rejected-messages/:id/retry', retryRoute, async (request, reply) => {
    const runId = await service.retry(request.params.id)
    return reply.code(202).send({ run_id: runId })
  })
}
