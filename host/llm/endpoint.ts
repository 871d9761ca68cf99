import { setTimeout as sleep } from 'node:timers/promises'
import OpenAI, { APIError } from 'openai'
import { Agent, fetch } from 'undici'
import type { ModelSettings } from '../../core/settings/model-settings.ts'
import { computeBackoffMs, parseRetryAfter, type RetryPolicy } from '../../core/util/backoff.ts'
import { withTimeout } from '../../core/util/concurrency.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import { isJsonObject, type JsonObject } from '../../core/util/json.ts'

const MAX_ATTEMPTS = 3
const RETRY_POLICY: RetryPolicy = { initialDelayMs: 250, maxDelayMs: 500 }
const MAX_RETRY_AFTER_MS = 3_600_000
const MAX_RESPONSE_BYTES = 4 * 1024 * 1024
const MAX_ERROR_MESSAGE_LENGTH = 300
const RETRYABLE_STATUSES = new Set([408, 429, 502, 503, 504])

const API_KEY_HINT = '; check LLM_API_KEY'
const HINTS_BY_STATUS: Record<number, string> = {
  401: API_KEY_HINT,
  403: API_KEY_HINT,
  404: '; check LLM_MODEL_NAME, and that LLM_BASE_URL ends in /v1 (or /v3 for OpenVINO Model Server)',
}

/** The server responded with a `status` that is not retryable. */
export class ModelRequestError extends AndonError {
  readonly status: number

  constructor(status: number, message: string) {
    super('ModelRequestError', `The model server answered ${message}${HINTS_BY_STATUS[status] ?? ''}`)
    this.status = status
  }
}

const createUnavailableError = (message: string): AndonError =>
  new AndonError('ModelUnavailable', message, { retryable: true })
const getRootCause = (error: unknown): unknown =>
  error instanceof Error && error.cause ? getRootCause(error.cause) : error

/** The openai package drops a JSON error body without an `error` key, such as Gemini's, which is an array. */
class OpenAiClient extends OpenAI {
  protected override makeStatusError(
    status: number,
    body: unknown,
    text: string | undefined,
    headers: Headers,
  ): APIError {
    const first: unknown = Array.isArray(body) ? body[0] : body
    return super.makeStatusError(status, { error: (isJsonObject(first) && first.error) || first }, text, headers)
  }
}

/** Posts to `/chat/completions` with retries, under one timeout for all attempts. */
export class CompletionEndpoint {
  readonly #settings: ModelSettings
  readonly #client: OpenAI
  readonly #pool = new Agent({ headersTimeout: 0, bodyTimeout: 0, maxResponseSize: MAX_RESPONSE_BYTES })
  /** A `Retry-After` header applies to all calls, not only to the one that received it. */
  #notBefore = 0

  constructor(settings: ModelSettings) {
    this.#settings = settings
    this.#client = new OpenAiClient({
      baseURL: settings.LLM_BASE_URL,
      // The library reads omitted options from OPENAI_* variables, which may be meant for another server.
      apiKey: settings.LLM_API_KEY ?? 'none',
      adminAPIKey: null,
      organization: null,
      project: null,
      defaultHeaders: settings.LLM_API_KEY ? {} : { Authorization: null },
      logLevel: 'off',
      // The library's wait between retries can be neither aborted nor bounded.
      maxRetries: 0,
      timeout: Math.ceil(settings.LLM_TIMEOUT_SECONDS * 2000),
      fetch: fetch as unknown as typeof globalThis.fetch,
      fetchOptions: { dispatcher: this.#pool as never },
    })
  }

  /** Resolves to the response body. */
  post(body: JsonObject, signal: AbortSignal): Promise<string> {
    const seconds = this.#settings.LLM_TIMEOUT_SECONDS
    const message = `The model did not answer within ${seconds} s; raise LLM_TIMEOUT_SECONDS if it needs longer`
    const createTimeoutError = (): AndonError => createUnavailableError(message)
    return withTimeout(signal, seconds * 1000, createTimeoutError, (timeoutSignal) =>
      this.#postWithRetries(body, timeoutSignal, performance.now() + seconds * 1000).catch((error: unknown) => {
        signal.throwIfAborted()
        timeoutSignal.throwIfAborted()
        throw error
      }),
    )
  }

  async #postWithRetries(body: JsonObject, signal: AbortSignal, deadline: number): Promise<string> {
    for (let attempt = 1; ; attempt++) {
      const delayMs = this.#notBefore - performance.now()
      if (this.#notBefore >= deadline)
        throw createUnavailableError(`The model server asks for a pause of ${Math.ceil(delayMs / 1000)} s`)
      if (delayMs > 0) await sleep(delayMs, undefined, { signal })
      try {
        const response = await this.#client.post('/chat/completions', { body, signal }).asResponse()
        return await response.text()
      } catch (error) {
        const failure = this.#toAndonError(error)
        if (!failure.retryable || attempt === MAX_ATTEMPTS) throw failure
        await sleep(computeBackoffMs(RETRY_POLICY, attempt - 1), undefined, { signal })
      }
    }
  }

  #toAndonError(error: unknown): AndonError {
    if (error instanceof APIError && typeof error.status === 'number') {
      // Some servers echo the API key that they reject.
      const { LLM_API_KEY: key } = this.#settings
      const message = (key ? error.message.replaceAll(key, '***') : error.message).slice(0, MAX_ERROR_MESSAGE_LENGTH)
      if (!RETRYABLE_STATUSES.has(error.status)) return new ModelRequestError(error.status, message)
      const retryAfterMs = parseRetryAfter((error.headers as Headers | undefined)?.get('retry-after'))
      this.#notBefore = Math.max(this.#notBefore, performance.now() + Math.min(retryAfterMs, MAX_RETRY_AFTER_MS))
      return createUnavailableError(`The model server answered ${message}`)
    }
    const cause = getRootCause(error) as NodeJS.ErrnoException
    if (cause.code === 'UND_ERR_RES_EXCEEDED_MAX_SIZE') {
      return new AndonError('ModelReplyError', `The model's answer has over ${MAX_RESPONSE_BYTES} bytes`)
    }
    return createUnavailableError(`The model server cannot be reached (${getErrorMessage(cause)}); check LLM_BASE_URL`)
  }

  close(): Promise<void> {
    return this.#pool.destroy()
  }
}
