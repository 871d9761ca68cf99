import { isDeepStrictEqual } from 'node:util'
import type { McpServerState } from '../../core/goals/tool-admin.ts'
import type { GoalTool, ToolSource } from '../../core/goals/tools.ts'
import type { Environment } from '../../core/settings/environment.ts'
import { getErrorMessage } from '../../core/util/errors.ts'
import { isDisabled, parseServerConfig, type ServerConfig } from './config.ts'
import type { ServerOptions, SupervisedServer } from './server.ts'

/** The maximum time that goals wait for a newly started server. */
const STARTUP_WAIT_MS = 10_000

const waitForStartup = (server: SupervisedServer): Promise<void> =>
  server.waitUntilSettled(AbortSignal.timeout(STARTUP_WAIT_MS), true)

/** The configured servers, as a source of tools named `<server>__<tool>`. */
export class McpServers implements ToolSource {
  readonly #environment: Environment
  readonly #options: ServerOptions
  readonly #running = new Map<string, SupervisedServer>()
  /** The entries that are not started, by name. The value is the validation error, or undefined if it is disabled. */
  #inactive = new Map<string, string | undefined>()
  #started: Promise<unknown> = Promise.resolve()

  constructor(environment: Environment, options: ServerOptions) {
    this.#environment = environment
    this.#options = options
  }

  /** Starts and stops servers to match `entries`. An unchanged entry keeps its process. Calls must not overlap. */
  async applyEntries(entries: ReadonlyMap<string, unknown>): Promise<void> {
    const configs = this.#parseEntries(entries)
    const isOutdated = ({ name, config }: SupervisedServer): boolean => !isDeepStrictEqual(configs.get(name), config)
    const outdated = [...this.#running.values()].filter(isOutdated)
    // The old process is stopped first, since the new one may need its files or ports.
    await Promise.all(outdated.map((server) => server.close()))
    const serverModule = configs.size > 0 ? await import('./server.ts') : undefined
    for (const { name } of outdated) this.#running.delete(name)
    const starts = [...configs].flatMap(([name, config]) => {
      if (this.#running.has(name)) return []
      const server = new serverModule!.SupervisedServer(name, config, this.#options)
      this.#running.set(name, server)
      return waitForStartup(server)
    })
    this.#started = Promise.all([this.#started, ...starts]).then(() => {})
  }

  /** Makes every server list its tools again, and reconnects the failed ones immediately. */
  refresh(): void {
    for (const server of this.#running.values()) server.refresh()
  }

  /** Waits up to `STARTUP_WAIT_MS` until `serverName`, or by default every server, is connected or has failed. */
  async waitUntilSettled(serverName?: string): Promise<void> {
    const servers = [...this.#running.values()].filter(({ name }) => name === (serverName ?? name))
    await Promise.all(servers.map(waitForStartup))
  }

  async listTools(): Promise<GoalTool[]> {
    await this.#started
    return [...this.#running.values()].flatMap(({ status, tools }) => (status === 'failed' ? [] : tools))
  }

  async waitForReconnect(toolName: string, signal: AbortSignal): Promise<void> {
    await this.#running.get(toolName.split('__')[0]!)?.waitUntilSettled(signal, false)
  }

  /** Omits arguments, URL paths and the values of variables and headers, since any of them may be a secret. */
  getServerState(name: string): Omit<McpServerState, 'source'> {
    const server = this.#running.get(name)
    if (!server) {
      const error = this.#inactive.get(name) ?? null
      const status = error ? 'invalid' : this.#inactive.has(name) ? 'disabled' : 'connecting'
      return { name, status, error, tools: [], skipped_tools: [] }
    }
    const { address } = server.config
    return {
      name,
      status: server.status,
      error: server.error ?? null,
      transport: address.transport,
      ...(address.transport === 'stdio'
        ? { command: address.command, env_names: Object.keys(address.env ?? {}) }
        : { origin: new URL(address.url).origin, header_names: Object.keys(address.headers) }),
      tools: server.status === 'failed' ? [] : server.tools.map((tool) => tool.name),
      skipped_tools: server.skipped,
    }
  }

  close(): Promise<void> {
    return this.applyEntries(new Map())
  }

  #parseEntries(entries: ReadonlyMap<string, unknown>): Map<string, ServerConfig> {
    const configs = new Map<string, ServerConfig>()
    this.#inactive = new Map()
    for (const [name, entry] of entries) {
      try {
        if (isDisabled(entry)) this.#inactive.set(name, undefined)
        else configs.set(name, parseServerConfig(name, entry, this.#environment))
      } catch (error) {
        this.#inactive.set(name, `The entry is not valid: ${getErrorMessage(error)}`)
        this.#options.logger.error({ server: name }, `An MCP server was skipped. ${this.#inactive.get(name)}`)
      }
    }
    return configs
  }
}
