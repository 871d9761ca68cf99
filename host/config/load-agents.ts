import type { Agent, AgentSource, LoadedAgent } from '../../core/agents/agent.ts'
import type { AgentEntry, Registry } from '../../core/agents/registry.ts'
import { getAgentBlock, type AgentsFile } from '../../core/config/config.ts'
import {
  DEFAULT_DOMAINS,
  toDomainEntry,
  validateDomain,
  type Domain,
  type DomainItem,
} from '../../core/questions/domains.ts'
import { getVariable, type Environment } from '../../core/settings/environment.ts'
import { flag } from '../../core/settings/setting-parsers.ts'
import { AndonError, getErrorMessage, type ValidationIssue } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import { prefixIssuePaths } from '../../core/util/schema.ts'

export interface LoadedAgents {
  registry: Registry<LoadedAgent>
  warnings: string[]
  issues: { agent: string; key: string; msg: string }[]
}

export async function loadAgent(
  sources: readonly AgentSource[],
  entry: AgentEntry,
  agentConfig: JsonObject,
): Promise<Agent> {
  for (const source of sources) {
    const agent = await source.load(entry, agentConfig)
    if (agent) return agent
  }
  throw new Error('there is no such module; use a built-in such as builtin:policy, or plugin:<package>')
}

/** Loads the enabled agents. The module of a disabled agent is never loaded. */
export async function loadAgents(
  declared: Registry,
  file: AgentsFile,
  sources: readonly AgentSource[],
  environment: Environment,
): Promise<LoadedAgents> {
  const registry = new Map<string, LoadedAgent>()
  const loaded: LoadedAgents = { registry, warnings: [], issues: [] }
  const disabled = new Set<string>()
  for (const entry of declared.values()) {
    const { name, module, enabledFlag } = entry
    try {
      if (enabledFlag && !flag(true)(getVariable(environment, enabledFlag))) disabled.add(name)
    } catch (error) {
      const msg = `of "${name}" names ${enabledFlag}, which must be ${getErrorMessage(error)}`
      loaded.issues.push({ agent: name, key: 'enabled_flag', msg })
    }
    const blockedBy = entry.dependsOn.find((dependency) => disabled.has(dependency))
    if (blockedBy !== undefined && !disabled.has(name)) {
      loaded.warnings.push(`The agent "${name}" is off, because it depends on "${blockedBy}", which is turned off`)
      disabled.add(name)
    }
    if (disabled.has(name)) continue

    const agentConfig = getAgentBlock(file, name)
    try {
      const agent = await loadAgent(sources, entry, agentConfig)
      registry.set(name, { ...entry, description: entry.description ?? agent.description, agent, agentConfig })
    } catch (error) {
      const msg = `"${module}" of "${name}" does not load: ${getErrorMessage(error)}`
      loaded.issues.push({ agent: name, key: 'module', msg })
    }
  }
  return loaded
}

function createLazyDomain(item: DomainItem, file: AgentsFile, sources: readonly AgentSource[]): Domain {
  let loading: Promise<Agent> | undefined
  const load = async (): Promise<Agent> => {
    try {
      return (domain.loadedAgent = await loadAgent(sources, domain, domain.agentConfig))
    } catch (error) {
      loading = undefined
      throw new AndonError('ConfigError', `"${item.module}" of "${item.name}" does not load: ${getErrorMessage(error)}`)
    }
  }
  const domain: Domain = {
    ...toDomainEntry(item),
    agentConfig: getAgentBlock(file, item.name),
    // Omits the agent's `close`, because all questions share the agent.
    createAgent: async () => {
      const agent = await (loading ??= load())
      return { permissions: agent.permissions, run: (context) => agent.run(context) }
    },
  }
  return domain
}

/** Merges the default domains, those of plugins and those of `agents.yaml`. For equal `domain`, the later one wins. */
export function loadDomains(
  file: AgentsFile,
  pluginDomains: readonly DomainItem[],
  batchAgents: readonly { name: string }[],
  { sources, environment }: { sources: readonly AgentSource[]; environment: Environment },
): { domains: Domain[]; issues: ValidationIssue[] } {
  const available = [...DEFAULT_DOMAINS, ...pluginDomains]
  // An entry for a built-in or plugin module needs only the keys that it overrides.
  const declared = (file.domain_agents ?? []).map((item) => ({
    ...available.find(({ module }) => module === item.module),
    ...item,
  }))
  const undeclared = pluginDomains.filter(({ module }) => !declared.some((item) => item.module === module))
  const itemsByDomain = new Map([...DEFAULT_DOMAINS, ...undeclared, ...declared].map((item) => [item.domain, item]))
  const items = [...itemsByDomain.values()]
  const issues = items.flatMap((item) => {
    const index = declared.indexOf(item)
    // Only a declared domain is checked for name conflicts, so a batch agent may have the name of a default domain.
    const namedItems = index < 0 ? [] : [...batchAgents, ...items]
    return prefixIssuePaths([index < 0 ? item.name : index], validateDomain(item, namedItems, environment))
  })
  return {
    domains: items.map((item) => createLazyDomain(item, file, sources)),
    issues: prefixIssuePaths(['domain_agents'], issues),
  }
}
