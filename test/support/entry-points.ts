import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { DEFAULTS_DIR } from '../../core/settings/settings.ts'
import { startHost } from './host.ts'
import { connect, TOPIC } from './mqtt.ts'
import { waitUntil } from './wait-until.ts'

export const SOURCE_TOPIC = 'detector'
export const SOURCES = [{ topic: SOURCE_TOPIC, window_seconds: 0.02 }]

const readDefault = (name) => readFileSync(join(DEFAULTS_DIR, 'config', name), 'utf8')

/** The default configuration with one source. `edit` may change the text of `agents.yaml`. */
export const createDefaultFiles = (edit = (text) => text) => ({
  'agents.yaml': `${edit(readDefault('agents.yaml'))}\nsources: ${JSON.stringify(SOURCES)}`,
  'policy_fallback.json': readDefault('policy_fallback.json'),
})

/** Starts a host with the embedded broker. Each function of `send` submits a payload and resolves to its results. */
export async function startEntryPoints(t, { files = createDefaultFiles(), settings = {}, ...options } = {}) {
  const running = await startHost(t, { files, settings: { MQTT_DISABLED: false, ...settings }, ...options })
  const { api, host } = running
  const producer = await connect(t, running.mqtt)
  const results = []
  host.onRunEnded((result) => results.push(result))

  async function publish(topic, payload, runCount = 1) {
    const offset = results.length
    await producer.publishAsync(topic, payload, { qos: 1 })
    await waitUntil(() => results.length >= offset + runCount)
    return results.slice(offset)
  }
  async function post(path, payload) {
    const response = await fetch(running.url + path, { method: 'POST', body: payload })
    const body = await response.json()
    if (!response.ok) throw new Error(`${response.status}: ${JSON.stringify(body.detail)}`)
    return [await host.result(body.run_id)]
  }
  const send = {
    file: (payload) => post('/api/console/file', payload),
    rest: (payload) => post('/agents/run', payload),
    source: (payload, runCount?) => publish(SOURCE_TOPIC, payload, runCount),
    event: (payload, runCount?) => publish(TOPIC, payload, runCount),
  }
  return { ...running, send, listIncidents: async () => (await api.get('/incidents')).body }
}
