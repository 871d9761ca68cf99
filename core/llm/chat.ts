import type { ToolRequest, ToolSpec } from '../agents/tool.ts'
import type { JsonObject } from '../util/json.ts'
import type { ComponentHealth } from '../util/lifecycle.ts'
import type { Validator } from '../util/schema.ts'

/** `arguments` is the parsed JSON that the model wrote, or the raw text if that is not valid JSON. */
export interface ToolCall extends ToolRequest {
  /** Never empty, and unique in its conversation. */
  id: string
  /** Gemini's thought signature, which must be sent back unchanged. */
  extraContent?: unknown
}

export interface AssistantMessage {
  role: 'assistant'
  /** The text without the model's reasoning. It is empty only if there are tool calls. */
  content: string
  toolCalls: readonly ToolCall[]
}

/** Messages are plain JSON, so a conversation can be stored and resumed. */
export type ChatMessage =
  { role: 'system' | 'user'; content: string } | AssistantMessage | { role: 'tool'; callId: string; content: string }

export interface ChatRequest {
  messages: readonly ChatMessage[]
  /** A tool's name can be any string. */
  tools?: readonly ToolSpec[]
  maxTokens?: number
}

export interface ReplyFormat {
  name: string
  schema: JsonObject
  /** Decides whether a reply is usable. It may be more lenient than `schema`. */
  validate: Validator
  /** True for a third-party schema. If the server rejects it, structured output stays enabled for other schemas. */
  isUntrusted?: boolean
}

export interface StructuredRequest extends Omit<ChatRequest, 'tools'> {
  format: ReplyFormat
}

/** The journal and metrics record of one model call. A token count is null if the server does not report it. */
export type ModelCall = {
  purpose: string
  /** `ok`, `cancelled`, or the type of the error. */
  outcome: string
  error?: string
  prompt_tokens: number | null
  completion_tokens: number | null
  /** The time spent waiting for a concurrency slot. */
  waited_ms: number
  duration_ms: number
}

export interface CallOptions {
  /** Labels the call in the journal and the metrics: `router`, `planner`, an agent's name. */
  purpose: string
  /** When the caller's run arrived, in epoch milliseconds. The oldest gets the next free slot. */
  arrivedAt: number
  /** The call rejects with this signal's reason. */
  signal: AbortSignal
  /** Called with true when the call starts to wait for a slot, and with false when the wait ends. */
  onWait?(waiting: boolean): void
  /** Called once when the call ends, with any outcome. */
  onCall?(call: ModelCall): void
}

/**
 * The host's one model. Calls reject with `ModelUnavailable` (retryable), `ModelRequestError` or `ModelReplyError`.
 *
 * @example
 * const reply = await model.chat({ messages, tools }, { purpose: 'goal', arrivedAt: run.createdAt, signal })
 * messages.push(reply, ...reply.toolCalls.map(({ id }) => ({ role: 'tool', callId: id, content: 'done' })))
 */
export interface ChatModel {
  chat(request: ChatRequest, options: CallOptions): Promise<AssistantMessage>
  /** Resolves to a value that passes `format.validate`. Describe the format in `messages`: some servers ignore it. */
  chatStructured(request: StructuredRequest, options: CallOptions): Promise<unknown>
  /** Returns the maximum token count of a prompt. Callers must enforce it, since some servers silently truncate. */
  getPromptTokenBudget(maxTokens?: number): number
  getHealth(): ComponentHealth
  close(): Promise<void>
}
