// `startGuest`, `createCodec` and `installGlobals` are sent to the isolate as source text, so they cannot reference
// anything outside their own bodies. None of this code is trusted: the plugin shares its V8 context.
import { randomUUID } from 'node:crypto'
import type { Agent, AgentContext } from '../../core/agents/agent.ts'
import type { FetchInit, FetchResponse, Model } from '../../core/agents/capabilities.ts'
import type { Detection, Summary } from '../../core/detections/detections.ts'
import { installGlobals } from './guest-globals.ts'
import { createCodec, type Codec, type FromGuest, type RpcResponse, type ThrownError, type ToChild } from './wire.ts'

type ContextMethods =
  'upstream' | 'prompt' | 'log' | 'signal' | 'detections' | 'llm' | 'state' | 'fetch' | 'secret' | 'tools'

/** The serializable part of an `AgentContext`. */
export type CallInput = [fields: Omit<AgentContext, ContextMethods>, llmAvailable: boolean]

export interface FetchedResponse extends Pick<FetchResponse, 'ok' | 'status' | 'url'> {
  headers: [name: string, value: string][]
  body: string
}

export type Send = (type: FromGuest, callId: number, json: string) => string
type GuestMessageType = Exclude<ToChild, 'load'> | 'evaluate' | 'fire'
export type Receive = (message: [type: GuestMessageType, callId: number, json: string]) => void

/**
 * The globals that a program defines: a function that evaluates the plugin, and the Ajv validator of its
 * `outputSchema`. Installed bundles contain these names, so they must not change.
 */
export const BUNDLE_GLOBALS = { bundle: '__andonBundle', checkOutput: '__andonCheckOutput' } as const

interface OutputValidator {
  (output: unknown): boolean
  errors: [{ instancePath: string; message: string }]
}

interface PendingRequest {
  resolve(value: unknown): void
  reject(error: Error): void
  rows: unknown[]
}

