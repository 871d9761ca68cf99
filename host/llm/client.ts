import PQueue from 'p-queue'
import type {
  AssistantMessage,
  CallOptions,
  ChatModel,
  ChatRequest,
  ModelCall,
  ReplyFormat,
  StructuredRequest,
} from '../../core/llm/chat.ts'
import { listJsonCandidates, stripReasoning } from '../../core/llm/reply-text.ts'
import type { ModelSettings } from '../../core/settings/model-settings.ts'
import { AndonError, formatIssue, getErrorMessage } from '../../core/util/errors.ts'
import type { ComponentHealth } from '../../core/util/lifecycle.ts'
import type { Logger } from '../../core/util/logger.ts'
import { CircuitBreaker } from './circuit-breaker.ts'
import { FormatNegotiator } from './format-negotiator.ts'
import type { Completion } from './wire.ts'

const PROBE_REQUEST: ChatRequest = { messages: [{ role: 'user', content: 'Say OK.' }], maxTokens: 1 }
/** vLLM, Mistral and DeepSeek respond with status 200, partial text and one of these finish reasons. */
const ABORT_REASONS = new Set<unknown>(['abort', 'aborted', 'error', 'model_length', 'insufficient_system_resource'])

const createReplyError = (reason: string): AndonError =>
  new AndonError('ModelReplyError', `The model's reply ${reason}`)

function assertComplete({ finishReason }: Completion): void {
  if (ABORT_REASONS.has(finishReason)) throw createReplyError(`was broken off by the server (${String(finishReason)})`)
  if (finishReason === 'length') throw createReplyError('was cut off; raise LLM_MAX_TOKENS, or ask for a shorter one')
  if (finishReason === 'content_filter') throw createReplyError("was stopped by the server's content filter")
}

function toAssistantMessage({ content, toolCalls }: Completion): AssistantMessage {
  const answer = stripReasoning(content)
  if (!answer && toolCalls.length === 0) throw createReplyError('is empty, or only reasoning')
  return { role: 'assistant', content: answer, toolCalls }
}

function parseStructuredReply({ content, reasoning }: Completion, { name, validate }: ReplyFormat): unknown {
  let firstIssue: string | undefined
  for (const candidate of listJsonCandidates(content, reasoning)) {
    const [issue] = validate(candidate)
    if (!issue) return candidate
    firstIssue ??= `does not fit ${name}: ${formatIssue(issue).slice(0, 200)}`
  }
  throw createReplyError(firstIssue ?? 'holds no JSON')
}

/** A client for any server that implements the OpenAI chat completions API. */
export class ModelClient implements ChatModel {
  readonly #settings: ModelSettings
  readonly #onCall: ((call: ModelCall) => void) | undefined
  readonly #negotiator: FormatNegotiator
  readonly #breaker: CircuitBreaker
  readonly #callQueue: PQueue

  /** `onCall` is called after every model call. */
  constructor(settings: ModelSettings, logger: Logger, onCall?: (call: ModelCall) => void) {
    this.#settings = settings
    this.#onCall = onCall
    this.#negotiator = new FormatNegotiator(settings, logger)
    const hangThresholdMs = settings.LLM_RUN_BUDGET_SECONDS * 500
    const probe = (signal: AbortSignal): Promise<unknown> => this.#negotiator.complete(PROBE_REQUEST, undefined, signal)
    this.#breaker = new CircuitBreaker(probe, hangThresholdMs, logger)
    this.#callQueue = new PQueue({ concurrency: settings.LLM_CONCURRENCY })
  }

  chat(request: ChatRequest, options: CallOptions): Promise<AssistantMessage> {
    return this.#call(request, undefined, options, toAssistantMessage)
  }

  chatStructured({ messages, maxTokens, format }: StructuredRequest, options: CallOptions): Promise<unknown> {
    return this.#call({ messages, maxTokens }, format, options, (reply) => parseStructuredReply(reply, format))
  }

  getPromptTokenBudget(maxTokens: number = this.#settings.LLM_MAX_TOKENS): number {
    const { LLM_CONTEXT_TOKENS: context } = this.#settings
    // `maxTokens` is often set to the whole context size, to mean "no limit".
    return context - Math.min(maxTokens, Math.floor(context / 2))
  }

  getHealth(): ComponentHealth {
    return this.#breaker.health
  }

  close(): Promise<void> {
    this.#breaker.stop()
    return this.#negotiator.close()
  }

  async #call<Value>(
    request: ChatRequest,
    format: ReplyFormat | undefined,
    options: CallOptions,
    parse: (completion: Completion) => Value,
  ): Promise<Value> {
    const { purpose, signal } = options
    const requestedAt = performance.now()
    let startedAt: number | undefined
    let completion: Completion | undefined
    let result: Pick<ModelCall, 'outcome' | 'error'> = { outcome: 'ok' }
    try {
      this.#breaker.throwIfOpen()
      completion = await this.#enqueueCall(options, () => {
        startedAt = performance.now()
        this.#breaker.throwIfOpen()
        return this.#breaker.monitorCall(this.#negotiator.complete(request, format, signal), signal)
      })
      assertComplete(completion)
      return parse(completion)
    } catch (error) {
      result =
        error instanceof AndonError ? { outcome: error.name, error: getErrorMessage(error) } : { outcome: 'cancelled' }
      throw error
    } finally {
      const endedAt = performance.now()
      const call: ModelCall = {
        purpose,
        ...result,
        prompt_tokens: completion?.promptTokens ?? null,
        completion_tokens: completion?.completionTokens ?? null,
        waited_ms: Math.round((startedAt ?? endedAt) - requestedAt),
        duration_ms: Math.round(endedAt - (startedAt ?? endedAt)),
      }
      this.#onCall?.(call)
      options.onCall?.(call)
    }
  }

  async #enqueueCall(options: CallOptions, task: () => Promise<Completion>): Promise<Completion> {
    let isWaiting = this.#callQueue.pending >= this.#callQueue.concurrency
    const stopWaiting = (): void => {
      if (isWaiting) options.onWait?.(false)
      isWaiting = false
    }
    if (isWaiting) options.onWait?.(true)
    const start = (): Promise<Completion> => {
      stopWaiting()
      return task()
    }
    return this.#callQueue.add(start, { priority: -options.arrivedAt, signal: options.signal }).finally(stopWaiting)
  }
}
