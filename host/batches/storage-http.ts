import { unescape } from 'node:querystring'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Dispatcher } from 'undici'
import type { Settings } from '../../core/settings/settings.ts'
import { computeBackoffMs } from '../../core/util/backoff.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import type { ComponentHealth } from '../../core/util/lifecycle.ts'
import { formatMebibytes, LIMITS } from '../../core/util/limits.ts'
import { decodeLargeJson } from './large-json.ts'

const MAX_CONNECTIONS = 64
const MAX_BACKOFF_MS = 30_000
// STORAGE_READ_TIMEOUT_SECONDS is an idle timeout. This multiple of it limits a response that keeps sending slowly.
const TOTAL_TIMEOUT_FACTOR = 10

export class StorageStatusError extends AndonError {
  readonly status: number

  constructor(url: string, status: number) {
    const retryable = status === 429 || status >= 500
    const hint = retryable ? '' : '; check STORAGE_SERVICE_URL'
    super('StorageHTTPError', `The storage service answered ${status} to GET ${url}${hint}`, { retryable })
    this.status = status
  }
}

/** Reads JSON from the storage service, and retries after retryable errors. */
export class StorageHttp {
  /** Has no credentials, so it can be logged. */
  readonly baseUrl: string
  readonly #settings: Settings
  readonly #origin: string
  readonly #headers: Record<string, string> = { accept: 'application/json' }
  #dispatcher: Promise<Dispatcher> | undefined
  #health: ComponentHealth = { state: 'unknown' }

  constructor(settings: Settings) {
    const { origin, pathname, username, password } = new URL(settings.STORAGE_SERVICE_URL)
    this.baseUrl = origin + pathname.replace(/\/+$/, '')
    this.#settings = settings
    this.#origin = origin
    if (username || password) {
      const credentials = unescape(`${username}:${password}`)
      this.#headers.authorization = `Basic ${Buffer.from(credentials).toString('base64')}`
    }
  }

  /** Returns the health as of the last request. */
  getHealth(): ComponentHealth {
    return this.#health
  }

  async get(path: string, signal: AbortSignal): Promise<unknown> {
    const { STORAGE_READ_MAX_ATTEMPTS: maxAttempts, STORAGE_RETRY_BACKOFF_SECONDS: backoffSeconds } = this.#settings
    for (let attempt = 1; ; attempt++) {
      try {
        const body = await this.#getOnce(this.baseUrl + path, signal)
        this.#health = { state: 'ok' }
        return body
      } catch (error) {
        signal.throwIfAborted()
        this.#health = { state: 'down', detail: getErrorMessage(error) }
        if (attempt >= maxAttempts || !(error instanceof AndonError && error.retryable)) throw error
        const delayMs = computeBackoffMs(
          { initialDelayMs: backoffSeconds * 1000, maxDelayMs: MAX_BACKOFF_MS },
          attempt - 1,
        )
        await sleep(delayMs, undefined, { signal })
      }
    }
  }

  async close(): Promise<void> {
    await (await this.#dispatcher)?.destroy()
  }

  async #createDispatcher(): Promise<Dispatcher> {
    const { Agent, interceptors } = await import('undici')
    const idleTimeoutMs = Math.ceil(this.#settings.STORAGE_READ_TIMEOUT_SECONDS * 1000)
    return new Agent({
      connections: MAX_CONNECTIONS,
      connect: { timeout: Math.ceil(this.#settings.STORAGE_CONNECT_TIMEOUT_SECONDS * 1000) },
      headersTimeout: idleTimeoutMs,
      bodyTimeout: idleTimeoutMs,
      maxResponseSize: LIMITS.detectionsBytes,
    }).compose(interceptors.redirect({ maxRedirections: 3 }))
  }

  async #getOnce(url: string, signal: AbortSignal): Promise<unknown> {
    const bytes = await this.#download(url, signal).catch((error: NodeJS.ErrnoException) => {
      if (error instanceof AndonError) throw error
      if (error.code === 'UND_ERR_RES_EXCEEDED_MAX_SIZE') {
        const limit = formatMebibytes(LIMITS.detectionsBytes)
        throw new AndonError('TooManyDetections', `The response to GET ${url} is over ${limit}; use smaller batches`)
      }
      const message = `The storage service did not answer GET ${url} (${getErrorMessage(error)}); check that it runs at STORAGE_SERVICE_URL`
      throw new AndonError('StorageConnectionError', message, { retryable: true })
    })
    try {
      return await decodeLargeJson(bytes)
    } catch (error) {
      throw new AndonError(
        'StorageContractError',
        `The response to GET ${url} is not usable JSON: ${getErrorMessage(error)}`,
      )
    }
  }

  async #download(url: string, signal: AbortSignal): Promise<Uint8Array> {
    const dispatcher = await (this.#dispatcher ??= this.#createDispatcher())
    const origin = this.#origin
    const request = { method: 'GET', origin, path: url.slice(origin.length), headers: this.#headers, signal }
    const { statusCode, body } = await dispatcher.request(request)
    const totalTimeoutMs = this.#settings.STORAGE_READ_TIMEOUT_SECONDS * 1000 * TOTAL_TIMEOUT_FACTOR
    const timer = setTimeout(
      () => body.destroy(new Error(`the response took over ${totalTimeoutMs} ms`)),
      totalTimeoutMs,
    )
    try {
      if (statusCode === 200) return await body.bytes()
      await body.dump()
      throw new StorageStatusError(url, statusCode)
    } finally {
      clearTimeout(timer)
    }
  }
}
