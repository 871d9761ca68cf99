import type { LoadedAgent } from '../agents/agent.ts'
import { registryItemSchema, type Registry, type RegistryItem } from '../agents/registry.ts'
import type { LabelIndex } from '../detections/labels.ts'
import { sourcesSchema, type Source } from '../detections/sources.ts'
import { webhooksSchema, type WebhookItem } from '../incidents/webhooks.ts'
import type { Prompts } from '../llm/prompt-file.ts'
import { domainItemSchema, type Domain, type DomainItem } from '../questions/domains.ts'
import { analysisSchema, policySchema, ticketingSchema, type AgentsConfig } from '../rules/rules-config.ts'
import { getOwnValue, isJsonObject, type JsonObject } from '../util/json.ts'

/** An immutable snapshot of the configuration. A run uses the snapshot that it started with. */
export interface Config {
  /** Equal for equal configurations, also across restarts. */
  readonly digest: string
  /** All of `agents.yaml`. It can hold secrets, so agents receive only `shared`. */
  readonly file: AgentsFile
  readonly shared: AgentsConfig
  /** The classes that the configuration names. */
  readonly labels: LabelIndex
  /** The enabled agents. */
  readonly registry: Registry<LoadedAgent>
  /** Includes the disabled domains, since their flags are read for each question. */
  readonly domains: readonly Domain[]
  readonly prompts: Prompts
  /** Notes for the operator, such as keys that have no effect. */
  readonly notes: readonly string[]
  /** Warnings to add to each run's result. */
  readonly warnings: readonly string[]
}

export interface ConfigProvider {
  /** Returns the configuration on disk or, if that is invalid, the last valid one. */
  getCurrent(): Promise<Config>
}

/** `agents.yaml`. Other keys are accepted: real files carry many. A required key with a default may be left out. */
export const agentsFileSchema = {
  type: 'object',
  required: ['use_case_id'],
  properties: {
    use_case_id: { type: 'string', minLength: 1 },
    analysis: analysisSchema,
    policy: policySchema,
    evidence: { type: 'object', default: {}, properties: { retention_frames: {} } },
    ticketing: ticketingSchema,
    agent_registry: { type: 'array', default: [], maxItems: 1000, items: registryItemSchema },
    domain_agents: { type: ['array', 'null'], maxItems: 1000, items: domainItemSchema },
    sources: sourcesSchema,
    webhooks: webhooksSchema,
  },
} as const

/** The file once it is validated and its defaults are filled in. */
export interface AgentsFile extends Omit<AgentsConfig, 'fallback'> {
  agent_registry: RegistryItem[]
  domain_agents?: DomainItem[] | null
  sources?: Source[]
  webhooks?: WebhookItem[]
  [block: string]: unknown
}

/** Returns the block of `file` that is named `agent`, or an empty object. */
export function getAgentBlock(file: AgentsFile, agent: string): JsonObject {
  const block = getOwnValue(file, agent)
  return isJsonObject(block) ? block : {}
}
