import { createMcpHandler, type McpHttpHandler, type Tool as ListedTool } from '@modelcontextprotocol/server'
import { invokeTool, type Tool } from '../../../core/agents/tool.ts'
import type { Logger } from '../../../core/util/logger.ts'
import { createMcpServer, type ToolSource } from './server.ts'

function toListedTool({ name, description, parameters, readOnly }: Tool): ListedTool {
  return { name, description, inputSchema: { ...parameters, type: 'object' }, annotations: { readOnlyHint: readOnly } }
}

/** MCP over streamable HTTP. It keeps no sessions, so a client outlives a restart of the host. */
export function createHttpHandler(listTools: () => Promise<readonly Tool[]>, log: Logger): McpHttpHandler {
  const source: ToolSource = {
    list: async () => (await listTools()).map(toListedTool),
    async call(name, args, signal) {
      const { text, isError } = await invokeTool(await listTools(), { name, arguments: args }, { signal })
      return { content: [{ type: 'text', text }], isError }
    },
  }
  return createMcpHandler(() => createMcpServer(source), { onerror: (error) => log.debug(`MCP: ${error.message}`) })
}
