import { once } from 'node:events'
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { listenOnReservedPort } from './ports.ts'

/** A scripted model reply. In a script, a string is short for `{ content }`. */
export interface Reply {
  content?: unknown
  /** Sent as the content, in JSON. */
  json?: unknown
  /** Tool calls. Object arguments are sent as JSON text; other keys, such as `id`, pass through. */
  calls?: { name: string; arguments?: unknown; [key: string]: unknown }[]
  /** Merged into the message, for shapes that the keys above do not make. */
  message?: object
  finish_reason?: string
  /** An HTTP error, with `error` as its message. */
  status?: number
  error?: string
  headers?: Record<string, string>
  /** The verbatim response body. */
  raw?: string
  delayMs?: number
  /** Never completes the response. `body` sends the headers first. */
  hang?: true | 'body'
}

/** A function of the request body and its index, or a list of replies in order, whose last entry repeats. */
export type Script = (Reply | string)[] | ((body, index: number) => Reply | string | Promise<Reply | string>)

let callCount = 0

function toCompletion(reply: Reply, body) {
  const tool_calls = reply.calls?.map(({ name, arguments: args = {}, ...rest }) => ({
    id: `call_${++callCount}`,
    type: 'function',
    function: { name, arguments: typeof args === 'string' ? args : JSON.stringify(args) },
    ...rest,
  }))
  const content = reply.json === undefined ? (reply.content ?? null) : JSON.stringify(reply.json)
  const message = { role: 'assistant', content, tool_calls, ...reply.message }
  const estimateTokens = (value) => Math.ceil(JSON.stringify(value).length / 4)
  return {
    object: 'chat.completion',
    model: body.model,
    choices: [{ index: 0, message, finish_reason: reply.finish_reason ?? (tool_calls ? 'tool_calls' : 'stop') }],
    usage: { prompt_tokens: estimateTokens(body.messages), completion_tokens: estimateTokens(message) },
  }
}

/** Returns why a strict server would reject the request with 400, so that every test checks the client's requests. */
function findProtocolViolation({ messages, tools, response_format }) {
  if (tools && response_format) return 'response_format cannot be used with tools'
  if (tools?.some((tool) => !/^[\w-]{1,64}$/.test(tool.function.name))) return 'invalid tool name'
  const callIds = messages.flatMap((message) => message.tool_calls?.map(({ id }) => id) ?? [])
  const resultIds = messages.filter(({ role }) => role === 'tool').map((message) => message.tool_call_id)
  if (callIds.includes('') || new Set(callIds).size < callIds.length) return 'tool call ids must be unique'
  return callIds.join() === resultIds.join() ? undefined : 'each tool call needs exactly one result'
}

/**
 * An OpenAI-compatible server on loopback that answers from a script. It closes with the test.
 *
 * @example
 * const model = await startModelServer(t, [{ calls: [{ name: 'now' }] }, 'It is noon.'])
 * // Pass `model.env` to the host, read `model.requests`, and assign `model.script` to change the replies.
 */
export async function startModelServer(t: { teardown(close: () => unknown): void }, script: Script) {
  const server = createServer(async (request, response) => {
    const body = JSON.parse(await text(request).catch(() => 'null'))
    if (!body) return
    const index = model.requests.push(body) - 1
    model.headers.push(request.headers)
    model.maxOpenRequests = Math.max(model.maxOpenRequests, ++model.openRequests)
    response.on('close', () => model.openRequests--)

    const violation = request.url === '/v3/chat/completions' ? findProtocolViolation(body) : 'no such route'
    const getScriptedReply = () =>
      Array.isArray(model.script) ? model.script[Math.min(index, model.script.length - 1)] : model.script(body, index)
    const scripted = violation ? { status: 400, error: violation } : await getScriptedReply()
    const reply: Reply = typeof scripted === 'string' ? { content: scripted } : scripted
    if (reply.delayMs) await sleep(reply.delayMs)
    if (reply.hang === true) return
    response.writeHead(reply.status ?? 200, { 'content-type': 'application/json', ...reply.headers })
    if (reply.hang) return void response.write('{')
    const responseBody = reply.status ? { error: { message: reply.error ?? 'scripted' } } : toCompletion(reply, body)
    response.end(reply.raw ?? JSON.stringify(responseBody))
  })
  const { url, start } = await listenOnReservedPort(server)
  const model = {
    script,
    env: { LLM_MODE: 'llm', LLM_BASE_URL: `${url}/v3`, LLM_MODEL_NAME: 'scripted' },
    requests: [],
    headers: [],
    openRequests: 0,
    maxOpenRequests: 0,
    /** Refuses connections until `start`. */
    async stop() {
      if (!server.listening) return
      server.close().closeAllConnections()
      await once(server, 'close')
    },
    start,
  }
  t.teardown(() => model.stop())
  return model
}

/** Returns which component of a batch run sent the model request. */
export function getRequestKind({ messages, tools }): 'router' | 'planner' | 'agent' {
  const { content } = messages[0]
  if (tools || content.includes('"required":["calls"]')) return 'planner'
  return content.includes('"required":["reason","severity","route"]') ? 'router' : 'agent'
}

/** Parses the user message of a batch run's model request. */
export const parseRequestData = (body) => JSON.parse(body.messages[1].content)

export const replyWithRoute = (severity, route): Reply => ({ json: { severity, reason: 'Because.', route } })
export const replyWithPlan = (agents): Reply => ({
  json: { calls: agents.map((agent) => ({ agent, reason: 'Because.' })) },
})

const DEFAULT_REPLIES = {
  router: (body) => replyWithRoute(parseRequestData(body).rule_severity, Object.keys(parseRequestData(body).agents)),
  planner: (body) => {
    const route = parseRequestData(body).proposed_route
    return body.tools ? { calls: route.map((agent) => ({ name: `run_${agent}_agent` })) } : replyWithPlan(route)
  },
  agent: 'Some prose.',
}

/**
 * Creates a script from a reply, or a function that returns one, per request kind. By default every agent is routed.
 */
export function createBatchScript(replies = {}) {
  return (body) => {
    const reply = { ...DEFAULT_REPLIES, ...replies }[getRequestKind(body)]
    return typeof reply === 'function' ? reply(body) : reply
  }
}
