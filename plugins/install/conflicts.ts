// Combines installed plugins with the agents of agents.yaml, and finds conflicts between them.
import {
  buildRegistry,
  DEFAULT_REGISTRY,
  PLUGIN_MODULE_PREFIX,
  toOutputName,
  type RegistryItem,
} from '../../core/agents/registry.ts'
import { getAgentBlock, type AgentsFile } from '../../core/config/config.ts'
import { DEFAULT_DOMAINS, type DomainItem } from '../../core/questions/domains.ts'
import { formatIssue } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import { compileUntrustedSchema, prefixIssuePaths } from '../../core/util/schema.ts'
import { findSigningKeyConflict } from './grants.ts'
import type { Manifest } from './manifest.ts'
import type { Release } from './plugin-store.ts'

/** A result's `errors` use these names for the stages of a run that are not agents. */
const RESERVED_AGENT_NAMES = ['router', 'planner', 'pipeline', 'detection']

type PluginAgent = Pick<Release, 'name' | 'agent' | 'dependsOn' | 'domain'>

export function toRegistryItem({ name, agent, dependsOn }: PluginAgent): RegistryItem {
  return { name: agent, module: PLUGIN_MODULE_PREFIX + name, depends_on: [...dependsOn] }
}

/** Returns a domain entry for each of `plugins` that answers questions. */
export function toDomainItems(plugins: readonly Release[]): DomainItem[] {
  return plugins.flatMap(({ name, agent, domain, description, keywords, tools = [] }) => {
    const module = PLUGIN_MODULE_PREFIX + name
    return domain ? { name: agent, module, domain, description, keywords, tools: [...tools] } : []
  })
}

/** Merges `plugins` with the items `declared` in agents.yaml. An item without `depends_on` inherits its plugin's. */
export function mergeRegistryItems(declared: readonly RegistryItem[], plugins: readonly PluginAgent[]): RegistryItem[] {
  const items = plugins.filter(({ domain }) => !domain).map(toRegistryItem)
  if (declared.length === 0) return [...DEFAULT_REGISTRY, ...items]
  return declared.map((item) => ({
    ...item,
    depends_on: item.depends_on ?? items.find(({ module }) => module === item.module)?.depends_on,
  }))
}

/** Validates `block` against `configSchema`. Returns the issues, and a copy of `block` with the defaults filled in. */
export function validateAgentConfig(
  { configSchema }: Pick<Manifest, 'configSchema'>,
  agent: string,
  block: JsonObject,
): { agentConfig: JsonObject; issues: string[] } {
  if (!configSchema) return { agentConfig: block, issues: [] }
  const agentConfig = structuredClone(block)
  const issues = compileUntrustedSchema(configSchema)(agentConfig)
  return { agentConfig, issues: prefixIssuePaths([agent], issues).map(formatIssue) }
}

export function findNameConflict(agent: string, items: readonly RegistryItem[] = DEFAULT_REGISTRY): string | undefined {
  const isSameName = (name: string): boolean => name.toLowerCase() === agent.toLowerCase()
  const conflicting = items.find(({ name }) => isSameName(name) || isSameName(toOutputName(name)))
  if (conflicting) return `the agent name "${agent}" is taken by ${conflicting.module}`
  return RESERVED_AGENT_NAMES.some(isSameName) ? `the agent name "${agent}" is reserved` : undefined
}

/** Returns why the plugin of `manifest` cannot be installed beside `others`, or undefined if it can. */
export function findInstallConflict(manifest: Manifest, others: PluginAgent[], file: AgentsFile): string | undefined {
  const isOwn = ({ module }: RegistryItem): boolean => module === PLUGIN_MODULE_PREFIX + manifest.name
  const agents = [...DEFAULT_REGISTRY, ...others.map(toRegistryItem), ...file.agent_registry]
  const otherAgents = agents.filter((item) => !isOwn(item))
  const domains = [...DEFAULT_DOMAINS, ...(file.domain_agents ?? [])].filter((item) => !isOwn(item))
  const nameConflict = findNameConflict(manifest.agent, [...otherAgents, ...domains])
  if (nameConflict) return nameConflict
  const conflicting = manifest.domain && others.find(({ domain }) => domain === manifest.domain)
  if (conflicting) return `the domain ${manifest.domain} is taken by ${conflicting.name}; remove that first`

  const secretConflict = manifest.permissions.secrets?.map((name) => findSigningKeyConflict(name, file)).find(Boolean)
  if (secretConflict) return secretConflict

  const missing = manifest.dependsOn.find((dependency) => !otherAgents.some(({ name }) => name === dependency))
  if (missing !== undefined) return `it depends on the agent "${missing}", which is not installed; add that first`

  const entries = mergeRegistryItems(file.agent_registry, [...others, manifest]).filter(isOwn)
  const declared = file.domain_agents?.filter(isOwn) ?? []
  const domainEntries = manifest.domain && declared.length === 0 ? [{ name: manifest.agent }] : declared
  const issues = [...entries, ...domainEntries].flatMap(
    ({ name }) => validateAgentConfig(manifest, name, getAgentBlock(file, name)).issues,
  )
  return issues.length > 0 ? `it needs settings in agents.yaml: ${issues.join('; ')}` : undefined
}

/** Returns the first registry error that replacing the plugins `before` with `after` would introduce. */
export function findRegistryConflict(
  before: PluginAgent[],
  after: PluginAgent[],
  file: AgentsFile,
): string | undefined {
  const removed = before.filter(({ name }) => !after.some((plugin) => plugin.name === name))
  const removedModules = new Set(removed.map(({ name }) => PLUGIN_MODULE_PREFIX + name))
  for (const list of ['agent_registry', 'domain_agents'] as const) {
    const staleEntry = file[list]?.find(({ module }) => removedModules.has(module))
    if (staleEntry) return `${list} has the entry "${staleEntry.name}" for it; remove that entry first`
  }

  for (const { agent } of before.filter((old) => !after.some((plugin) => plugin.agent === old.agent))) {
    const dependent = after.find(({ dependsOn }) => dependsOn.includes(agent))
    if (dependent) return `the agent "${dependent.agent}" depends on "${agent}"; remove ${dependent.name} first`
  }

  const listIssues = (plugins: readonly PluginAgent[]): string[] =>
    buildRegistry(mergeRegistryItems(file.agent_registry, plugins)).issues.map(({ loc, msg }) => `${loc.at(-1)} ${msg}`)
  const existingIssues = listIssues(before)
  return listIssues(after).find((issue) => !existingIssues.includes(issue))
}
