import { signal } from '@preact/signals'
import { createParser, type EventSourceMessage } from 'eventsource-parser'
import { isInteger, isSafeNumber, parse, stringify } from 'lossless-json'
import type { Principal } from '../../../../core/runs/users.ts'
import type { ValidationIssue } from '../../../../core/util/errors.ts'
import { formatQuery, type Query } from './router.ts'

const SESSION_KEY = 'andon-session'

interface Session extends Principal {
  token: string
}

/** The signed-in user, kept in `sessionStorage` until the tab closes. */
export const session = signal(JSON.parse(sessionStorage.getItem(SESSION_KEY) ?? 'null') as Session | null)
session.subscribe((value) => sessionStorage.setItem(SESSION_KEY, JSON.stringify(value)))

export const isAdmin = (): boolean => session.value?.role === 'admin'

export function signOut(): void {
  // The request fails for `API_TOKEN`, which cannot be revoked. The session is cleared regardless.
  request('api/auth/logout', { method: 'POST' }).catch(() => {})
  session.value = null
}

export class ApiError extends Error {
  /** The HTTP status, or 0 if there was no response. */
  readonly status: number
  readonly body: Record<string, unknown>

  constructor(status: number, message: string, body: Record<string, unknown> = {}) {
    super(message)
    this.status = status
    this.body = body
  }
}

export function toApiError(error: unknown): ApiError {
  return error instanceof ApiError ? error : new ApiError(0, error instanceof Error ? error.message : String(error))
}

export interface RequestOptions {
  method?: string
  /** Sent as JSON, unless it is a file or a form. */
  body?: unknown
  token?: string
  signal?: AbortSignal
}

async function parseErrorResponse(response: Response): Promise<ApiError> {
  const body = (await response.json().catch(() => ({}))) as { detail?: string | ValidationIssue[] }
  const { detail } = body
  const formatIssue = ({ loc, msg }: ValidationIssue): string =>
    `${loc.filter((key) => key !== 'body').join('.')} ${msg}`.trim()
  const message = Array.isArray(detail) ? detail.map(formatIssue).join('; ') : detail
  return new ApiError(response.status, message ?? `Andon answered ${response.status}`, body)
}

/** `path` has no leading slash, so that it is relative to the console. Throws an `ApiError` unless it succeeds. */
export async function request(
  path: string,
  { body, token = session.value?.token, ...init }: RequestOptions = {},
): Promise<Response> {
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {})
  if (body !== undefined && !(body instanceof FormData))
    headers.set('content-type', body instanceof Blob ? 'application/octet-stream' : 'application/json')
  const isSessionRead = token !== undefined && token === session.value?.token && (init.method ?? 'GET') === 'GET'
  const encodedBody = body instanceof Blob || body instanceof FormData ? body : stringify(body)
  const response = await fetch(path, { ...init, headers, body: encodedBody, cache: 'no-store' }).catch(() => {
    throw new ApiError(0, 'Andon does not answer')
  })
  if (response.status === 401 && token === session.value?.token) session.value = null
  // A GET may be allowed without a token. Other requests are not retried anonymously: they would have no owner.
  if (response.status === 401 && isSessionRead && !session.value) return request(path, init)
  if (!response.ok) throw await parseErrorResponse(response)
  return response
}

const parseExactNumber = (text: string): unknown =>
  isInteger(text) && !isSafeNumber(text) ? BigInt(text) : Number(text)

/** Parses integers outside the safe range, such as large ids, as bigints. */
export async function readJson<Value>(response: Response): Promise<Value> {
  const text = await response.text()
  return (/[:,[-]\d{16}/.test(text) ? parse(text, null, parseExactNumber) : JSON.parse(text || 'null')) as Value
}

export async function requestJson<Value>(path: string, options?: RequestOptions): Promise<Value> {
  return readJson(await request(path, options))
}

const RECONNECT_DELAY_MS = 1000

export function sleep(milliseconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds))
}

export interface StreamListener {
  signal: AbortSignal
  onOpen?: () => void
  onEvent: (event: EventSourceMessage) => void
  onError?: (error: unknown) => void
}

/** Reads server-sent events, reconnecting until `signal` aborts. `EventSource` cannot send the token. */
export async function subscribeToEvents(
  path: string,
  query: Query,
  { signal, onOpen, onEvent, onError }: StreamListener,
): Promise<void> {
  let after: string | undefined
  while (!signal.aborted) {
    try {
      const { body } = await request(path + formatQuery({ ...query, after }), { signal })
      onOpen?.()
      const parser = createParser({
        onEvent(event) {
          after = event.id ?? after
          onEvent(event)
        },
      })
      const reader = body!.pipeThrough(new TextDecoderStream()).getReader()
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) parser.feed(chunk.value)
    } catch (error) {
      if (!signal.aborted) onError?.(error)
    }
    await sleep(RECONNECT_DELAY_MS)
  }
}
