import { setTimeout as sleep } from 'node:timers/promises'
import { Client, ProtocolError, SdkHttpError, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import type * as mcp from '@modelcontextprotocol/client'
import { Agent, errors, fetch } from 'undici'
import { getErrorMessage } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import { VERSION } from '../../core/util/package.ts'
import type { ServerAddress } from './config.ts'
import { MAX_MESSAGE_BYTES, MESSAGE_TOO_LARGE, StdioTransport } from './stdio-transport.ts'

/** Disables the library's default timeout of 60 seconds, so that only the caller's signal limits a call. */
const NO_TIMEOUT_MS = 2 ** 31 - 1
const MAX_PAGES = 100
const CLOSE_TIMEOUT_MS = 1000
const MAX_ERROR_LENGTH = 600

type ToolListPage = { tools?: unknown; nextCursor?: unknown }

/** Accepts any page, since the library's schema rejects the whole list if one tool is invalid. */
const PERMISSIVE_PAGE_SCHEMA: mcp.StandardSchemaV1<unknown, ToolListPage> = {
  '~standard': { version: 1, vendor: 'andon', validate: (value) => ({ value: value as ToolListPage }) },
}

const isProtocolError = (error: unknown): boolean => error instanceof ProtocolError

export interface ConnectionOptions {
  address: ServerAddress
  /** The timeout of every request after the handshake, except tool calls. */
  responseTimeoutMs: number
  maskSecrets(text: string): string
  onToolsChanged(): void
}

/** One connection to a server. It does not reconnect: once `lost` resolves, close it and create another. */
export class ServerConnection {
  readonly #loss = Promise.withResolvers<string>()
  /** Resolves with the reason for the disconnection, with secrets masked. */
  readonly lost: Promise<string> = this.#loss.promise
  readonly #options: ConnectionOptions
  readonly #client: Client
  readonly #transport: StdioTransport | StreamableHTTPClientTransport
  readonly #dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0, maxResponseSize: MAX_MESSAGE_BYTES })
  readonly #pendingCalls = new Set<Promise<unknown>>()
  #lostReason: string | undefined
  #pendingPing: Promise<boolean> | undefined

  constructor(options: ConnectionOptions, mode: mcp.VersionNegotiationMode) {
    const { address } = (this.#options = options)
    const tools = { autoRefresh: false, debounceMs: 0, onChanged: () => options.onToolsChanged() }
    const identity = { name: 'andon', version: VERSION }
    this.#client = new Client(identity, { versionNegotiation: { mode }, listChanged: { tools } })
    const send = (url: string | URL, init: object): unknown => fetch(url, { ...init, dispatcher: this.#dispatcher })
    this.#transport =
      address.transport === 'stdio'
        ? new StdioTransport(address)
        : new StreamableHTTPClientTransport(new URL(address.url), {
            requestInit: { headers: address.headers },
            fetch: send as mcp.FetchLike,
          })
  }

  async open(timeout: number): Promise<void> {
    await this.#client.connect(this.#transport, { timeout })
    this.#client.onclose = () => this.#markLost(new Error('The connection was closed'))
    // Over HTTP, a stream error is the only indication that the server has exited.
    this.#client.onerror = () => void this.ping()
    const subscription = this.#client.getProtocolEra() === 'modern' ? this.#client.autoOpenedSubscription : undefined
    void subscription?.closed.then(() =>
      this.#markLost(new Error('The server closed the subscription to tool changes')),
    )
  }

  /** Returns the entries of all pages of `tools/list`, unvalidated. */
  async listTools(): Promise<unknown[]> {
    const pages: unknown[] = []
    let cursor: unknown
    while (this.#client.getServerCapabilities()?.tools && (cursor || pages.length === 0)) {
      if (pages.length === MAX_PAGES) throw new Error(`The server's tool list has over ${MAX_PAGES} pages`)
      const request = { method: 'tools/list', params: cursor ? { cursor } : {} }
      const response = this.#client.request(request, PERMISSIVE_PAGE_SCHEMA, { timeout: NO_TIMEOUT_MS })
      const page = await this.#withResponseTimeout(response)
      pages.push(page.tools ?? [])
      cursor = page.nextCursor
    }
    return pages.flat()
  }

  /** Returns whether the server responds. If it does not, the connection is marked as lost. */
  ping(): Promise<boolean> {
    if (this.#lostReason !== undefined) return Promise.resolve(false)
    if (this.#pendingPing) return this.#pendingPing
    const method = this.#client.getProtocolEra() === 'modern' ? 'discover' : 'ping'
    return (this.#pendingPing = this.#withResponseTimeout<unknown>(this.#client[method]({ timeout: NO_TIMEOUT_MS }))
      .catch((error: unknown) => {
        const isErrorResponse = isProtocolError(error) || (error instanceof SdkHttpError && error.status === 429)
        if (!isErrorResponse) this.#markLost(error)
      })
      .then(() => {
        this.#pendingPing = undefined
        return this.#lostReason === undefined
      }))
  }

  async callTool(
    tool: mcp.Tool,
    args: JsonObject,
    signal: AbortSignal,
    onprogress: (progress: JsonObject) => void,
  ): Promise<mcp.CallToolResult> {
    const options = { signal, onprogress, timeout: NO_TIMEOUT_MS, toolDefinition: tool }
    const call = this.#client.callTool({ name: tool.name, arguments: args }, options)
    this.#pendingCalls.add(call)
    try {
      return await call
    } catch (error) {
      if (signal.aborted) void this.ping()
      signal.throwIfAborted()
      if (error instanceof ProtocolError) throw new Error(error.message)
      const reason = this.#lostReason ?? this.describeError(error)
      throw new Error(`The MCP server gave no result, and may or may not have acted: ${reason}`)
    } finally {
      this.#pendingCalls.delete(call)
    }
  }

  /** Returns a message for `error`, with secrets masked. */
  describeError(error: unknown): string {
    const transport = this.#transport
    if (transport instanceof StdioTransport && transport.exitDescription) {
      // Masking precedes truncation, which could otherwise leave part of a secret unmasked.
      const stderrTail = this.#options.maskSecrets(transport.stderr).trim().slice(-MAX_ERROR_LENGTH)
      return `The server ${transport.exitDescription}${stderrTail && `. Its last output: ${stderrTail}`}`
    }
    const status = error instanceof SdkHttpError ? `HTTP ${error.status}: ` : ''
    const cause = error instanceof Error ? error.cause : undefined
    if (cause instanceof errors.ResponseExceededMaxSizeError) return `The server ${MESSAGE_TOO_LARGE}`
    const detail = cause instanceof Error ? ` (${getErrorMessage(cause)})` : ''
    return this.#options.maskSecrets(status + getErrorMessage(error) + detail).slice(0, MAX_ERROR_LENGTH)
  }

  async close(): Promise<void> {
    const wasConnected = this.#lostReason === undefined
    this.#markLost(new Error('The server was stopped'))
    if (wasConnected && this.#transport instanceof StreamableHTTPClientTransport) {
      const termination = this.#transport.terminateSession().catch(() => {})
      await Promise.race([termination, sleep(CLOSE_TIMEOUT_MS, undefined, { ref: false })])
    }
    await this.#transport.close()
    await this.#dispatcher.destroy()
  }

  #markLost(error: unknown): void {
    this.#loss.resolve((this.#lostReason ??= this.describeError(error)))
  }

  /**
   * Rejects if `request` takes longer than `responseTimeoutMs`. Many servers handle one request at a time, so the
   * timeout restarts whenever a tool call that was pending gets a response.
   */
  async #withResponseTimeout<Value>(request: Promise<Value>): Promise<Value> {
    const responded = new AbortController()
    const rejectOnTimeout = async (): Promise<never> => {
      for (let isBusy = true; isBusy;) {
        const calls = [...this.#pendingCalls].map((call) => call.then(() => true, isProtocolError))
        await sleep(this.#options.responseTimeoutMs, undefined, { signal: responded.signal })
        isBusy = (await Promise.all(calls)).includes(true)
      }
      throw new Error(`The server did not answer in ${this.#options.responseTimeoutMs / 1000} s`)
    }
    return Promise.race([request, rejectOnTimeout()]).finally(() => responded.abort())
  }
}
