import type { McpHttpHandler } from '@modelcontextprotocol/server'
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify'
import type { Tool } from '../../../core/agents/tool.ts'
import type { ConfigProvider } from '../../../core/config/config.ts'
import { toAgentToolSpec, toOpenAiTool } from '../../../core/llm/tool-format.ts'
import type { Logger } from '../../../core/util/logger.ts'
import { createAgentTools, createRunTools, type BatchToolOptions } from '../../batches/batch-tools.ts'
import { describeRoute } from '../route-options.ts'

/** The request's signal aborts when the client disconnects. The body is omitted, since Fastify has parsed it. */
function toWebRequest({ method, headers }: FastifyRequest, reply: FastifyReply): Request {
  const abort = new AbortController()
  reply.raw.once('close', () => abort.abort())
  const pairs = Object.entries(headers).map(([name, value]): [string, string] => [name, String(value)])
  return new Request('http://localhost/mcp', { method, headers: pairs, signal: abort.signal })
}

export function registerToolRoutes(
  app: FastifyInstance,
  toolOptions: BatchToolOptions,
  config: ConfigProvider,
  logger: Logger,
): void {
  app.get('/agents/tools', describeRoute('local', "The registered agents, in OpenAI's tool format"), async () =>
    Array.from((await config.getCurrent()).registry.values(), (entry) => toOpenAiTool(toAgentToolSpec(entry))),
  )

  const runTools = createRunTools(toolOptions)
  const listTools = async (): Promise<Tool[]> => [
    ...createAgentTools(toolOptions, await config.getCurrent()),
    ...runTools,
  ]
  let handler: Promise<McpHttpHandler> | undefined
  app.route({
    method: ['POST', 'GET', 'DELETE'],
    url: '/mcp',
    config: { access: 'local' },
    schema: { hide: true },
    async handler(request, reply) {
      const mcpRequest = toWebRequest(request, reply)
      handler ??= import('../mcp/handler.ts').then(({ createHttpHandler }) => createHttpHandler(listTools, logger))
      return (await handler).fetch(mcpRequest, { parsedBody: request.body })
    },
  })
  app.addHook('onClose', async () => (await handler)?.close())
}
