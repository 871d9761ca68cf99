import { PLUGIN_MODULE_PREFIX } from '../../core/agents/registry.ts'
import type { ConfigProvider } from '../../core/config/config.ts'
import { AndonError } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import type { Installer } from '../../plugins/install/installer.ts'
import { formatPluginLabel } from '../../plugins/install/manifest.ts'
import { serializeRelease, type InstalledPlugin } from '../../plugins/install/plugin-store.ts'
import type { Plugins } from './plugins.ts'

/** A plugin as `andon plugin list --json` and the REST API show it. */
export function toPluginView({ current, previous }: InstalledPlugin): JsonObject {
  const { dependsOn, installedAt, ...rest } = serializeRelease(current)
  return { ...rest, depends_on: dependsOn, installed_at: installedAt, previous_version: previous?.version ?? null }
}

export interface AddRequest {
  spec: string
  integrity?: string
  /** The grants that the caller approves, as the 409 response listed them, or true to approve all. */
  approve?: string[] | boolean
}

export class GrantApprovalRequired extends AndonError {
  readonly grants: readonly string[]

  constructor(label: string, grants: readonly string[]) {
    super('Conflict', `${label} asks for these grants; to agree, send them back as "approve"`)
    this.grants = grants
  }
}

/** The operations of the `/api/plugins` routes. */
export class PluginAdmin {
  readonly #plugins: Plugins
  readonly #config: ConfigProvider

  constructor(plugins: Plugins, config: ConfigProvider) {
    this.#plugins = plugins
    this.#config = config
  }

  async list(): Promise<JsonObject[]> {
    return Promise.all((await this.#plugins.store.readLock()).map((installed) => this.#toView(installed)))
  }

  async add({ spec, integrity, approve: approved = [] }: AddRequest): Promise<JsonObject> {
    const installer = await this.#createInstaller()
    const installed = await installer.add(spec, {
      integrity,
      approve(manifest, grants) {
        if (approved === true || (approved && grants.every((grant) => approved.includes(grant)))) return
        throw new GrantApprovalRequired(formatPluginLabel(manifest), grants)
      },
    })
    return this.#toView(installed)
  }

  async rollback(name: string): Promise<JsonObject> {
    return this.#toView(await (await this.#createInstaller()).rollback(name))
  }

  async remove(name: string): Promise<void> {
    await (await this.#createInstaller()).remove(name)
  }

  /** Adds the health of each agent of the running host that uses the plugin. */
  async #toView(installed: InstalledPlugin): Promise<JsonObject> {
    const { registry, domains } = await this.#config.getCurrent()
    const { name, integrity } = installed.current
    const domainAgents = domains.flatMap((entry) => (entry.loadedAgent ? { ...entry, agent: entry.loadedAgent } : []))
    const agents = [...registry.values(), ...domainAgents].flatMap(({ name: agent, module, agent: loaded }) => {
      const status = module === PLUGIN_MODULE_PREFIX + name ? this.#plugins.getAgentStatus(loaded) : undefined
      if (!status) return []
      const { lastError, ...health } = status.health
      return { name: agent, up_to_date: status.integrity === integrity, ...health, last_error: lastError }
    })
    return { ...toPluginView(installed), agents }
  }

  async #createInstaller(): Promise<Installer> {
    const module = await import('../../plugins/install/installer.ts')
    return new module.Installer(this.#plugins.store, async () => (await this.#config.getCurrent()).file)
  }
}
