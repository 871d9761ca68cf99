import type { LoadedAgent } from '../../core/agents/agent.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import { exceedsDepth, isJsonObject, stringifyJson, type JsonObject } from '../../core/util/json.ts'
import { formatMebibytes, LIMITS } from '../../core/util/limits.ts'
import { PermissionCheckedContext, type Providers, type RunScope } from './agent-context.ts'

export const DEFAULT_TIMEOUT_SECONDS = 30

export interface AgentOutput {
  value: JsonObject
  json: string
}

export function getTimeoutMs({ timeoutSeconds, agent }: LoadedAgent): number | null {
  const { timeoutSeconds: agentTimeoutSeconds = DEFAULT_TIMEOUT_SECONDS } = agent
  const seconds = timeoutSeconds ?? agentTimeoutSeconds
  return seconds === null ? null : seconds * 1000
}

function serializeOutput(agent: string, value: unknown): AgentOutput {
  const createOutputError = (description: string): AndonError =>
    new AndonError('AgentOutputError', `The agent "${agent}" returned ${description}`)
  let json: string
  try {
    json = isJsonObject(value) ? stringifyJson(value) : ''
  } catch (error) {
    throw createOutputError(`a value that is not JSON: ${getErrorMessage(error)}`)
  }
  if (!json?.startsWith('{')) throw createOutputError('something other than a JSON object')
  if (Buffer.byteLength(json) > LIMITS.agentOutputBytes) {
    throw createOutputError(`more than ${formatMebibytes(LIMITS.agentOutputBytes)}; return a summary instead`)
  }
  // An output may nest inputs that are themselves at the depth limit.
  if (exceedsDepth(value, 2 * LIMITS.jsonDepth))
    throw createOutputError(`JSON deeper than ${2 * LIMITS.jsonDepth} levels`)
  return { value: value as JsonObject, json }
}

/**
 * Calls an agent once, with the capabilities that its permissions grant. Throws `AgentOutputError` unless it returns a
 * JSON object within the limits.
 */
export async function callAgent(
  scope: RunScope,
  entry: LoadedAgent,
  abort: AbortController,
  providers: Providers,
): Promise<AgentOutput> {
  const permissions = entry.permissions ?? entry.agent.permissions ?? {}
  const context = new PermissionCheckedContext({ scope, entry, permissions, abort }, providers)
  return serializeOutput(entry.name, await entry.agent.run(context))
}