function startGuest(send: Send, codec: Codec, install: typeof installGlobals, globals: typeof BUNDLE_GLOBALS): Receive {
  const { encode, decode } = codec
  const pendingRequests = new Map<number, PendingRequest>()
  const controllers = new Map<number, AbortController>()
  let lastRequestId = 0
  let currentCallId = 0
  let plugin: Promise<Agent>
  const { fireTimer, formatValue } = install((type, value) => send(type, currentCallId, encode(value)))
  const Controller = AbortController

  const toError = ({ name, message }: ThrownError, error: Error = new Error()): Error =>
    Object.assign(error, { name, message })
  const serializeThrown = (error: unknown): ThrownError =>
    error instanceof Error
      ? { name: error.name, message: error.message, stack: error.stack }
      : { name: '', message: formatValue(error) }

  function createContext(callId: number, [input, llmAvailable]: CallInput, signal: AbortSignal): AgentContext {
    const sendRequest = <Value>(method: string, ...values: unknown[]): Promise<Value> => {
      // Create the error now, so that its stack trace points to the plugin's line.
      const error = new Error()
      return new Promise((resolve, reject) => {
        const json = encode([++lastRequestId, method, values])
        pendingRequests.set(lastRequestId, { resolve, reject: (thrown) => reject(toError(thrown, error)), rows: [] })
        send('request', callId, json)
      })
    }
    const sendSyncRequest = (method: string, value: unknown): string => {
      const syncResponse = decode(send('syncRequest', callId, encode([method, value]))) as RpcResponse
      if ('error' in syncResponse) throw toError(syncResponse.error)
      return syncResponse.value as string
    }
    const createLog =
      (level: string) =>
      (first: unknown, message?: unknown): void => {
        const hasFields = typeof first === 'object' && !(first instanceof Error) && message !== undefined
        const values = message === undefined ? [first] : [first, message]
        const text = hasFields ? formatValue(message) : values.map(formatValue).join(' ')
        send('log', callId, encode([level, text, hasFields ? formatValue(first) : undefined]))
      }
    const sendFetch = (url: string, init: FetchInit): Promise<FetchedResponse> =>
      new Promise((resolve, reject) => {
        const { method, headers, body, signal: fetchSignal } = init
        fetchSignal?.throwIfAborted()
        // As JSON, a `Map` of headers would arrive empty.
        const headerRecord = Symbol.iterator in Object(headers) ? Object.fromEntries(headers as never) : headers
        const response = sendRequest<FetchedResponse>('fetch', url, { method, headers: headerRecord, body })
        const id = lastRequestId
        const abort = (): void => {
          // An asynchronous request would be queued behind the requests that it has to abort.
          send('syncRequest', callId, encode(['abort', id]))
          reject(fetchSignal!.reason)
        }
        void response.then(resolve, reject).finally(() => fetchSignal?.removeEventListener('abort', abort))
        fetchSignal?.addEventListener('abort', abort)
      })
    const fetch = async (url: string | URL, init: FetchInit = {}): Promise<FetchResponse> => {
      const { ok, status, url: responseUrl, headers, body } = await sendFetch(String(url), init)
      const headersByName = new Map(headers)
      return {
        ok,
        status,
        url: responseUrl,
        headers: {
          get: (name) => headersByName.get(name.toLowerCase()) ?? null,
          [Symbol.iterator]: () => headersByName.entries(),
        },
        text: async () => body,
        json: async () => JSON.parse(body),
      }
    }
    // With a spread, V8 would rebuild the object's hidden class on each call.
    return Object.assign<typeof input, Pick<AgentContext, ContextMethods>>(input, {
      signal,
      upstream: (name) => (Object.hasOwn(input.upstreamResults, name) ? input.upstreamResults[name] : undefined),
      prompt: (section) => sendSyncRequest('prompt', section),
      secret: (name) => sendSyncRequest('secret', name),
      log: { debug: createLog('debug'), info: createLog('info'), warn: createLog('warn'), error: createLog('error') },
      detections: {
        list: (filter) => sendRequest<Detection[]>('list', filter),
        summary: () => sendRequest<Summary>('summary'),
      },
      llm: { available: llmAvailable, complete: (request: unknown) => sendRequest('complete', request) } as Model,
      state: { get: (key) => sendRequest('get', key), set: (key, value) => sendRequest('set', key, value) },
      tools: { call: (name, args) => sendRequest('tool', name, args) },
      fetch,
    })
  }

  function validateOutput(json: string): string | undefined {
    const validate = Reflect.get(globalThis, globals.checkOutput) as OutputValidator | undefined
    if (!validate || validate(JSON.parse(json))) return undefined
    const [{ instancePath, message }] = validate.errors
    return `a result that violates its outputSchema: ${instancePath || 'it'} ${message}`
  }

  async function run(callId: number, input: CallInput): Promise<void> {
    const controller = new Controller()
    controllers.set(callId, controller)
    let stage = 'threw'
    try {
      const output: unknown = await (await plugin).run(createContext(callId, input, controller.signal))
      stage = 'returned a value that is not JSON:'
      const kind = Object.prototype.toString.call(output).slice(8, -1)
      const json = kind === 'Object' ? encode(output) : undefined
      const message = json ? validateOutput(json) : `${kind}, where run must return a plain object`
      if (message) send('failed', callId, encode(['returned', { name: '', message }]))
      else send('done', callId, json!)
    } catch (error) {
      send('failed', callId, encode([stage, serializeThrown(error)]))
    } finally {
      controllers.delete(callId)
    }
  }

  async function evaluateBundle(): Promise<Agent> {
    const exported: Partial<Agent> & { default?: Partial<Agent> } = await Reflect.get(globalThis, globals.bundle)()
    const agent = [exported, exported.default].find((candidate) => typeof candidate?.run === 'function')
    if (!agent) throw new TypeError('its entry does not export a function named run')
    return agent as Agent
  }

  return (message) => {
    const { 0: type, 1: callId, 2: json } = message
    currentCallId = callId
    const value = decode(json)
    switch (type) {
      case 'evaluate':
        plugin = evaluateBundle()
        return void plugin.then(
          () => send('ready', callId, 'null'),
          (error: unknown) => send('failed', callId, encode(['threw', serializeThrown(error)])),
        )
      case 'start':
        return void run(callId, value as CallInput)
      case 'rows': {
        const [requestId, rows] = value as [number, unknown[]]
        return void pendingRequests.get(requestId)?.rows.push(...rows)
      }
      case 'response': {
        const [requestId, response] = value as [number, RpcResponse]
        const pending = pendingRequests.get(requestId)
        pendingRequests.delete(requestId)
        if ('error' in response) return pending?.reject(response.error)
        return pending?.resolve(pending.rows.length > 0 ? pending.rows.concat(response.value) : response.value)
      }
      case 'abort':
        return controllers.get(callId)?.abort()
      case 'fire':
        return fireTimer(value as number)
    }
  }
}

const BIGINT_MARKER = randomUUID()

export const codec = createCodec(BIGINT_MARKER)

/** A script whose value is a function from `Send` to `Receive`. */
export const RUNTIME = `'use strict'; (send) => (${startGuest.toString()})(
  send, (${createCodec.toString()})('${BIGINT_MARKER}'), ${installGlobals.toString()}, ${JSON.stringify(BUNDLE_GLOBALS)})`
