import { existsSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import type { McpServerState, McpState } from '../../../core/goals/tool-admin.ts'
import type { GoalTool, ToolSource } from '../../../core/goals/tools.ts'
import { getVariable, type Environment } from '../../../core/settings/environment.ts'
import { DEFAULTS_DIR, type Settings } from '../../../core/settings/settings.ts'
import { KeyedLock } from '../../../core/util/concurrency.ts'
import { AndonError, ConfigError, getErrorMessage, InvalidInput } from '../../../core/util/errors.ts'
import type { JsonObject } from '../../../core/util/json.ts'
import type { Logger } from '../../../core/util/logger.ts'
import { prefixIssuePaths } from '../../../core/util/schema.ts'
import { isDisabled, MAX_SERVERS, parseServerConfig, parseServersFile } from '../../../plugins/mcp/config.ts'
import { McpServers } from '../../../plugins/mcp/index.ts'
import { readConfigFile } from '../../config/config-files.ts'
import type { McpServerStore } from '../../store/key-value-stores.ts'

/** The maximum delay before this host sees a server that another host added or removed. */
const SYNC_INTERVAL_MS = 1000

interface McpConfigFile {
  path: string
  /** The variables that `${NAME}` in an entry can refer to. */
  environment: Environment
  /** Returns the unparsed server entries by name. Throws a `ConfigError` if the file is invalid. */
  readEntries(): Promise<Map<string, unknown>>
}

function createMcpConfigFile(settings: Settings, environment: Environment): McpConfigFile {
  const { DATA_DIR, OUTPUT_DIR, USE_CASE_CONFIGS_DIR, MCP_CONFIG_PATH } = settings
  const APP_ROOT = getVariable(environment, 'APP_ROOT') ?? dirname(DEFAULTS_DIR)
  const path = MCP_CONFIG_PATH ?? join(USE_CASE_CONFIGS_DIR, 'mcp-config.json')
  return {
    path,
    environment: { ...environment, APP_ROOT, DATA_DIR, OUTPUT_DIR, USE_CASE_CONFIGS_DIR },
    async readEntries() {
      const shouldRead = MCP_CONFIG_PATH !== undefined || existsSync(path)
      return parseServersFile(path, shouldRead ? await readConfigFile(path, 'MCP_CONFIG_PATH') : '')
    },
  }
}

/** Throws a `ConfigError` that lists each invalid entry. Starts no server. */
export async function validateMcpConfigFile(settings: Settings, environment: Environment): Promise<void> {
  const file = createMcpConfigFile(settings, environment)
  const issues: string[] = []
  for (const [name, entry] of await file.readEntries()) {
    try {
      if (!isDisabled(entry)) parseServerConfig(name, entry, file.environment)
    } catch (error) {
      issues.push(`${file.path}: server ${name}: ${getErrorMessage(error)}`)
    }
  }
  if (issues.length > 0) throw new ConfigError(issues)
}

export interface RegistryOptions {
  settings: Settings
  environment: Environment
  logger: Logger
  store: McpServerStore
}

/** Runs the MCP servers of the read-only configuration file, and those that admins added to the store. */
export class McpRegistry implements ToolSource {
  readonly #options: RegistryOptions & { file: McpConfigFile }
  readonly #servers: McpServers
  readonly #lock = new KeyedLock()
  #fileEntries = new Map<string, unknown>()
  #appliedEntries = new Map<string, unknown>()
  #fileError: string | null = null
  #lastSync: Promise<void> | undefined
  #syncedAt = -Infinity
  #closed = false

  constructor(options: RegistryOptions) {
    const { settings, environment, logger } = options
    const file = createMcpConfigFile(settings, environment)
    this.#options = { ...options, file }
    const startTimeoutMs = settings.MCP_START_SECONDS * 1000
    const responseTimeoutMs = settings.MCP_ANSWER_SECONDS * 1000
    this.#servers = new McpServers(file.environment, { startTimeoutMs, responseTimeoutMs, logger })
  }

  /** Servers start on first use, so a program that only runs batches starts none. */
  async start(): Promise<void> {
    if (performance.now() - this.#syncedAt > SYNC_INTERVAL_MS) {
      this.#syncedAt = performance.now()
      // While the store is unavailable, the current servers keep running.
      this.#lastSync = this.#sync(this.#lastSync ? undefined : () => this.#readFile()).catch(() => {})
    }
    await this.#lastSync
  }

  async listTools(): Promise<GoalTool[]> {
    await this.start()
    return this.#servers.listTools()
  }

  async waitForReconnect(name: string, signal: AbortSignal): Promise<void> {
    await this.start()
    await this.#servers.waitForReconnect(name, signal)
  }

  async getState(): Promise<McpState> {
    await this.start()
    const servers = Array.from(this.#appliedEntries.keys(), (name) => this.#getServerState(name))
    return { servers, error: this.#fileError }
  }

  async refresh(): Promise<McpState> {
    await this.start()
    this.#servers.refresh()
    await this.#sync(() => this.#readFile())
    if (this.#fileError) throw new InvalidInput([{ type: 'config', loc: [], msg: this.#fileError }])
    await this.#servers.waitUntilSettled()
    return this.getState()
  }

  async add(name: string, entry: JsonObject): Promise<McpServerState> {
    try {
      parseServerConfig(name, entry, this.#options.file.environment)
    } catch (error) {
      throw error instanceof InvalidInput ? new InvalidInput(prefixIssuePaths(['body'], error.issues)) : error
    }
    await this.start()
    await this.#sync(async () => {
      if (this.#appliedEntries.size >= MAX_SERVERS) {
        throw new AndonError('Conflict', `There are ${MAX_SERVERS} servers; remove one first`)
      }
      if (this.#fileEntries.has(name) || !(await this.#options.store.add(name, entry))) {
        throw new AndonError('Conflict', `There is a server named ${name}; remove it first`)
      }
    })
    await this.#servers.waitUntilSettled(name)
    return this.#getServerState(name)
  }

  async remove(name: string): Promise<void> {
    await this.start()
    await this.#sync(async () => {
      if (this.#fileEntries.has(name)) {
        throw new AndonError('Conflict', `${name} comes from ${this.#options.file.path}; remove it there, then refresh`)
      }
      if (!(await this.#options.store.remove(name))) throw new AndonError('NotFound', `Server ${name} not found`)
    })
  }

  close(): Promise<void> {
    this.#closed = true
    return this.#lock.runExclusive('', () => this.#servers.close())
  }

  /** Runs `change`, then starts and stops servers to match the file and the store. */
  #sync(change?: () => Promise<void>): Promise<void> {
    return this.#lock.runExclusive('', async () => {
      await change?.()
      const entries = new Map([...(await this.#options.store.list()), ...this.#fileEntries])
      if (this.#closed || isDeepStrictEqual(entries, this.#appliedEntries)) return
      await this.#servers.applyEntries(entries)
      this.#appliedEntries = entries
    })
  }

  #getServerState(name: string): McpServerState {
    return { ...this.#servers.getServerState(name), source: this.#fileEntries.has(name) ? 'file' : 'api' }
  }

  async #readFile(): Promise<void> {
    const { file, logger } = this.#options
    try {
      this.#fileEntries = await file.readEntries()
      this.#fileError = null
    } catch (error) {
      this.#fileError = error instanceof ConfigError ? error.issues.join('\n') : getErrorMessage(error)
      logger.error(`The MCP configuration file was not applied: ${this.#fileError}`)
    }
  }
}
