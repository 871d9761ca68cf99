import type { FastifyInstance } from 'fastify'
import { mcpServerSchema } from '../../../core/goals/tool-admin.ts'
import type { JsonObject } from '../../../core/util/json.ts'
import type { ToolSources } from '../../goals/tools/tool-sources.ts'
import { createParamsSchema, describeRoute } from '../route-options.ts'

const bodyLimit = 64 * 1024
const body = {
  ...mcpServerSchema,
  required: ['name'],
  properties: { name: { type: 'string' }, ...mcpServerSchema.properties },
}

/** `getTools` throws if there is no model. */
export function registerToolAdminRoutes(app: FastifyInstance, getTools: () => ToolSources): void {
  app.get('/api/mcp-servers', describeRoute('admin', 'The MCP servers, with their state and tools'), async () =>
    getTools().mcp.getState(),
  )

  app.post<{ Body: { name: string } & JsonObject }>(
    '/api/mcp-servers',
    describeRoute('admin', 'Add an MCP server', { bodyLimit, body }),
    async ({ body: { name, ...entry } }, reply) => reply.code(201).send(await getTools().mcp.add(name, entry)),
  )

  const removeRoute = describeRoute('admin', 'Stop and remove an MCP server', { params: createParamsSchema('name') })
  app.delete<{ Params: { name: string } }>('/api/mcp-servers/:name', removeRoute, async ({ params }, reply) =>
    reply.code(204).send(await getTools().mcp.remove(params.name)),
  )

  app.post('/api/refresh-config', describeRoute('admin', 'Read the MCP configuration and the skills again'), async () =>
    getTools().refresh(),
  )

  app.get('/api/skills', describeRoute('admin', 'The skills, and why any is left out'), async () =>
    getTools().skills.getState(),
  )
}
