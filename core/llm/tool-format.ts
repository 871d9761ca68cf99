import type { LoadedAgent } from '../agents/agent.ts'
import type { ToolSpec } from '../agents/tool.ts'
import type { JsonObject } from '../util/json.ts'
import { computeShortHash } from '../util/text.ts'

/** Converts `name` to a function name that model servers accept. A changed name gets a hash suffix to stay unique. */
export function toWireName(name: string): string {
  if (/^[\w-]{1,64}$/.test(name)) return name
  return `${name.replace(/[^\w-]/g, '_').slice(0, 55)}_${computeShortHash(name, 8)}`
}

export function toOpenAiTool({ name, description, parameters }: ToolSpec): { type: 'function'; function: ToolSpec } {
  return { type: 'function', function: { name: toWireName(name), description, parameters } }
}

export const toAgentToolName = (agent: string): string => toWireName(`run_${agent}_agent`)

export function getAgentDescription({ name, description, agent }: LoadedAgent): string {
  return description ?? agent.description ?? `Runs the agent ${name}`
}

/** Returns the agents whose outputs the tool takes. In AQH, analysis takes policy's output but never reads it. */
function listToolInputs({ name, dependsOn }: LoadedAgent): readonly string[] {
  return name === 'analysis' && dependsOn.length === 0 ? ['policy'] : dependsOn
}

export function createAgentParameters(entry: LoadedAgent): JsonObject {
  const parameters = listToolInputs(entry).map((input) => [
    `${input}_result_json`,
    `The output of ${input}; the host fills it in`,
  ])
  if (parameters.length === 0) parameters.push(['reason', 'Why this agent should run'])
  return Object.fromEntries(parameters.map(([name, description]) => [name, { type: 'string', description }]))
}

/** Describes an agent as a tool for the planners. No parameter is required, since the host supplies the values. */
export function toAgentToolSpec(entry: LoadedAgent): ToolSpec {
  return {
    name: toAgentToolName(entry.name),
    description: getAgentDescription(entry),
    parameters: { type: 'object', properties: createAgentParameters(entry) },
  }
}
