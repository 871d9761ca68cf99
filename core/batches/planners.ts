import type { ChatMessage } from '../llm/chat.ts'
import { getAgentDescription, toAgentToolName, toAgentToolSpec } from '../llm/tool-format.ts'
import type { ModelSettings } from '../settings/model-settings.ts'
import { AndonError } from '../util/errors.ts'
import { createValidator } from '../util/schema.ts'
import { createStrictObjectSchema, type RoutingInput } from './severity-prompt.ts'

/** Returns the agent names that the model requests, in its order and spelling. */
type Planner = (input: RoutingInput, proposedRoute: readonly string[]) => Promise<string[]>

const validatePlan = createValidator({
  type: 'object',
  required: ['calls'],
  properties: {
    calls: { type: 'array', items: { type: 'object', required: ['agent'], properties: { agent: { type: 'string' } } } },
  },
})

const planWithStructuredOutput: Planner = async ({ model, caller, registry, data }, proposedRoute) => {
  const call = createStrictObjectSchema({
    agent: { type: 'string', enum: [...registry.keys()] },
    reason: { type: 'string', description: 'A few words' },
  })
  const schema = createStrictObjectSchema({ calls: { type: 'array', items: call, maxItems: registry.size } })
  const tools = Array.from(registry.values(), (entry) => [
    toAgentToolName(entry.name),
    { agent: entry.name, description: getAgentDescription(entry), depends_on: entry.dependsOn },
  ])
  const request = {
    instructions: model.getPromptSection('PLANNER'),
    data: { ...data, proposed_route: proposedRoute, tools: Object.fromEntries(tools) },
    format: { name: 'AgentExecutionPlan', schema, validate: validatePlan },
  }
  const { calls } = (await model.chatStructured(request, caller)) as { calls: { agent: string }[] }
  return calls.map(({ agent }) => agent)
}

const TOOL_CALL_INSTRUCTIONS = `Call the tools in the order in which their agents should run, all at once if you can.
Leave results empty: the host fills them in. When the plan is complete, reply "done".`
const PLANNED_TOOL_RESULT = 'Planned. It will run with the real outputs of its dependencies.'

/** Many models make one call per turn, so this repeats while a turn adds an agent and `proposedRoute` is incomplete. */
const planWithToolCalls: Planner = async ({ model, caller, registry, data }, proposedRoute) => {
  const agents = new Map(Array.from(registry.keys(), (name) => [toAgentToolName(name), name]))
  const turns: ChatMessage[] = []
  const request = {
    instructions: `${model.getPromptSection('PLANNER')}\n${TOOL_CALL_INSTRUCTIONS}`,
    data: { ...data, proposed_route: proposedRoute },
    tools: Array.from(registry.values(), toAgentToolSpec),
    turns,
  }
  const requestedNames: string[] = []
  for (;;) {
    const reply = await model.chat(request, caller)
    const calledNames = reply.toolCalls.map(({ name }) => agents.get(name) ?? name)
    const hasNewAgent = calledNames.some((name) => registry.has(name) && !requestedNames.includes(name))
    for (const name of calledNames) requestedNames.push(name)
    if (!hasNewAgent || proposedRoute.every((name) => requestedNames.includes(name))) break
    // The model's arguments are unused and can be long, so they are not sent back.
    turns.push({ ...reply, toolCalls: reply.toolCalls.map((call) => ({ ...call, arguments: {} })) })
    for (const { id, name } of reply.toolCalls) {
      const content = agents.has(name) ? PLANNED_TOOL_RESULT : 'There is no such tool.'
      turns.push({ role: 'tool', callId: id, content })
    }
  }
  if (requestedNames.length > 0) return requestedNames
  throw new AndonError('ModelReplyError', 'The model called no tool; LLM_PLANNER=structured suits small models better')
}

export const PLANNERS: Record<ModelSettings['LLM_PLANNER'], Planner> = {
  structured: planWithStructuredOutput,
  tools: planWithToolCalls,
}
