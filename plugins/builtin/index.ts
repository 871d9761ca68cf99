import type { AgentSource } from '../../core/agents/agent.ts'
import type { Agent, AgentContext, JsonObject } from '../sdk/index.ts'
import * as analysis from './analysis.ts'
import * as evidence from './evidence.ts'
import * as generic from './generic.ts'
import { kbAnswer } from './kb-answer.ts'
import * as policy from './policy.ts'
import * as ticketing from './ticketing.ts'

interface Builtin {
  description: string
  /** Throws if the agent's block of `agents.yaml` is invalid. */
  assertConfig?(block: JsonObject): void
  /** Computes the rule-based fields of the output. */
  computeRuleFields(context: AgentContext): Promise<object>
  /** Resolves to the fields that the model adds, or to undefined if the model call failed. */
  generateModelFields(context: AgentContext, fields: object): Promise<JsonObject | undefined>
}

function toAgent(builtin: Builtin): Agent {
  return {
    description: builtin.description,
    permissions: { detections: true, llm: true },
    // They wait only for storage and the model, which have their own timeouts and clearer errors.
    timeoutSeconds: null,
    async run(context) {
      const fields = await builtin.computeRuleFields(context)
      const modelFields = context.llm.available ? await builtin.generateModelFields(context, fields) : undefined
      return modelFields ? { mode: 'llm', ...fields, ...modelFields } : { mode: 'fallback', ...fields }
    },
  }
}

const BUILTINS = new Map<string, Builtin>(
  Object.entries({ policy, analysis, evidence, ticketing, generic_prompt: generic, generic }),
)

/** Loads modules such as `builtin:policy`, and AQH's `src.agents.policy_agent`. */
export const builtinAgents: AgentSource = {
  async load({ module }, agentConfig) {
    if (module === 'builtin:kb_answer') return kbAnswer
    const name = /^(?:builtin:(.*?)(?:_agent)?|src\.agents\.(.*)_agent)$/.exec(module)?.slice(1).join('')
    const builtin = BUILTINS.get(name ?? '')
    builtin?.assertConfig?.(agentConfig)
    if (builtin || !module.startsWith('builtin:')) return builtin && toAgent(builtin)
    throw new Error(`the built-in agents are ${[...BUILTINS.keys()].join(', ')}`)
  },
}
