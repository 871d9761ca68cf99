import { connectAsync, type IClientOptions } from 'mqtt'
import { parseJson, stringifyJson } from '../../core/util/json.ts'
import { waitUntil } from './wait-until.ts'

export const TOPIC = 'apm/batch-complete'

/** Serializes a batch event, which has no detections by default. */
export const createEventPayload = (run_id, overrides = {}) =>
  stringifyJson({ run_id, status: 'completed', device: 'cam', start_id: 0, end_id: 0, ...overrides })

/** Connects an MQTT client that disconnects at teardown. */
export async function connect(t, url: string, options: IClientOptions = {}) {
  const client = await connectAsync(url, { reconnectPeriod: 0, ...options }, false)
  client.on('error', () => {})
  t.teardown(() => client.endAsync(true))
  return client
}

/** Publishes until acknowledged. A reconnecting client rejects its unsent messages when the connection closes. */
export const publishWithRetry = (client, topic, payload) =>
  waitUntil(() => client.publishAsync(topic, payload, { qos: 1 }).catch(() => false))

/** Subscribes to `topic`, and returns an array that collects the payloads. JSON objects are parsed. */
export async function collectMessages(t, url: string, topic: string, options: IClientOptions = {}) {
  const client = await connect(t, url, options)
  const messages = []
  client.on('message', (_topic, bytes) => messages.push(bytes[0] === 0x7b ? parseJson(String(bytes)) : String(bytes)))
  await client.subscribeAsync(topic, { qos: 1 })
  return messages
}

export const waitForSubscription = (api) => waitUntil(async () => (await api.get('/ready')).body.broker.state === 'ok')

/** Returns the value of one sample of `/metrics`. `name` includes the labels. */
export async function getMetric(api, name: string) {
  const line = (await api.get('/metrics')).text.split('\n').find((candidate) => candidate.startsWith(`${name} `))
  return Number(line?.slice(name.length) ?? 0)
}
