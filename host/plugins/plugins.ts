import type { Agent, AgentSource } from '../../core/agents/agent.ts'
import type { Permissions } from '../../core/agents/capabilities.ts'
import { getPluginPackageName, type AgentEntry, type RegistryItem } from '../../core/agents/registry.ts'
import type { DomainItem } from '../../core/questions/domains.ts'
import { getErrorMessage } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import type { Logger } from '../../core/util/logger.ts'
import { mergeRegistryItems, toDomainItems, validateAgentConfig } from '../../plugins/install/conflicts.ts'
import { validatePermissions } from '../../plugins/install/grants.ts'
import { formatPluginLabel } from '../../plugins/install/manifest.ts'
import { loadBundle, type Bundle, type PluginStore, type Release } from '../../plugins/install/plugin-store.ts'
import type { Program } from '../../plugins/sandbox/program.ts'
import type { Sandbox, SandboxHealth } from '../../plugins/sandbox/sandbox.ts'
import { AgentFiles } from './agent-files.ts'

export interface AgentStatus {
  /** The hash of the bundle that the agent runs, if it is an installed plugin. */
  integrity?: string
  health: SandboxHealth
}

const ZERO_COUNTERS = { processes: 0, calls: 0, failures: 0, restarts: 0 }

/** The source of sandboxed agents: installed plugins, and files in the configs directory. */
export class Plugins implements AgentSource {
  readonly store: PluginStore
  readonly #files: AgentFiles
  readonly #logger: Logger
  /** By agent name. A reload that does not change a plugin reuses its sandbox and its process. */
  readonly #sandboxes = new Map<string, { program: Program; settings: string; sandbox: Sandbox }>()
  /** Includes the sandboxes of earlier versions, whose processes run until their calls end and they become idle. */
  readonly #activeSandboxes = new Set<Sandbox>()
  readonly #bundles = new Map<string, Bundle>()
  readonly #statusGetters = new WeakMap<Agent, () => AgentStatus>()
  #releases: readonly Release[] = []

  constructor(store: PluginStore, configsDirectory: string, logger: Logger) {
    this.store = store
    this.#files = new AgentFiles(configsDirectory)
    this.#logger = logger
  }

  /** Returns a value that changes whenever a reload would produce different agents. */
  getStamp(): string {
    return `${this.store.getStamp()}:${this.#files.countEdits()}`
  }

  /** Reads the lock at the start of a configuration load. Later calls of `load` use the same releases. */
  async readRegistryItems(declared: readonly RegistryItem[]): Promise<RegistryItem[]> {
    const before = this.#releases.map(({ integrity }) => integrity)
    this.#releases = (await this.store.readLock()).map(({ current }) => current)
    const installed = this.#releases.map(({ integrity }) => integrity)
    if (installed.join() !== before.join()) {
      this.#logger.info(`Installed plugins: ${this.#releases.map(formatPluginLabel).join(', ') || 'none'}`)
    }
    for (const integrity of this.#bundles.keys()) if (!installed.includes(integrity)) this.#bundles.delete(integrity)
    return mergeRegistryItems(declared, this.#releases)
  }

  getDomainItems(): DomainItem[] {
    return toDomainItems(this.#releases)
  }

  async load(entry: AgentEntry, block: JsonObject): Promise<Agent | undefined> {
    const plugin = getPluginPackageName(entry.module)
    if (plugin !== undefined) return this.#loadInstalled(plugin, entry, block)
    const program = await this.#files.load(entry.module)
    if (!program) return undefined
    const sandbox = await this.#getSandbox(entry, entry.module, program, {})
    return { run: (context) => sandbox.run(context) }
  }

  getAgentStatus(agent: Agent): AgentStatus | undefined {
    return this.#statusGetters.get(agent)?.()
  }

  async close(): Promise<void> {
    const latest = Array.from(this.#sandboxes.values(), ({ sandbox }) => sandbox)
    await Promise.all([...latest, ...this.#activeSandboxes].map((sandbox) => sandbox.close()))
  }

  async #loadInstalled(name: string, entry: AgentEntry, block: JsonObject): Promise<Agent> {
    const release = this.#releases.find((candidate) => candidate.name === name)
    if (!release) throw new Error(`it is not installed; run: andon plugin add ${name}`)
    const { integrity, description, permissions } = release

    let bundle: Bundle
    try {
      bundle = await loadBundle(this.store, release, this.#bundles.get(integrity))
    } catch (error) {
      // Only this agent fails, so that a corrupt bundle cannot prevent tickets.
      this.#logger.error(getErrorMessage(error))
      const health: SandboxHealth = { state: 'failing', ...ZERO_COUNTERS, lastError: getErrorMessage(error) }
      return this.#registerStatus({ description, run: () => Promise.reject(error) }, () => ({ integrity, health }))
    }
    this.#bundles.set(integrity, bundle)

    const { agentConfig, issues } = validateAgentConfig(bundle.manifest, entry.name, block)
    if (issues.length > 0) throw new Error(issues.join('; '))
    const sandbox = await this.#getSandbox(entry, formatPluginLabel(release), bundle.program, permissions)
    const agent: Agent = { description, permissions, run: (context) => sandbox.run(context, agentConfig) }
    return this.#registerStatus(agent, () => ({ integrity, health: sandbox.health }))
  }

  #registerStatus(agent: Agent, getStatus: () => AgentStatus): Agent {
    this.#statusGetters.set(agent, getStatus)
    return agent
  }

  async #getSandbox(entry: AgentEntry, label: string, program: Program, granted: Permissions): Promise<Sandbox> {
    const { name, isolation, timeoutSeconds, permissions = granted } = entry
    const [issue] = validatePermissions(permissions)
    if (issue) throw new Error(`permissions.${issue}`)
    // A reused context retains the data that it has read, so a change of grants needs a new sandbox.
    const settings = JSON.stringify([isolation, timeoutSeconds, permissions, entry.dependsOn])
    const cached = this.#sandboxes.get(name)
    if (cached?.program === program && cached.settings === settings) return cached.sandbox

    const module = await import('../../plugins/sandbox/sandbox.ts')
    const onProcessCountChange = (count: number): unknown =>
      this.#activeSandboxes[count > 0 ? 'add' : 'delete'](sandbox)
    const onFailure = (message: string): void => this.#logger.warn({ agent: name }, message)
    const options = { label, program, freshContext: isolation === 'run', timeoutSeconds }
    const sandbox = new module.Sandbox({ ...options, onProcessCountChange, onFailure })
    this.#sandboxes.set(name, { program, settings, sandbox })
    return sandbox
  }
}
