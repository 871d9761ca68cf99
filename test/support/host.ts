import { pino } from 'pino'
import { parseJson, stringifyJson } from '../../core/util/json.ts'
import { createHost } from '../../host/index.ts'
import { startStorage } from './storage.ts'
import { createTempDirectory } from './temp-directory.ts'
import { waitUntil } from './wait-until.ts'

export const RUPTURE = { detections: [{ label: 'Rupture', confidence: 0.93 }] }

/** Creates a client of a host's REST API. Each response is `{status, headers, text, body}`. */
export function createApiClient(url, defaultHeaders = {}) {
  async function request(method, path, body, headers = {}) {
    const response = await fetch(url + path, {
      method,
      headers: { ...(body === undefined ? {} : { 'content-type': 'application/json' }), ...defaultHeaders, ...headers },
      body: body === undefined || typeof body === 'string' ? body : stringifyJson(body),
    })
    const text = await response.text()
    const isJson = response.headers.get('content-type')?.includes('json')
    return { status: response.status, headers: response.headers, text, body: isJson ? parseJson(text) : undefined }
  }
  const get = (path, headers) => request('GET', path, undefined, headers)
  const post = (path, body, headers) => request('POST', path, body, headers)
  return {
    request,
    get,
    post,
    run: async (body = RUPTURE) => (await post('/agents/run?wait=true', body)).body,
    /** Polls until the run exists and has ended. */
    waitForResult: (runId) =>
      waitUntil(async () => {
        const { status, body } = await get(`/agents/results/${encodeURIComponent(runId)}`)
        return status === 200 && body
      }),
  }
}

const databases = new Map()

/** Creates settings that isolate a host: temporary directories, ephemeral ports and a mock storage service. */
export async function createTestSettings(t, { settings = {}, files, rows } = {}) {
  const storage = settings.STORAGE_SERVICE_URL ? undefined : await startStorage(t, rows)
  const mergedSettings = {
    DATA_DIR: createTempDirectory(),
    PORT: 0,
    MQTT_PORT: 0,
    MQTT_DISABLED: true,
    STORAGE_SERVICE_URL: storage?.url,
    STORAGE_RETRY_BACKOFF_SECONDS: 0.001,
    USE_CASE_CONFIGS_DIR: files && createTempDirectory(files),
    ...settings,
  }
  // TEST_DATABASE=postgres moves each host without an embedded broker to PostgreSQL, one database per DATA_DIR.
  const embedsBroker = String(mergedSettings.MQTT_DISABLED) !== 'true' && !mergedSettings.MQTT_HOST
  if (process.env.TEST_DATABASE === 'postgres' && !embedsBroker && !('DATABASE_URL' in mergedSettings)) {
    if (!databases.has(mergedSettings.DATA_DIR))
      databases.set(mergedSettings.DATA_DIR, (await import('./postgres.ts')).newDatabase())
    mergedSettings.DATABASE_URL = await databases.get(mergedSettings.DATA_DIR)
  }
  return { settings: mergedSettings, storage }
}

/**
 * Starts a host in this process, which closes at teardown. `files` fill its config directory, and `rows` its storage
 * service. To restart it, close `host` and pass its `settings` again. `build` is the library to start it with.
 */
export async function startHost(t, { modules, build = { createHost }, ...options } = {}) {
  const { settings, storage } = await createTestSettings(t, options)
  const logs = []
  const logger = pino({ level: 'debug' }, { write: (line) => logs.push(JSON.parse(line)) })
  const host = await build.createHost({ settings, modules, logger })
  t.teardown(() => host.close())
  const { url, mqtt } = await host.listen()
  return { host, url, mqtt, settings, storage, logs, api: createApiClient(url) }
}

/** Creates an `agents.yaml` with `entries` as its registry. An entry's `module` defaults to its `name`. */
export function createRegistryFile(entries, extraKeys = {}) {
  const agent_registry = entries.map((entry) => ({ module: entry.name, ...entry }))
  return { 'agents.yaml': JSON.stringify({ use_case_id: 'test', agent_registry, ...extraKeys }) }
}
