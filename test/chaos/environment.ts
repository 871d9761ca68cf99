import { runAndon } from '../support/cli.ts'
import { createRegistryFile, createTestSettings } from '../support/host.ts'
import { createBatchScript, startModelServer } from '../support/model-server.ts'
import { needsMosquitto, startMosquitto } from '../support/mosquitto.ts'
import { connect, TOPIC, waitForSubscription } from '../support/mqtt.ts'
import { createPluginPackage } from '../support/plugins.ts'
import { createTempDirectory } from '../support/temp-directory.ts'
import { waitUntil } from '../support/wait-until.ts'
import { createStoredRows, MAX_PAYLOAD_BYTES, THRESHOLDS } from './events.ts'
import { HostProcess } from './host-process.ts'
import { Ledger } from './ledger.ts'
import { startMqttProxy } from './mqtt-proxy.ts'

export const needsLinux = process.platform === 'linux' ? needsMosquitto : { skip: 'it needs /proc and prlimit' }

const PLUGIN_SOURCE = `export async function run(context) {
  return { classes: (await context.detections.summary()).by_class.length }
}`

const FILES = {
  ...createRegistryFile([
    { name: 'policy', module: 'builtin:policy' },
    { name: 'analysis', module: 'builtin:analysis' },
    { name: 'evidence', module: 'builtin:evidence' },
    { name: 'ticketing', module: 'builtin:ticketing', depends_on: ['policy', 'analysis'] },
    { name: 'counter', module: 'plugin:andon-plugin-counter', retries: 5 },
  ]),
  'policy_fallback.json': JSON.stringify({ per_class_thresholds: THRESHOLDS }),
}

/** Connects a producer that retries each message until the broker acknowledges it. */
async function startProducer(t, url: string, ledger: Ledger) {
  const client = await connect(t, url, { reconnectPeriod: 100 })
  const publish = (payload: string) =>
    client.publish(TOPIC, payload, { qos: 1 }, (error) => {
      if (error && !client.disconnecting) setTimeout(publish, 100, payload)
    })
  let resendCount = 0
  return {
    publish,
    /** Resends the events that Andon has not acknowledged, after a killed broker has lost its queue. */
    resend: () => ledger.unacknowledged.forEach((payload) => (resendCount++, publish(payload))),
    getResendCount: () => resendCount,
  }
}

/** Starts Andon, a broker, a storage service and a model server on loopback, until teardown. */
export async function startEnvironment(t, { seed, retainedRuns, modelBudgetSeconds, nodeArgs }) {
  const ledger = new Ledger()
  const rows = createStoredRows(seed)
  const broker = await startMosquitto(t, { persistent: true, config: ['max_queued_messages 0', 'autosave_interval 2'] })
  const proxyPort = await startMqttProxy(t, broker.port, {
    onAcknowledged: (sequenceNumber) => ledger.unacknowledged.delete(sequenceNumber),
    onResult: (result) => ledger.recordResult(result),
  })
  const defaultScript = createBatchScript()
  const model = await startModelServer(t, (body) => {
    const reply = defaultScript(body)
    return { ...(typeof reply === 'string' ? { content: reply } : reply), delayMs: 50 }
  })
  const { settings, storage } = await createTestSettings(t, {
    rows,
    settings: {
      ...broker.env,
      ...model.env,
      MQTT_PORT: proxyPort,
      MQTT_MAX_PAYLOAD_BYTES: MAX_PAYLOAD_BYTES,
      MAX_RETAINED_RUNS: retainedRuns,
      USE_CASE_PROMPTS_DIR: createTempDirectory({ 'test.txt': '[SYSTEM]\nBe brief.' }),
      LOG_LEVEL: 'error',
      // These timeouts are shorter than a stall can be.
      STORAGE_READ_TIMEOUT_SECONDS: 1,
      STORAGE_RETRY_BACKOFF_SECONDS: 0.1,
      LLM_TIMEOUT_SECONDS: 1,
      // The model cannot keep up with the events, so most runs fall back to the rules, as in production.
      LLM_RUN_BUDGET_SECONDS: modelBudgetSeconds,
    },
  })
  const plugin = createPluginPackage('counter', PLUGIN_SOURCE, { andon: { permissions: { detections: true } } })
  const installation = await runAndon(['plugin', 'add', plugin, '--yes'], { env: { DATA_DIR: settings.DATA_DIR } })
  if (installation.code !== 0) throw new Error(installation.stderr)

  const host = new HostProcess({ ...settings, USE_CASE_CONFIGS_DIR: createTempDirectory(FILES) }, nodeArgs)
  t.teardown(() => host.stop('SIGKILL'))
  await host.start()
  await waitForSubscription(host.api)
  // SIGUSR1 makes the broker persist Andon's subscription, so that it survives a SIGKILL.
  const logOffset = broker.log().length
  process.kill(broker.pid(), 'SIGUSR1')
  await waitUntil(() => broker.log().includes('Saving in-memory database', logOffset))
  const producer = await startProducer(t, broker.url, ledger)
  return { ledger, rows, broker, model, storage, host, producer, dataDir: settings.DATA_DIR }
}
