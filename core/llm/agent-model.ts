import type { CompletionRequest, Model } from '../agents/capabilities.ts'
import { AndonError, getErrorMessage, InvalidInput } from '../util/errors.ts'
import { exceedsDepth, isJsonObject, type JsonObject } from '../util/json.ts'
import { compileUntrustedSchema, createValidator } from '../util/schema.ts'
import type { ModelCall, ReplyFormat } from './chat.ts'
import { estimateTokens } from './prompt-data.ts'
import type { Caller, RunModel } from './run-model.ts'

/** Limits the time for which truncating an agent's data and validating its schemas blocks the main thread. */
const MAX_BUSY_MS = 1000

const validateRequest = createValidator({
  type: 'object',
  required: ['prompt'],
  properties: {
    prompt: { type: 'string', minLength: 1 },
    schema: { type: 'object' },
    maxTokens: { type: 'integer', minimum: 1 },
  },
})

function assertValidRequest(request: CompletionRequest): void {
  const issues = validateRequest(request).map((issue) => ({ ...issue, loc: ['llm.complete', ...issue.loc] }))
  if (exceedsDepth(request)) issues.push({ type: 'depth', loc: ['llm.complete'], msg: 'nests too deeply' })
  if (issues.length > 0) throw new InvalidInput(issues)
}

function createReplyFormat(schema: JsonObject, runMetered: <Value>(task: () => Value) => Value): ReplyFormat {
  const validate = runMetered(() => compileUntrustedSchema(schema))
  // A schema without a `type` also accepts numbers and strings.
  const validateReply: ReplyFormat['validate'] = (value) => {
    if (schema.type || isJsonObject(value)) return runMetered(() => validate(value))
    return [{ type: 'type', loc: [], msg: 'must be an object' }]
  }
  return { name: 'AgentOutput', schema, isUntrusted: true, validate: validateReply }
}

/** Creates `context.llm` for one agent call. The first failure becomes a run warning, even if the agent catches it. */
export function createAgentModel(model: RunModel, caller: Omit<Caller, 'onCall'>): Model {
  const { purpose: agent, signal } = caller
  const { LLM_AGENT_TOKEN_BUDGET: budget, LLM_MAX_TOKENS: defaultMaxTokens } = model.settings
  let usedTokens = 0
  let busyMs = 0
  let hasWarned = false

  function runMetered<Value>(task: () => Value): Value {
    if (busyMs > MAX_BUSY_MS) {
      const message = "The agent's data and schemas take too long to process; simplify them"
      throw new AndonError('ModelBudgetExceeded', message)
    }
    const startedAt = performance.now()
    try {
      return task()
    } finally {
      busyMs += performance.now() - startedAt
    }
  }

  async function requestCompletion(request: CompletionRequest): Promise<unknown> {
    const { prompt, data, schema } = request
    if (usedTokens >= budget) {
      throw new AndonError('ModelBudgetExceeded', `The agent has used up LLM_AGENT_TOKEN_BUDGET (${budget} tokens)`)
    }
    const maxTokens =
      request.maxTokens === undefined ? defaultMaxTokens : Math.min(request.maxTokens, budget - usedTokens)
    const format = schema && createReplyFormat(schema, runMetered)
    const modelPrompt = { instructions: prompt, data, format, maxTokens }
    const messages = runMetered(() => model.buildMessages(modelPrompt))
    // Charge `maxTokens` in advance, so that concurrent calls cannot exceed the budget together.
    usedTokens += estimateTokens(messages.map(({ content }) => content).join('')) + maxTokens
    const onCall = (call: ModelCall): void => {
      usedTokens -= maxTokens - (call.completion_tokens ?? (call.outcome === 'ok' ? maxTokens : 0))
      model.journal(agent, 'model.call', call)
    }
    if (format) return model.chatStructured({ ...modelPrompt, format }, { ...caller, onCall }, messages)
    return (await model.chat(modelPrompt, { ...caller, onCall }, messages)).content
  }

  async function complete(request: CompletionRequest): Promise<unknown> {
    assertValidRequest(request)
    try {
      return await requestCompletion(request)
    } catch (error) {
      if (!hasWarned && !signal.aborted) model.warn(`${agent} got no answer from the model. ${getErrorMessage(error)}`)
      hasWarned = true
      throw error
    }
  }

  return { available: true, complete: complete as Model['complete'] }
}
