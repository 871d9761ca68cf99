import { existsSync } from 'node:fs'
import type { AgentSource, LoadedAgent } from '../../core/agents/agent.ts'
import { buildRegistry, type Registry, type RegistryItem } from '../../core/agents/registry.ts'
import { ConfigDocument } from '../../core/config/config-document.ts'
import { agentsFileSchema, type AgentsFile, type Config } from '../../core/config/config.ts'
import { listUnusedKeys } from '../../core/config/schema-traversal.ts'
import type { LabelIndex } from '../../core/detections/labels.ts'
import { validateSources } from '../../core/detections/sources.ts'
import { validateWebhooks } from '../../core/incidents/webhooks.ts'
import type { Domain, DomainItem } from '../../core/questions/domains.ts'
import { listClassNameNotes, unifyClassNames } from '../../core/rules/class-names.ts'
import { policyFileSchema, type AgentsConfig, type FallbackRules } from '../../core/rules/rules-config.ts'
import { parseSeverity } from '../../core/rules/severity.ts'
import type { Environment } from '../../core/settings/environment.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { awaitAllConfigParts, ConfigError } from '../../core/util/errors.ts'
import { stringifyJson } from '../../core/util/json.ts'
import { createValidator, prefixIssuePaths } from '../../core/util/schema.ts'
import { computeShortHash } from '../../core/util/text.ts'
import { getPolicyPath, readConfigFile } from './config-files.ts'
import { loadAgents, loadDomains } from './load-agents.ts'
import { loadPrompts } from './load-prompts.ts'

export interface ConfigOptions {
  settings: Settings
  environment: Environment
  sources: readonly AgentSource[]
  plugins: {
    getStamp(): string
    readRegistryItems(declared: readonly RegistryItem[]): Promise<RegistryItem[]>
    getDomainItems(): DomainItem[]
  }
}

const BUILTIN_MODULE = /^(?:builtin:|src\.agents\.)/

const validateAgentsFile = createValidator(agentsFileSchema, { coerce: true })
const validatePolicyFile = createValidator(policyFileSchema, { coerce: true })

function describeUnusedKeys(path: string, keys: readonly string[]): string[] {
  return keys.length > 0 ? [`${path}: these keys have no effect: ${keys.join(', ')}`] : []
}

const THRESHOLD_PATH =
  /^(?:(?:per_class_)?thresholds\..+|min_conf_global|policy\.alert_threshold|analysis\.min_confidence|ticketing\.priority_rules\..+\.confidence_threshold)$/s

function listNullThresholds(document: ConfigDocument): string[] {
  const msg = 'is null, so the default applies; give a number from 0 to 1, or remove the key'
  const paths = document.nullPaths.filter((loc) => THRESHOLD_PATH.test(loc.join('.')))
  return paths.map((loc) => document.describeIssue({ type: 'null', loc, msg }))
}

async function loadRules(settings: Settings): Promise<{ fallback: FallbackRules; notes: string[] }> {
  const path = getPolicyPath(settings)
  const isMissing = !settings.FALLBACK_POLICY_PATH && !existsSync(path)
  const text = isMissing ? '{}' : await readConfigFile(path, 'FALLBACK_POLICY_PATH')
  const document = new ConfigDocument(path, text, 'json')
  const fallback = document.read(validatePolicyFile, policyFileSchema) as FallbackRules
  const notes = isMissing
    ? [`${path} does not exist, so every class has policy.alert_threshold and the action MONITOR`]
    : listNullThresholds(document)
  return { fallback, notes }
}

function toAgentsConfig(file: AgentsFile, fallback: FallbackRules): AgentsConfig {
  const { use_case_id, analysis, policy, evidence, ticketing } = file
  return { use_case_id, analysis, policy, evidence, ticketing, fallback }
}

/** Reads only the classes that the configuration names, without loading any agent. */
export async function loadLabels(settings: Settings): Promise<LabelIndex> {
  const [{ file }, { fallback }] = await awaitAllConfigParts([readAgentsFile(settings), loadRules(settings)])
  return unifyClassNames(toAgentsConfig(file, fallback))
}

