import type { FastifyInstance } from 'fastify'
import type { OutboxService } from '../../incidents/outbox.ts'
import { createParamsSchema, describeError, describeRoute, withDescription } from '../route-options.ts'
import { nullableStringSchema } from '../schemas.ts'

interface ByTarget {
  Params: { target: string }
}

const countSchema = { type: 'integer' } as const
const targetSchema = {
  type: 'object',
  properties: {
    target: { type: 'string' },
    destination: nullableStringSchema,
    state: { type: 'string', enum: ['ok', 'failing', 'disabled', 'unconfigured'] },
    pending: countSchema,
    oldest_at: nullableStringSchema,
    attempts: countSchema,
    last_error: nullableStringSchema,
    next_attempt_at: nullableStringSchema,
    delivered: countSchema,
    failures: countSchema,
    dropped: countSchema,
  },
} as const

export function registerOutboxRoutes(app: FastifyInstance, outbox: OutboxService): void {
  const params = createParamsSchema('target')
  const notFound = { 404: describeError('No such receiver') }

  const listRoute = describeRoute('local', 'The delivery state of each webhook and MQTT topic', {
    response: { 200: withDescription('Each receiver', { type: 'array', items: targetSchema }) },
  })
  app.get('/outbox', listRoute, () => outbox.listTargets())

  const retryRoute = describeRoute('admin', "Try a receiver's messages now", {
    params,
    response: { 202: describeError('Due'), ...notFound },
  })
  app.post<ByTarget>('/outbox/:target/retry', retryRoute, async (request, reply) => {
    await outbox.retry(request.params.target)
    return reply.code(202).send({ detail: 'The messages are due' })
  })

  const discarded = withDescription('How many there were', { type: 'object', properties: { discarded: countSchema } })
  app.delete<ByTarget>(
    '/outbox/:target',
    describeRoute('admin', "Discard a receiver's messages", { params, response: { 200: discarded, ...notFound } }),
    async (request) => ({ discarded: await outbox.discard(request.params.target) }),
  )
}
