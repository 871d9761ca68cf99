import { EventEmitter, once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { ProtocolError, type Tool as ListedTool, type VersionNegotiationMode } from '@modelcontextprotocol/client'
import { createErrorResult, type ToolResult } from '../../core/agents/tool.ts'
import type { GoalTool, GoalToolContext } from '../../core/goals/tools.ts'
import { computeBackoffMs, type RetryPolicy } from '../../core/util/backoff.ts'
import { getErrorMessage } from '../../core/util/errors.ts'
import { stringifyJson, type JsonObject } from '../../core/util/json.ts'
import type { Logger } from '../../core/util/logger.ts'
import type { ServerConfig } from './config.ts'
import { ServerConnection } from './connection.ts'
import { parseToolList, toToolResult } from './listed-tools.ts'
import { collectSecrets, type ServerSecrets } from './secrets.ts'

const RETRY_POLICY: RetryPolicy = { initialDelayMs: 250, maxDelayMs: 30_000 }
/** Limits the rate of `tools/list` requests to a server that sends change notifications continuously. */
const MIN_LIST_INTERVAL_MS = 100

export interface ServerOptions {
  startTimeoutMs: number
  responseTimeoutMs: number
  logger: Logger
}

/** Keeps one server connected, and its tool list current, until `close` is called. */
export class SupervisedServer {
  readonly name: string
  readonly config: ServerConfig
  /** After a disconnection the status is `connecting`, and the tools stay listed, until a connection attempt fails. */
  status: 'connecting' | 'connected' | 'failed' = 'connecting'
  error: string | undefined
  tools: readonly GoalTool[] = []
  skipped: readonly string[] = []
  readonly #options: ServerOptions
  readonly #secrets: ServerSecrets
  readonly #events = new EventEmitter<{ status: []; wake: [] }>().setMaxListeners(0)
  readonly #supervision: Promise<void>
  #connection: ServerConnection | undefined
  #woken = false
  #closed = false
  #failureCount = 0

  constructor(name: string, config: ServerConfig, options: ServerOptions) {
    this.name = name
    this.config = config
    this.#options = options
    this.#secrets = collectSecrets(config)
    this.#supervision = this.#supervise()
  }

  /** Resolves once the server is connected or closed or, if `stopOnFailure` is set, once a connection attempt fails. */
  async waitUntilSettled(signal: AbortSignal, stopOnFailure: boolean): Promise<void> {
    const shouldWait = (): boolean => this.status === 'connecting' || (this.status === 'failed' && !stopOnFailure)
    while (!this.#closed && !signal.aborted && shouldWait())
      await once(this.#events, 'status', { signal }).catch(() => {})
  }

  /** Lists the tools again or, after a failure, reconnects immediately. */
  refresh(): void {
    if (this.status === 'failed') this.#setStatus('connecting')
    this.#wake()
  }

  async close(): Promise<void> {
    this.#closed = true
    this.#setStatus('failed')
    this.#wake()
    await Promise.all([this.#connection?.close(), this.#supervision])
  }

  async #supervise(): Promise<void> {
    while (!this.#closed) {
      const startedAt = performance.now()
      const { reason, wasConnected } = await this.#runConnection()
      if (!this.#closed && reason !== this.error) {
        this.#options.logger.warn({ server: this.name }, `An MCP server is unavailable; reconnecting. ${reason}`)
      }
      this.error = reason
      if (wasConnected && performance.now() - startedAt > RETRY_POLICY.maxDelayMs) this.#failureCount = 0
      this.#setStatus(wasConnected ? 'connecting' : 'failed')
      await this.#connection?.close()
      await this.#sleepUntilWoken(computeBackoffMs(RETRY_POLICY, this.#failureCount++))
    }
  }

  /** Opens a connection, and resolves when it is lost or cannot be opened. */
  async #runConnection(): Promise<{ reason: string; wasConnected: boolean }> {
    let wasConnected = false
    try {
      const connection = await this.#openConnection()
      let reason: string | undefined
      void connection.lost.then((cause) => {
        reason = cause
        if (this.status === 'connected') this.#setStatus('connecting')
        this.#events.emit('wake')
      })
      while (reason === undefined) {
        await this.#updateTools(connection)
        if (!wasConnected) this.#options.logger.info({ server: this.name }, 'An MCP server is connected')
        wasConnected = true
        this.error = undefined
        if (reason === undefined) this.#setStatus('connected')
        await sleep(MIN_LIST_INTERVAL_MS)
        if (reason === undefined && !this.#woken) await once(this.#events, 'wake')
      }
      return { reason, wasConnected }
    } catch (error) {
      const reason = this.#connection?.describeError(error) ?? this.#secrets.all.mask(getErrorMessage(error))
      return { reason, wasConnected }
    }
  }

  /** Some stdio servers exit on version negotiation, so it is tried only after they reject the legacy handshake. */
  async #openConnection(
    mode: VersionNegotiationMode = this.config.address.transport === 'stdio' ? 'legacy' : 'auto',
  ): Promise<ServerConnection> {
    const { startTimeoutMs, responseTimeoutMs } = this.#options
    const maskSecrets = (text: string): string => this.#secrets.all.mask(text)
    const options = { address: this.config.address, responseTimeoutMs, maskSecrets, onToolsChanged: () => this.#wake() }
    const connection = (this.#connection = new ServerConnection(options, mode))
    try {
      await connection.open(startTimeoutMs)
      return connection
    } catch (error) {
      if (mode !== 'legacy' || !(error instanceof ProtocolError)) throw error
      await connection.close()
      if (this.#closed) throw error
      return this.#openConnection('auto')
    }
  }

  async #updateTools(connection: ServerConnection): Promise<void> {
    this.#woken = false
    const { tools, skipped } = await parseToolList(await connection.listTools())
    const alreadyLogged = new Set(this.skipped)
    this.skipped = this.#secrets.all.mask(skipped)
    for (const cause of this.skipped.filter((line) => !alreadyLogged.has(line))) {
      this.#options.logger.warn({ server: this.name }, `An MCP tool was skipped. ${cause}`)
    }
    this.tools = tools.map((listed) => ({
      name: `${this.name}__${listed.name}`,
      description: this.#secrets.likely.mask(listed.description ?? ''),
      parameters: listed.inputSchema,
      readOnly: listed.annotations?.readOnlyHint === true,
      run: (args, context) => this.#callTool(listed, args, context),
    }))
  }

  async #callTool(tool: ListedTool, args: JsonObject, context: GoalToolContext): Promise<ToolResult> {
    const { signal } = context
    if (stringifyJson(JSON.parse(stringifyJson(args))) !== stringifyJson(args)) {
      return createErrorResult('An integer above 2^53 would reach an MCP server rounded; pass it as a string of digits')
    }
    const { likely, all } = this.#secrets
    const connection = await this.#getLiveConnection(signal, tool.annotations?.readOnlyHint === true)
    signal.throwIfAborted()
    if (!connection) return createErrorResult(`The MCP server ${this.name} is not available, so the call was not made`)
    try {
      const result = await connection.callTool(tool, args, signal, (step) => context.reportProgress(likely.mask(step)))
      this.#failureCount = 0
      return likely.mask(toToolResult(result))
    } catch (error) {
      signal.throwIfAborted()
      return createErrorResult(all.mask(getErrorMessage(error)))
    }
  }

  /** Pings before a call, so that no call is sent to a server that exited, hung or restarted while idle. */
  async #getLiveConnection(signal: AbortSignal, stopOnFailure: boolean): Promise<ServerConnection | undefined> {
    for (;;) {
      await this.waitUntilSettled(signal, stopOnFailure)
      const connection = this.#connection
      if (this.#closed || signal.aborted || this.status === 'failed') return undefined
      if (await connection?.ping()) return connection
    }
  }

  #setStatus(status: SupervisedServer['status']): void {
    this.status = status
    this.#events.emit('status')
  }

  #wake(): void {
    this.#woken = true
    this.#events.emit('wake')
  }

  async #sleepUntilWoken(milliseconds: number): Promise<void> {
    if (!this.#closed && !this.#woken) {
      const timer = setTimeout(() => this.#wake(), milliseconds)
      await once(this.#events, 'wake')
      clearTimeout(timer)
    }
    this.#woken = false
  }
}
