import type { LoadedAgent } from '../agents/agent.ts'
import type { Registry } from '../agents/registry.ts'
import type { Caller, RunModel } from '../llm/run-model.ts'
import { getAgentDescription } from '../llm/tool-format.ts'
import { parseSeverity, SEVERITIES, type Severity } from '../rules/severity.ts'
import type { JsonObject } from '../util/json.ts'
import { createValidator, type Validator } from '../util/schema.ts'

/** The input of the router's and the planners' model requests. */
export interface RoutingInput {
  model: RunModel
  caller: Caller
  registry: Registry<LoadedAgent>
  data: JsonObject
}

interface RouterReply {
  severity: Severity
  reason: string
  route: string[]
}

/** Returns a JSON Schema that requires exactly `properties`, as OpenAI's strict mode demands. */
export function createStrictObjectSchema(properties: JsonObject): JsonObject {
  return { type: 'object', properties, required: Object.keys(properties), additionalProperties: false }
}

const stringSchema = { type: 'string' }
// Looser than the schema that is sent, so that an unknown name or an extra key does not invalidate the reply.
const validateReplyShape = createValidator({
  type: 'object',
  required: ['severity', 'reason', 'route'],
  properties: { severity: stringSchema, reason: stringSchema, route: { type: 'array', items: stringSchema } },
})

const validateReply: Validator = (value) => {
  const issues = validateReplyShape(value)
  if (issues.length > 0 || parseSeverity((value as RouterReply).severity)) return issues
  return [{ type: 'enum', loc: ['severity'], msg: `must be one of ${SEVERITIES.join(', ')}` }]
}

export async function requestRouting({ model, caller, registry, data }: RoutingInput): Promise<RouterReply> {
  // `reason` comes first, so that a model that generates the keys in order reasons before it decides.
  const schema = createStrictObjectSchema({
    reason: { type: 'string', description: 'One sentence' },
    severity: { type: 'string', enum: SEVERITIES },
    route: { type: 'array', items: { type: 'string', enum: [...registry.keys()] }, maxItems: registry.size },
  })
  const agents = Object.fromEntries(Array.from(registry.values(), (entry) => [entry.name, getAgentDescription(entry)]))
  const format = { name: 'RoutingDecision', schema, validate: validateReply }
  const request = { instructions: model.getPromptSection('ROUTER'), data: { ...data, agents }, format }
  const { severity, reason, route } = (await model.chatStructured(request, caller)) as RouterReply
  return { severity: parseSeverity(severity)!, reason, route }
}
