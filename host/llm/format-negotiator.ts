import type { ChatRequest, ReplyFormat } from '../../core/llm/chat.ts'
import { toOpenAiTool } from '../../core/llm/tool-format.ts'
import type { ModelSettings } from '../../core/settings/model-settings.ts'
import type { JsonObject } from '../../core/util/json.ts'
import type { Logger } from '../../core/util/logger.ts'
import { computeShortHash } from '../../core/util/text.ts'
import { CompletionEndpoint, ModelRequestError } from './endpoint.ts'
import { parseCompletion, toWireMessages, type Completion } from './wire.ts'

/** The ways to request JSON, from the strictest to the loosest. */
const FORMATS = ['json_schema', 'json_object', 'the prompt alone'] as const
const LOOSEST_FORMAT_INDEX = FORMATS.length - 1
const BUILTIN_SCHEMA_KEY = ''
const MAX_CACHED_SCHEMAS = 1000

function toResponseFormat({ name, schema, isUntrusted }: ReplyFormat, formatIndex: number): JsonObject | undefined {
  if (formatIndex === LOOSEST_FORMAT_INDEX) return undefined
  if (formatIndex > 0) return { type: FORMATS[1] }
  // OpenAI's strict mode rejects optional properties, and only built-in schemas are known to have none.
  return { type: FORMATS[0], json_schema: { name, schema, strict: !isUntrusted } }
}

/** Finds the `response_format` and token limit parameter that the server accepts, and caches them. */
export class FormatNegotiator {
  readonly #settings: ModelSettings
  readonly #logger: Logger
  readonly #endpoint: CompletionEndpoint
  readonly #formatIndexes = new Map<string, number>()
  #tokenLimitKey = 'max_tokens'

  constructor(settings: ModelSettings, logger: Logger) {
    this.#settings = settings
    this.#logger = logger
    this.#endpoint = new CompletionEndpoint(settings)
  }

  async complete(request: ChatRequest, format: ReplyFormat | undefined, signal: AbortSignal): Promise<Completion> {
    const key = format?.isUntrusted ? computeShortHash(JSON.stringify(format.schema), 16) : BUILTIN_SCHEMA_KEY
    let formatIndex = format
      ? Math.max(this.#formatIndexes.get(BUILTIN_SCHEMA_KEY) ?? 0, this.#formatIndexes.get(key) ?? 0)
      : LOOSEST_FORMAT_INDEX
    for (let tokenLimitKey = this.#tokenLimitKey; ;) {
      const responseFormat = format && toResponseFormat(format, formatIndex)
      const body = { ...this.#createBody(request, tokenLimitKey), response_format: responseFormat }
      try {
        const responseText = await this.#endpoint.post(body, signal)
        // Cache only after a success: a prompt that is too long gets status 400 with any parameters.
        this.#tokenLimitKey = tokenLimitKey
        if (format) this.#cacheFormat(key, formatIndex)
        return parseCompletion(responseText, request)
      } catch (error) {
        if (!(error instanceof ModelRequestError) || ![400, 422].includes(error.status)) throw error
        if (tokenLimitKey === 'max_tokens' && isMaxTokensUnsupported(error)) tokenLimitKey = 'max_completion_tokens'
        else if (formatIndex++ === LOOSEST_FORMAT_INDEX) throw error
      }
    }
  }

  #createBody({ messages, tools, maxTokens }: ChatRequest, tokenLimitKey: string): JsonObject {
    return {
      ...this.#settings.LLM_EXTRA_BODY,
      model: this.#settings.LLM_MODEL_NAME,
      messages: toWireMessages(messages),
      tools: tools?.length ? tools.map(toOpenAiTool) : undefined,
      [tokenLimitKey]: maxTokens ?? this.#settings.LLM_MAX_TOKENS,
    }
  }

  #cacheFormat(key: string, formatIndex: number): void {
    if (formatIndex <= (this.#formatIndexes.get(key) ?? 0)) return
    if (key !== BUILTIN_SCHEMA_KEY && this.#formatIndexes.size >= MAX_CACHED_SCHEMAS) return
    this.#formatIndexes.set(key, formatIndex)
    this.#logger.info(
      `The model server rejects ${FORMATS[formatIndex - 1]}, so JSON is requested with ${FORMATS[formatIndex]}`,
    )
  }

  close(): Promise<void> {
    return this.#endpoint.close()
  }
}

/**
 * OpenAI-compatible servers share no error code for this. vLLM names both parameters when the limit is only too large,
 * and Ollama ignores `max_completion_tokens`, so the message must say that `max_tokens` is unsupported.
 */
function isMaxTokensUnsupported({ message }: ModelRequestError): boolean {
  return message.includes('max_tokens') && /unsupported|not supported|instead/i.test(message)
}
