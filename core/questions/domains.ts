import type { Static } from 'typebox'
import type { Agent } from '../agents/agent.ts'
import { permissionsSchema } from '../agents/capabilities.ts'
import { toAgentEntry, validateAgentName, type AgentEntry } from '../agents/registry.ts'
import { getVariable, type Environment } from '../settings/environment.ts'
import { flag, number, type Setting } from '../settings/setting-parsers.ts'
import { ConfigError, getErrorMessage, type ValidationIssue } from '../util/errors.ts'
import type { JsonObject } from '../util/json.ts'

const DEFAULT_CONFIDENCE_THRESHOLD = 0.6

const nameSchema = { type: 'string', minLength: 1, maxLength: 214 } as const

/** The properties that declare a domain agent, in `agents.yaml` and in a plugin's manifest. */
export const domainProperties = {
  domain: { type: 'string', maxLength: 64, pattern: '^[a-z][a-z0-9]*(?:_[a-z0-9]+)*$' },
  keywords: { type: 'array', maxItems: 1000, items: nameSchema },
  tools: { type: 'array', maxItems: 100, items: { ...nameSchema, pattern: '^\\P{C}+$' } },
} as const

export const domainItemSchema = {
  type: 'object',
  required: ['name', 'domain', 'module'],
  properties: {
    ...domainProperties,
    name: nameSchema,
    module: { type: 'string', minLength: 1 },
    description: { type: 'string', maxLength: 2000 },
    enabled_flag: nameSchema,
    prompt_section: nameSchema,
    timeout_seconds: { type: 'number', exclusiveMinimum: 0, maximum: 86_400 },
    permissions: permissionsSchema,
    isolation: { enum: ['run', 'shared'] },
  },
} as const

export type DomainItem = Static<typeof domainItemSchema>

/** Answers every question that is not routed to another domain. */
export const FALLBACK_DOMAIN = 'kb_answer'
/** Runs only on escalation, and never answers a question directly. */
export const HELPDESK_DOMAIN = 'helpdesk'
export const HELPDESK_MODULE = 'builtin:helpdesk'

export const DEFAULT_DOMAINS: readonly DomainItem[] = [
  {
    name: 'kb_answer',
    domain: FALLBACK_DOMAIN,
    module: 'builtin:kb_answer',
    description: 'Answers from the manuals: how to do something, what a fault means, what a limit is',
    tools: ['search_manuals'],
    // The first question waits for the manuals to be indexed, and the model has a timeout of its own.
    timeout_seconds: 600,
  },
  {
    name: 'helpdesk',
    domain: HELPDESK_DOMAIN,
    module: HELPDESK_MODULE,
    description: 'For an operator who wants a person, a ticket or a repair, or whom the manuals did not help',
    enabled_flag: 'HELPDESK_AGENT_ENABLED',
    tools: ['retry_kb', 'search_existing_issues', 'file_ticket', 'web_search'],
    // prettier-ignore
    keywords: [
      'helpdesk', 'help desk', 'escalate', 'technician', 'open a ticket', 'file a ticket', 'raise a ticket',
      'create a ticket', 'ticket', 'report a problem', 'report an issue', 'talk to a person', 'speak to a person',
      'talk to someone', 'speak to someone', 'contact support', 'still does not work', 'still not working',
      'cannot log in', 'who can fix',
    ],
  },
]

/** An agent instance that answers one question. */
export interface DomainAgent extends Agent {
  /** Called once when the question ends, whatever its outcome. */
  close?(): unknown
}

export interface DomainEntry extends AgentEntry {
  domain: string
  description: string
  keywords: readonly string[]
  tools: readonly string[]
}

export interface Domain extends DomainEntry {
  agentConfig: JsonObject
  /** Called for each question. The first call loads the module. */
  createAgent(): Promise<DomainAgent>
  /** The module's agent, after the first `createAgent` call. */
  loadedAgent?: Agent
}

/** The argument of `registerAgent`. `module` is called for each question, and its agent runs unsandboxed. */
export interface DomainSpec extends Omit<DomainItem, 'module'> {
  module: () => DomainAgent | Promise<DomainAgent>
}

/** An entry of `GET /agents/domains`. */
export interface DomainView {
  domain: string
  name: string
  description: string
  enabled: boolean
}

export function toDomainEntry(item: DomainItem): DomainEntry {
  const { domain, description = item.name, keywords = [], tools = [] } = item
  return { ...toAgentEntry(item), domain, description, keywords: [...keywords], tools: [...tools] }
}

function readSetting<Value>(environment: Environment, key: string, setting: Setting<Value>): Value {
  try {
    return setting(getVariable(environment, key))
  } catch (error) {
    throw new ConfigError([`${key} must be ${getErrorMessage(error)}`])
  }
}

export function isEnabled({ enabledFlag }: Pick<DomainEntry, 'enabledFlag'>, environment: Environment): boolean {
  return enabledFlag === undefined || readSetting(environment, enabledFlag, flag(false))
}

export function getConfidenceThreshold(domain: string, environment: Environment): number {
  return readSetting(environment, `ROUTER_${domain.toUpperCase()}_FLOOR`, number(DEFAULT_CONFIDENCE_THRESHOLD, 0, 1))
}

/** Checks what the schema cannot. `item` must not have the name of one of `otherAgents`, whose state it would share. */
export function validateDomain(
  item: DomainItem,
  otherAgents: readonly { name: string; domain?: string }[],
  environment: Environment,
): ValidationIssue[] {
  const getSettingError = (readValue: () => unknown): string | undefined => {
    try {
      return void readValue()
    } catch (error) {
      return `cannot be used: ${(error as ConfigError).issues[0]}`
    }
  }
  const hasNameConflict = otherAgents.some((other) => other.name === item.name && other.domain !== item.domain)
  const conflictMessage = hasNameConflict ? `"${item.name}" is taken; each agent needs its own name` : undefined
  const messages = {
    name: validateAgentName(item.name) ?? conflictMessage,
    domain: getSettingError(() => getConfidenceThreshold(item.domain, environment)),
    enabled_flag:
      item.enabled_flag && item.domain === FALLBACK_DOMAIN
        ? 'cannot be set for the fallback domain, which is always enabled'
        : getSettingError(() => isEnabled({ enabledFlag: item.enabled_flag }, environment)),
  }
  return Object.entries(messages).flatMap(([key, msg]) => (msg ? { type: 'registry', loc: [key], msg } : []))
}
