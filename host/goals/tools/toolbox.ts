import { setTimeout as sleep } from 'node:timers/promises'
import type { Config, ConfigProvider } from '../../../core/config/config.ts'
import type { ToolPolicy } from '../../../core/goals/goal.ts'
import { isOffered } from '../../../core/goals/policy.ts'
import type { GoalTool, ToolSource } from '../../../core/goals/tools.ts'
import type { Transcript } from '../../../core/goals/transcript.ts'
import type { ToolCall } from '../../../core/llm/chat.ts'
import { AndonError, getErrorMessage } from '../../../core/util/errors.ts'
import type { Logger } from '../../../core/util/logger.ts'
import type { Store } from '../../store/index.ts'

// How long a run on any host caches its user's disabled tools. `setEnabled` waits until those caches have expired.
const PREFERENCE_CACHE_MS = 25

export type FallbackTurn = { content: string; tool_calls: ToolCall[] }

interface ToolboxOptions {
  store: Store
  config: ConfigProvider
  /** The sources of the tools that are not built in. */
  toolSources: readonly ToolSource[]
  logger: Logger
}

/** The tools of one run. Each call returns the current set. */
export interface RunTools {
  listTools(): Promise<GoalTool[]>
  /** Like `listTools`, but first waits for the server of tool `name` if it is reconnecting. */
  listToolsAfterReconnect(name: string, signal: AbortSignal): Promise<GoalTool[]>
  getInstructions(offeredTools: readonly GoalTool[]): Promise<string[]>
  /** Creates the next turn if there is no model, the model fails, or `shouldBypassModel` returns true. */
  createFallbackTurn?(transcript: Transcript): FallbackTurn
  /** Whether to use `createFallbackTurn` although a model is configured. */
  shouldBypassModel?(transcript: Transcript): boolean
}

/** All tools that goals can use, and each user's disabled tools. */
export class Toolbox {
  readonly #options: ToolboxOptions
  readonly #createBuiltInTools: (config: Config) => readonly GoalTool[]
  readonly #builtInTools = new WeakMap<Config, readonly GoalTool[]>()

  constructor(options: ToolboxOptions, createBuiltInTools: (config: Config) => readonly GoalTool[]) {
    this.#options = options
    this.#createBuiltInTools = createBuiltInTools
  }

  /** If two tools have the same name, the earlier source wins, and built-in tools come first. */
  async listAllTools(runConfig?: Config): Promise<GoalTool[]> {
    const config = runConfig ?? (await this.#options.config.getCurrent())
    const builtInTools = this.#builtInTools.getOrInsertComputed(config, this.#createBuiltInTools)
    const sourceTools = await this.#querySources((source) => source.listTools())
    const byName = new Map<string, GoalTool>()
    for (const tool of [builtInTools, ...sourceTools].flat()) byName.getOrInsert(tool.name, tool)
    return [...byName.values()]
  }

  async getDisabledTools(username: string): Promise<ReadonlySet<string>> {
    return new Set(await this.#options.store.goals.preferences.listDisabledTools(username))
  }

  /** A disabled tool keeps its setting while its server is down, and can be enabled during that time. */
  async setEnabled(username: string, name: string, enabled: boolean): Promise<void> {
    const isAvailable = (await this.listAllTools()).some((tool) => tool.name === name)
    if (!isAvailable && !(await this.getDisabledTools(username)).has(name)) {
      throw new AndonError('NotFound', `There is no tool named ${JSON.stringify(name)}; see GET /api/available-tools`)
    }
    await this.#options.store.goals.preferences.setToolEnabled(username, name, enabled)
    await sleep(2 * PREFERENCE_CACHE_MS)
  }

  createRunTools(owner: string, policy: ToolPolicy, config: Config): RunTools {
    let disabled: ReadonlySet<string>
    let readAt = -Infinity
    const filterTools = async (tools: GoalTool[]): Promise<GoalTool[]> => {
      const now = performance.now()
      if (now - readAt >= PREFERENCE_CACHE_MS) {
        disabled = await this.getDisabledTools(owner)
        readAt = now
      }
      return tools.filter((tool) => !disabled.has(tool.name) && isOffered(tool, policy))
    }
    return {
      listTools: async () => filterTools(await this.listAllTools(config)),
      listToolsAfterReconnect: async (name, signal) => {
        let tools = await this.listAllTools(config)
        if (!tools.some((tool) => tool.name === name)) {
          await this.#querySources((source) => source.waitForReconnect?.(name, signal))
          tools = await this.listAllTools(config)
        }
        return filterTools(tools)
      },
      getInstructions: (offeredTools) =>
        this.#querySources((source) => source.getInstructions?.(new Set(offeredTools.map(({ name }) => name)))),
    }
  }

  async #querySources<Value>(query: (source: ToolSource) => Promise<Value | undefined> | undefined): Promise<Value[]> {
    const { toolSources, logger } = this.#options
    const results = await Promise.allSettled(toolSources.map(async (source) => query(source)))
    return results.flatMap((result) => {
      if (result.status === 'fulfilled') return result.value ? [result.value] : []
      logger.warn(`A tool source failed: ${getErrorMessage(result.reason)}`)
      return []
    })
  }
}
