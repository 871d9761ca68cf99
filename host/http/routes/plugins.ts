import type { FastifyInstance } from 'fastify'
import { GrantApprovalRequired, type AddRequest, type PluginAdmin } from '../../plugins/admin.ts'
import { describeRoute } from '../route-options.ts'

const argumentSchema = { type: 'string', minLength: 1, maxLength: 2048 } as const
const params = {
  type: 'object',
  properties: { name: { ...argumentSchema, description: 'The name of its package or its agent' } },
} as const
const pluginSchema = {
  description: 'The plugin, and the health of its agents',
  type: 'object',
  additionalProperties: true,
}

const addSchema = {
  type: 'object',
  required: ['spec'],
  additionalProperties: false,
  properties: {
    spec: { ...argumentSchema, description: "An npm name, a tarball or git URL, or a path on the host's machine" },
    integrity: {
      ...argumentSchema,
      description: 'What the tarball must hash to: SHA-256, -384 or -512, in hex or base64',
    },
    approve: {
      type: ['array', 'boolean'],
      items: argumentSchema,
      description: 'The `grants` of a 409, or true for any',
    },
  },
} as const

/** Every route that changes what code runs is for admins. */
export function registerPluginRoutes(app: FastifyInstance, admin: PluginAdmin): void {
  app.get(
    '/api/plugins',
    describeRoute('local', 'The installed plugins', { response: { 200: { type: 'array', items: pluginSchema } } }),
    () => admin.list(),
  )

  const addRoute = describeRoute('admin', 'Install or upgrade a plugin', {
    body: addSchema,
    response: { 201: pluginSchema },
  })
  app.post<{ Body: AddRequest }>('/api/plugins', addRoute, async ({ body }, reply) => {
    try {
      return reply.code(201).send(await admin.add(body))
    } catch (error) {
      if (!(error instanceof GrantApprovalRequired)) throw error
      return reply.code(409).send({ detail: error.message, grants: error.grants })
    }
  })

  app.post<{ Params: { name: string } }>(
    '/api/plugins/:name/rollback',
    describeRoute('admin', 'Return to the version before', { params, response: { 200: pluginSchema } }),
    (request) => admin.rollback(request.params.name),
  )

  const removeRoute = describeRoute('admin', 'Remove a plugin', { params })
  app.delete<{ Params: { name: string } }>('/api/plugins/:name', removeRoute, async (request, reply) => {
    await admin.remove(request.params.name)
    return reply.code(204).send()
  })
}
