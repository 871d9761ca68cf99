import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'
import { listenOnReservedPort } from './ports.ts'
import { waitUntil } from './wait-until.ts'

/** Creates an `agents.yaml` with `keys`. */
export const createAgentsFile = (keys = {}) => ({ 'agents.yaml': JSON.stringify({ use_case_id: 'test', ...keys }) })

export const waitForEmptyOutbox = (api) =>
  waitUntil(async () => (await api.get('/outbox')).body.every(({ pending }) => pending === 0))

/** Starts a webhook receiver. `answer(request)` returns a status, `[status, headers, body]`, or undefined to hang. */
export async function startReceiver(t, answer = (_request): unknown => 204) {
  const server = createServer(async (incoming, response) => {
    const body = await text(incoming).catch(() => undefined)
    if (body === undefined) return
    const json = incoming.headers['content-type']?.includes('json') ? JSON.parse(body) : undefined
    const request = { path: incoming.url, headers: incoming.headers, body, json, at: performance.now() }
    receiver.requests.push(request)
    const [status, headers, responseBody] = [receiver.answer(request)].flat()
    if (status) response.writeHead(status, headers).end(responseBody)
  })
  const { url, start } = await listenOnReservedPort(server)
  const receiver = {
    url,
    answer,
    requests: [],
    getEventTypes: () => receiver.requests.map(({ json }) => json.type),
    stop: () => server.close().closeAllConnections(),
    start,
  }
  t.teardown(receiver.stop)
  return receiver
}
