import { createHmac } from 'node:crypto'
import { unescape } from 'node:querystring'
import { Agent, request, type Dispatcher } from 'undici'
import { fillTemplate, toEnvelope } from '../../core/incidents/body-template.ts'
import { DeliveryError, type OutboxMessage, type OutboxTransport } from '../../core/incidents/outbox.ts'
import type { WebhookEndpoint } from '../../core/incidents/webhooks.ts'
import { parseRetryAfter } from '../../core/util/backoff.ts'
import { withTimeout } from '../../core/util/concurrency.ts'
import { isJsonObject, stringifyJson } from '../../core/util/json.ts'

const TIMEOUT_MS = 15_000
const MAX_RESPONSE_BYTES = 1024 * 1024
const MAX_RETRY_DELAY_MS = 60_000
/** The statuses that reject one message, and do not indicate that the receiver is down. */
const REJECTION_STATUSES = new Set([400, 409, 413, 415, 422])
/** Status 500 can mean either. After this many attempts it counts as a rejection, so that later messages are sent. */
const MAX_BLOCKING_500_ATTEMPTS = 5

// Not the global dispatcher, through which an embedding program's proxy or mock would see the secrets. Its idle sockets
// do not keep the process alive.
const dispatcher = new Agent()

type WebhookRequest = { headers: Record<string, string>; body: string }

function createRequest(endpoint: WebhookEndpoint, message: OutboxMessage): WebhookRequest {
  const { url, template, signingKey } = endpoint
  const content = template === undefined ? toEnvelope(message) : fillTemplate(template, message)
  const body = typeof content === 'string' ? content : stringifyJson(content)
  const timestamp = String(Math.floor(Date.now() / 1000))
  const headers: Record<string, string> = {
    'content-type': typeof content === 'string' ? 'text/plain; charset=utf-8' : 'application/json',
    'user-agent': 'andon',
    'webhook-id': message.id,
    'webhook-timestamp': timestamp,
  }
  if (url.username || url.password) {
    headers.authorization = `Basic ${Buffer.from(unescape(`${url.username}:${url.password}`)).toString('base64')}`
  }
  if (signingKey) {
    const signature = createHmac('sha256', signingKey).update(`${message.id}.${timestamp}.${body}`)
    headers['webhook-signature'] = `v1,${signature.digest('base64')}`
  }
  return { headers: { ...headers, ...endpoint.headers }, body }
}

/**
 * Tells whether the body is a JSON object with `"ok": false`, which is how Slack's Web API reports a failure under
 * HTTP 200. A body above `MAX_RESPONSE_BYTES` is not parsed. Throws if a body of a JSON media type is interrupted.
 */
async function hasFailureBody({ headers, body }: Dispatcher.ResponseData): Promise<boolean> {
  const chunks: Buffer[] = []
  let byteCount = 0
  try {
    for await (const chunk of body as AsyncIterable<Buffer>) {
      byteCount += chunk.length
      if (byteCount > MAX_RESPONSE_BYTES) return false
      chunks.push(chunk)
    }
    const content: unknown = JSON.parse(new TextDecoder().decode(Buffer.concat(chunks)))
    return isJsonObject(content) && content.ok === false
  } catch (error) {
    if (error instanceof SyntaxError || !/json/i.test(String(headers['content-type']))) return false
    throw error
  }
}

async function postMessage(endpoint: WebhookEndpoint, message: OutboxMessage, signal: AbortSignal): Promise<void> {
  const options = { ...createRequest(endpoint, message), method: 'POST', dispatcher, signal }
  const response = await request(endpoint.url, options)
  const { statusCode: status, headers, body } = response
  // The response body is never stored, because it can echo the URL or a header.
  if (status >= 200 && status < 300) {
    if (!(await hasFailureBody(response))) return
    throw new DeliveryError(`it answered HTTP ${status} with "ok": false`, { refused: true })
  }
  await body.dump().catch(() => {})
  if (status === 410) {
    const reason =
      'it answered HTTP 410, so the webhook is disabled; correct its url, or call POST /outbox/{target}/retry'
    throw new DeliveryError(reason, { retryAfterMs: Infinity })
  }
  const hint = status >= 300 && status < 400 ? '; redirects are not followed, so set the url that it points to' : ''
  throw new DeliveryError(`it answered HTTP ${status}${hint}`, {
    refused: REJECTION_STATUSES.has(status) || (status === 500 && message.attempts >= MAX_BLOCKING_500_ATTEMPTS),
    retryAfterMs: parseRetryAfter(headers['retry-after']),
  })
}

const createTimeoutError = (): Error => new Error(`it did not answer within ${TIMEOUT_MS / 1000} s`)

/** Sends in the Standard Webhooks format, one message at a time so that they arrive in order. */
export function createWebhookTransport(endpoint: WebhookEndpoint): OutboxTransport {
  return {
    destination: endpoint.url.origin,
    maxInFlight: 1,
    maxRetryDelayMs: MAX_RETRY_DELAY_MS,
    send: (message, signal) =>
      withTimeout(signal, TIMEOUT_MS, createTimeoutError, (linked) => postMessage(endpoint, message, linked)),
  }
}
