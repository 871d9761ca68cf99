import type { AgentContext } from '../../core/agents/agent.ts'
import type { Summary } from '../../core/detections/detections.ts'
import { parseJsonReply } from '../../core/llm/reply-text.ts'
import { toPromptStatistics } from '../../core/llm/statistics.ts'
import { formatIssue } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import { compileUntrustedSchema, createValidator } from '../../core/util/schema.ts'
import { summarizeUpstream } from './model-text.ts'

export interface GenericOutput {
  agent: string
  summary: Summary
  upstream_used: string[]
  note?: string
}

interface GenericConfig {
  instructions?: string
  max_tokens?: number
  output_schema?: JsonObject
}

const validateConfig = createValidator({
  type: 'object',
  properties: {
    instructions: { type: 'string' },
    max_tokens: { type: 'integer', minimum: 1 },
    output_schema: { type: 'object' },
  },
})

const FALLBACK_NOTE = 'This agent needs a model to do more than summarise. Set LLM_MODE=llm.'

export const description = 'Follows its own section of the prompt file'

export function assertConfig(block: JsonObject): void {
  const issues = validateConfig(block)
  if (issues.length > 0) throw new Error(`in its block, ${issues.map(formatIssue).join('; ')}`)
  const { output_schema: schema } = block as GenericConfig
  if (schema) compileUntrustedSchema(schema)
}

export async function computeRuleFields(context: AgentContext): Promise<GenericOutput> {
  const { agentName, detections, upstreamResults, llm } = context
  return {
    agent: agentName,
    summary: await detections.summary(),
    upstream_used: Object.keys(upstreamResults).toSorted(),
    ...(!llm.available && { note: FALLBACK_NOTE }),
  }
}

/** This agent has no rule-based fallback, so it fails when the model does. */
export async function generateModelFields(context: AgentContext, fields: GenericOutput): Promise<JsonObject> {
  const { agent, summary } = fields
  const { instructions, max_tokens: maxTokens, output_schema: schema } = context.agentConfig as GenericConfig
  const prompt =
    [context.prompt(), instructions].filter(Boolean).join('\n\n') ||
    `You are the agent "${agent}". Give your findings on this batch of detections in a few sentences.`
  const data = { ...toPromptStatistics(summary, context.config.policy), upstream: summarizeUpstream(context) }
  if (schema) return { output: await context.llm.complete({ prompt, data, maxTokens, schema }) }
  const text = await context.llm.complete({ prompt, data, maxTokens })
  return { output: parseJsonReply(text) ?? text }
}
