import { McpServer, type CallToolResult, type Tool as ListedTool } from '@modelcontextprotocol/server'
import type { JsonObject } from '../../../core/util/json.ts'
import { VERSION } from '../../../core/util/package.ts'

export const IDENTITY = { name: 'andon', version: VERSION }

export interface ToolSource {
  list(): Promise<ListedTool[]>
  call(name: string, args: JsonObject, signal: AbortSignal): Promise<CallToolResult>
}

/** Tools are looked up for each request, not registered: the registry changes while a client stays connected. */
export function createMcpServer(source: ToolSource): McpServer {
  const mcp = new McpServer(IDENTITY)
  mcp.server.registerCapabilities({ tools: {} })
  mcp.server.setRequestHandler('tools/list', async () => ({ tools: await source.list() }))
  mcp.server.setRequestHandler('tools/call', ({ params }, { mcpReq }) =>
    source.call(params.name, params.arguments ?? {}, mcpReq.signal),
  )
  return mcp
}
