import { setImmediate } from 'node:timers/promises'
import pLimit, { type LimitFunction } from 'p-limit'
import type { AgentContext } from '../../core/agents/agent.ts'
import type { CompletionRequest, FetchInit } from '../../core/agents/capabilities.ts'
import type { DetectionFilter } from '../../core/detections/detections.ts'
import { AndonError, serializeError } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import type { CallInput, FetchedResponse } from './guest.ts'
import { PLUGIN_LIMITS } from './limits.ts'
import type { KnownSecrets } from './secrets.ts'
import type { RpcResponse, ThrownError } from './wire.ts'

const ROWS_PER_MESSAGE = 1000
const MAX_RETAINED_ERRORS = 32
const LOG_LEVELS = ['debug', 'info', 'warn', 'error'] as const

export const CALL_ENDED: RpcResponse = {
  error: { name: 'AbortError', message: 'This call has ended, so its context can no longer be used' },
}

/** Sends a message to the plugin. Resolves when it is flushed, to false if the process has ended. */
export type SendToPlugin = (type: 'rows' | 'response', value: unknown) => Promise<boolean>

/** The host side of one call: serves the plugin's requests from the call's context, within `PLUGIN_LIMITS`. */
export class HostedCall {
  readonly context: AgentContext
  readonly result: Promise<JsonObject>
  resolve!: (output: JsonObject) => void
  reject!: (error: unknown) => void
  readonly #secrets: KnownSecrets
  #logLineCount = 0
  #requestCount = 0
  #pendingBytes = 0
  #ended = false
  /** The controllers of the pending `fetch` requests, by request id. */
  #fetchControllers: Map<unknown, AbortController> | undefined
  #limitConcurrency: LimitFunction | undefined
  #hostErrors: AndonError[] = []

  constructor(context: AgentContext, secrets: KnownSecrets) {
    this.context = context
    this.#secrets = secrets
    this.result = new Promise((resolve, reject) => Object.assign(this, { resolve, reject }))
  }

  createInput(agentConfig: JsonObject): CallInput {
    const { agentName, useCaseId, runId, idempotencyKey, minId, maxId, batch, query, config, upstreamResults } =
      this.context
    // prettier-ignore
    const fields = { agentName, useCaseId, runId, idempotencyKey, minId, maxId, batch, query, config, agentConfig, upstreamResults }
    return [fields, this.context.llm.available]
  }

  /** Returns false once the call exceeds `PLUGIN_LIMITS.logLines`. */
  handleLog([level, message, fields]: [string, string, string?]): boolean {
    const { keptLogLines, logLines, logLineLength } = PLUGIN_LIMITS
    const { log } = this.context
    if (++this.#logLineCount <= keptLogLines) {
      const sanitize = (text: unknown): string => this.#secrets.mask(String(text)).slice(0, logLineLength)
      const method = LOG_LEVELS.find((known) => known === level) ?? 'info'
      // Nest the fields under `data`, so that they cannot overwrite the host's log fields.
      if (fields) log[method]({ data: sanitize(fields) }, sanitize(message))
      else log[method](sanitize(message))
    } else if (this.#logLineCount === keptLogLines + 1) {
      log.warn(`This call has logged ${keptLogLines} lines; its further lines are dropped`)
    }
    return this.#logLineCount <= logLines
  }

  /** Serves the synchronous methods of the context. */
  handleSyncRequest([method, value]: [string, unknown]): RpcResponse {
    const name = typeof value === 'string' ? value : undefined
    try {
      if (method === 'abort') return { value: this.#fetchControllers?.get(value)?.abort() }
      if (method === 'prompt') return { value: this.context.prompt(name) }
      return { value: this.#secrets.add(this.context.secret(name ?? '')) }
    } catch (error) {
      return this.#toErrorResponse(error)
    }
  }

  /** Queues a request. Returns false once the call exceeds `hostCalls` or `openRequestBytes`. */
  handleRequest([requestId, method, args]: [number, string, unknown[]], size: number, send: SendToPlugin): boolean {
    const { hostCalls, openRequestBytes, parallelHostCalls } = PLUGIN_LIMITS
    if (++this.#requestCount > hostCalls || (this.#pendingBytes += size) > openRequestBytes) return false
    this.#limitConcurrency ??= pLimit(parallelHostCalls)
    if (method === 'fetch') (this.#fetchControllers ??= new Map()).set(requestId, new AbortController())
    void this.#limitConcurrency(async () => {
      try {
        const isRejected = this.#ended && method !== 'set'
        const response = isRejected ? CALL_ENDED : { value: await this.#dispatch(requestId, method, args, send) }
        await send('response', [requestId, response])
      } catch (error) {
        await send('response', [requestId, this.#toErrorResponse(error)])
      }
      this.#fetchControllers?.delete(requestId)
      // Yield, since responses that need no I/O would otherwise starve the event loop.
      if ((this.#pendingBytes -= size) > 0) await setImmediate()
    })
    return true
  }

  /** Cancels the requests that the plugin did not await, since no timeout covers them now. State writes continue. */
  end(): void {
    this.#ended = true
    this.#fetchControllers?.forEach((controller) => controller.abort())
  }

  /** Drops the queued requests, and rejects the call with `error`. */
  abandon(error: unknown): void {
    this.#limitConcurrency?.clearQueue()
    this.reject(error)
  }

  /** Returns the host error that the plugin rethrew, if any, so that its type and `retryable` flag are preserved. */
  findHostError({ name, message }: ThrownError): AndonError | undefined {
    return this.#hostErrors.find((error) => error.name === name && error.message === message)
  }

  #toErrorResponse(error: unknown): RpcResponse {
    if (error instanceof AndonError) this.#hostErrors = [error, ...this.#hostErrors.slice(0, MAX_RETAINED_ERRORS)]
    const { type, message } = serializeError(error)
    return { error: { name: type, message } }
  }

  async #dispatch(requestId: number, method: string, args: unknown[], send: SendToPlugin): Promise<unknown> {
    const { context } = this
    const [first, second] = args
    switch (method) {
      case 'list': {
        const rows = await context.detections.list((first ?? undefined) as DetectionFilter | undefined)
        let sentCount = 0
        while (rows.length - sentCount > ROWS_PER_MESSAGE) {
          if (!(await send('rows', [requestId, rows.slice(sentCount, (sentCount += ROWS_PER_MESSAGE))]))) return []
          await setImmediate()
        }
        return rows.slice(sentCount)
      }
      case 'summary':
        return context.detections.summary()
      case 'complete':
        return context.llm.complete(first as CompletionRequest)
      case 'get':
        return context.state.get(first as string)
      case 'set':
        return context.state.set(first as string, second)
      case 'tool':
        return context.tools.call(first as string, (second ?? undefined) as JsonObject | undefined)
      case 'fetch': {
        const { signal } = this.#fetchControllers!.get(requestId)!
        const response = await context.fetch(first as string, { ...(second as FetchInit), signal })
        const { ok, status, url, headers } = response
        return { ok, status, url, headers: [...headers], body: await response.text() } satisfies FetchedResponse
      }
      default:
        throw new Error(`Unknown host method ${JSON.stringify(method)}`)
    }
  }
}
