import { randomUUID } from 'node:crypto'
import type { ChatCompletionMessageParam } from 'openai/resources/chat/completions'
import type { AssistantMessage, ChatMessage, ChatRequest, ToolCall } from '../../core/llm/chat.ts'
import { tryParseJson } from '../../core/llm/reply-text.ts'
import { toWireName } from '../../core/llm/tool-format.ts'
import { AndonError } from '../../core/util/errors.ts'
import { isJsonObject, stringifyJson, type JsonObject } from '../../core/util/json.ts'

/** A chat completion, normalized across servers. */
export interface Completion {
  content: string
  reasoning: string
  toolCalls: ToolCall[]
  finishReason: unknown
  promptTokens: number | null
  completionTokens: number | null
}

const NO_RESULT = 'This call has no result.'

function toWireTurn(
  { content, toolCalls }: AssistantMessage,
  results: Map<string, string>,
): ChatCompletionMessageParam[] {
  if (toolCalls.length === 0) return [{ role: 'assistant', content }]
  const calls = toolCalls.map(({ id, name, arguments: args, extraContent }) => ({
    id,
    type: 'function' as const,
    // Servers parse the arguments of earlier calls, and reject the whole request if they are not an object.
    function: { name: toWireName(name), arguments: stringifyJson(isJsonObject(args) ? args : {}) },
    extra_content: extraContent,
  }))
  return [
    { role: 'assistant', content, tool_calls: calls },
    ...calls.map(({ id }) => ({ role: 'tool' as const, tool_call_id: id, content: results.get(id) ?? NO_RESULT })),
  ]
}

/** Converts `messages` to the OpenAI format. Each tool call is followed by exactly one result, in call order. */
export function toWireMessages(messages: readonly ChatMessage[]): ChatCompletionMessageParam[] {
  const results = new Map(messages.flatMap((entry) => (entry.role === 'tool' ? [[entry.callId, entry.content]] : [])))
  return messages.flatMap((message) => {
    if (message.role === 'tool') return []
    if (message.role === 'assistant') return toWireTurn(message, results)
    return [{ role: message.role, content: message.content }]
  })
}

const toObject = (value: unknown): JsonObject => (isJsonObject(value) ? value : {})
const toArray = (value: unknown): unknown[] => (Array.isArray(value) ? value : [])
const toTokenCount = (value: unknown): number | null =>
  Number.isSafeInteger(value) ? Math.max(Number(value), 0) : null

/** `value` is a string, null, or an array of content parts. */
function extractText(value: unknown): string {
  if (typeof value === 'string') return value
  return toArray(value)
    .map((part) => toObject(part).text)
    .filter((text) => typeof text === 'string')
    .join('')
}

function parseArguments(rawValue: unknown): unknown {
  if (typeof rawValue !== 'string') return rawValue ?? {}
  return rawValue.trim() === '' ? {} : (tryParseJson(rawValue) ?? rawValue)
}

function parseToolCalls(rawValue: unknown[], { messages, tools = [] }: ChatRequest): ToolCall[] {
  const names = new Map(tools.map(({ name }) => [toWireName(name), name]))
  const earlierCalls = messages.flatMap((entry) => ('toolCalls' in entry ? entry.toolCalls : []))
  const usedIds = new Set(earlierCalls.map(({ id }) => id))
  return rawValue.map(toObject).map((call) => {
    const calledFunction = toObject(call.function)
    const name = extractText(calledFunction.name)
    const serverId = extractText(call.id)
    // Nine alphanumeric characters is the only id format that every chat template accepts.
    const id = serverId && !usedIds.has(serverId) ? serverId : randomUUID().slice(-9)
    usedIds.add(id)
    const extra = call.extra_content !== undefined && { extraContent: call.extra_content }
    return { id, name: names.get(name) ?? name, arguments: parseArguments(calledFunction.arguments), ...extra }
  })
}

export function parseCompletion(body: string, request: ChatRequest): Completion {
  const { choices, usage } = toObject(tryParseJson(body))
  const { message, finish_reason: finishReason } = toObject(toArray(choices)[0])
  if (!isJsonObject(message)) {
    throw new AndonError('ModelReplyError', 'The answer is not a chat completion; check LLM_BASE_URL')
  }
  return {
    content: extractText(message.content),
    reasoning: extractText(message.reasoning_content) || extractText(message.reasoning),
    toolCalls: parseToolCalls(toArray(message.tool_calls), request),
    finishReason,
    promptTokens: toTokenCount(toObject(usage).prompt_tokens),
    completionTokens: toTokenCount(toObject(usage).completion_tokens),
  }
}
