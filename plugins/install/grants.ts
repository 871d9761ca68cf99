import type { Permissions } from '../../core/agents/capabilities.ts'
import type { AgentsFile } from '../../core/config/config.ts'
import { SETTINGS } from '../../core/settings/settings.ts'
import { getOwnValue, type JsonObject } from '../../core/util/json.ts'

const CONFIG_GRANT = /^config:(?!\d+$)([\w-]{1,64})$/
const HOST_AND_PORT = /^(?:[\w.-]{1,253}|\[[\da-f:.]+]):\d{1,5}$/i
const VARIABLE_NAME = /^[a-z_]\w{0,127}$/i

/** What an operator approves. `agent` and `dependsOn` count, since they select the data that the plugin reads. */
export interface Grants {
  agent: string
  permissions: Permissions
  dependsOn: readonly string[]
  domain?: string
  tools?: readonly string[]
}

/** Returns `host:port` in lower case, with the port even if it is the default for the protocol. */
export function getEndpoint(url: URL): string {
  return `${url.hostname}:${url.port || (url.protocol === 'https:' ? 443 : 80)}`
}

export function parseHttpUrl(text: unknown, base?: URL): URL | undefined {
  const url = typeof text === 'string' ? URL.parse(text, base?.href) : null
  return url?.protocol === 'http:' || url?.protocol === 'https:' ? url : undefined
}

/** Returns `<key>` if `grant` has the form `config:<key>`. */
export function getGrantConfigKey(grant: string): string | undefined {
  return CONFIG_GRANT.exec(grant)?.[1]
}

/**
 * Returns the `host:port` that `grant` allows. `agentConfig` must be the operator's block without schema defaults,
 * which would let the plugin's author choose the host.
 */
export function resolveGrantEndpoint(grant: string, agentConfig: JsonObject): string | undefined {
  const key = getGrantConfigKey(grant)
  if (key === undefined && !HOST_AND_PORT.test(grant)) return undefined
  const url = parseHttpUrl(key === undefined ? `http://${grant}` : getOwnValue(agentConfig, key))
  return url && getEndpoint(url)
}

/** Whether the secret `name` would disclose a setting. `TLS_KEY` would, since it is read from `TLS_KEY_FILE`. */
export function isReservedVariable(name: string): boolean {
  // Environment variable names are case-insensitive on Windows.
  const baseName = name.toUpperCase().replace(/_FILE$/, '')
  return Object.hasOwn(SETTINGS, baseName) || Object.hasOwn(SETTINGS, `${baseName}_FILE`)
}

function validateSecretName(name: string): string | undefined {
  const subject = `secrets: ${JSON.stringify(name)}`
  if (!VARIABLE_NAME.test(name)) return `${subject} is not the name of an environment variable`
  return isReservedVariable(name) ? `${subject} is one of Andon's own settings, which cannot be granted` : undefined
}

/** Returns an error message if the variable `name` is a webhook's signing key, whose holder could impersonate Andon. */
export function findSigningKeyConflict(name: string, { webhooks = [] }: AgentsFile): string | undefined {
  return webhooks.some(({ secret_env }) => secret_env?.toUpperCase() === name.toUpperCase())
    ? `${name} is the secret_env of a webhook, which cannot be granted; give the webhook a variable of its own`
    : undefined
}

export function validatePermissions({ http = [], secrets = [] }: Permissions): string[] {
  const invalidGrants = http.filter((grant) => !getGrantConfigKey(grant) && !resolveGrantEndpoint(grant, {}))
  return [
    ...invalidGrants.map((grant) => `http: ${JSON.stringify(grant)} must be "host:port" or "config:<key>"`),
    ...secrets.flatMap((name) => validateSecretName(name) ?? []),
  ]
}

/** Returns one line for each grant. Equal grants produce equal lines. */
export function describeGrants({ agent, permissions, dependsOn, domain, tools = [] }: Grants): string[] {
  const { detections, llm, state, http = [], secrets = [] } = permissions
  const describeTarget = (grant: string): string =>
    getGrantConfigKey(grant) ? `the server that "${getGrantConfigKey(grant)}" names in its block of agents.yaml` : grant
  return [
    `read the block "${agent}" of agents.yaml, the prompts and the policy`,
    ...(detections ? ['read the detections of each run'] : []),
    ...dependsOn.map((name) => `read the output of the agent "${name}"`),
    ...(domain ? [`read and answer the questions that are routed to the domain ${domain}`] : []),
    ...tools.map((name) => `call the tool "${name}" without approval`),
    ...(llm ? ["use the host's model"] : []),
    ...(state ? ['keep its own state'] : []),
    ...http.map((grant) => `send HTTP requests to ${describeTarget(grant)}`),
    ...secrets.map((name) => `read the environment variable ${name}`),
  ]
}

/** Returns the descriptions of the grants in `requested` that are not in `granted`. */
export function findNewGrants(requested: Grants, granted: Grants | undefined): string[] {
  const existingGrants = granted ? describeGrants(granted) : []
  return describeGrants(requested).filter((grant) => !existingGrants.includes(grant))
}
