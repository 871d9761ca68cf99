import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import { serveStdio } from '@modelcontextprotocol/server/stdio'
import { readSettings } from '../../core/settings/settings.ts'
import { IDENTITY, createMcpServer, type ToolSource } from '../http/mcp/server.ts'
import { findAdminToken } from '../users/admin-token.ts'
import { createHostFetch, createUnreachableError, getHostUrl } from './host-client.ts'

// The external client applies its own timeout, and cancels the call when that expires.
const CALL_TIMEOUT_MS = 86_400_000

/** Proxies the running host's `/mcp` on standard input and output, until the input ends. */
export async function runMcpCommand(): Promise<void> {
  const settings = readSettings(process.env)
  const url = new URL('/mcp', getHostUrl(settings))
  const token = findAdminToken(settings)
  const headers = token ? { authorization: `Bearer ${token}` } : undefined
  const options = { fetch: createHostFetch(settings), requestInit: { headers } }
  const host = new Client(IDENTITY, { versionNegotiation: { mode: 'auto' } })
  await host.connect(new StreamableHTTPClientTransport(url, options)).catch((error: unknown) => {
    throw createUnreachableError(url.origin, error)
  })
  const source: ToolSource = {
    list: async () => (await host.listTools()).tools,
    call: (name, args, signal) => host.callTool({ name, arguments: args }, { signal, timeout: CALL_TIMEOUT_MS }),
  }
  serveStdio(() => createMcpServer(source))
  process.stdin.once('close', () => void host.close())
}