interface LoadedAgentsFile {
  document: ConfigDocument
  file: AgentsFile
  registry: Registry<LoadedAgent>
  domains: Domain[]
  warnings: string[]
  unusedKeys: string[]
}

export async function readAgentsFile(settings: Settings): Promise<{ document: ConfigDocument; file: AgentsFile }> {
  const path = settings.AGENTS_CONFIG_PATH
  const document = new ConfigDocument(path, await readConfigFile(path, 'AGENTS_CONFIG_PATH'), 'yaml')
  return { document, file: document.read(validateAgentsFile, agentsFileSchema) as AgentsFile }
}

async function loadAgentsFile({ settings, environment, sources, plugins }: ConfigOptions): Promise<LoadedAgentsFile> {
  const { document, file } = await readAgentsFile(settings)
  const items = await plugins.readRegistryItems(file.agent_registry)
  const { domains, issues: domainIssues } = loadDomains(file, plugins.getDomainItems(), items, { sources, environment })

  const declared = buildRegistry(items)
  const { registry, warnings, issues: loadIssues } = await loadAgents(declared.registry, file, sources, environment)
  const moduleIssues = loadIssues.map(({ agent, key, msg }) => {
    return { type: 'registry', loc: [items.findIndex(({ name }) => name === agent), key], msg }
  })
  const issues = [
    ...prefixIssuePaths(['agent_registry'], [...declared.issues, ...moduleIssues]),
    ...domainIssues,
    ...validateSources(file),
    ...validateWebhooks(file, environment),
  ]
  if (issues.length > 0) throw new ConfigError(issues.map((issue) => document.describeIssue(issue)))

  const unknownTiers = Object.keys(file.ticketing.priority_rules).filter((tier) => !parseSeverity(tier))
  const isAgentName = (key: string): boolean => declared.registry.has(key) || domains.some(({ name }) => name === key)
  const unusedKeys = [
    ...listUnusedKeys(file, agentsFileSchema).filter((key) => !isAgentName(key)),
    ...unknownTiers.map((tier) => `ticketing.priority_rules.${tier}`),
  ]
  return { document, file, registry, domains, warnings, unusedKeys }
}

/** Reads the configuration from disk. Throws a `ConfigError` that lists the issues of every file. */
export async function loadConfig(options: ConfigOptions): Promise<Config> {
  const [agents, rules] = await awaitAllConfigParts([loadAgentsFile(options), loadRules(options.settings)])
  const { document, file, registry, domains, warnings } = agents
  const { settings } = options
  const shared = toAgentsConfig(file, rules.fallback)
  const defaultedKeys = document.has(['policy', 'critical_classes']) ? [] : ['policy.critical_classes']
  const classNotes = listClassNameNotes(shared, defaultedKeys)
  const labels = unifyClassNames(shared)
  // Any agent can read `shared` as `context.config`, so with a custom one no key in it is known to be unused.
  const hasCustomAgent = [...registry.values(), ...domains].some(({ module }) => !BUILTIN_MODULE.test(module))
  const isUnread = (key: string): boolean => !hasCustomAgent || !Object.hasOwn(shared, key.split('.')[0]!)
  const unusedPolicyKeys = hasCustomAgent ? [] : listUnusedKeys(rules.fallback, policyFileSchema)
  const keyNotes = [
    ...describeUnusedKeys(settings.AGENTS_CONFIG_PATH, agents.unusedKeys.filter(isUnread)),
    ...describeUnusedKeys(getPolicyPath(settings), unusedPolicyKeys),
  ]
  const { prompts, notes } = await loadPrompts(settings, file.use_case_id, registry, domains)
  const entries = Array.from(registry.values(), (entry) => ({ ...entry, agent: undefined }))
  return {
    digest: computeShortHash(stringifyJson([shared, entries, settings.LLM_MODE])),
    file,
    shared,
    labels,
    registry,
    domains,
    prompts,
    notes: [...keyNotes, ...listNullThresholds(document), ...rules.notes, ...classNotes, ...notes],
    warnings,
  }
}
