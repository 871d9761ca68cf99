import { EventEmitter, once } from 'node:events'
import { createServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { connectAsync } from 'mqtt'
import type { RunResult } from '../../../core/batches/batch-run.ts'
import type { Environment } from '../../../core/settings/environment.ts'
import { readSettings } from '../../../core/settings/settings.ts'
import { resolvePackagePath } from '../../../core/util/package.ts'
import { createHost } from '../../create-host.ts'
import type { Host } from '../../host.ts'
import { openInstallation } from '../../plugins/installation.ts'
import { escapeTerminalText, formatTicketLine } from '../report.ts'
import { createTempDataDirectory } from '../run.ts'
import { formatBanner, waitForStopSignal } from '../serve.ts'
import { SimulatedLine, startStorageApi } from './line.ts'

const EXAMPLE_PLUGIN = resolvePackagePath('plugins/examples/sensor-correlation')

/**
 * The variables that the demo inherits. It is an allowlist, so that a setting added later cannot send simulated defects
 * to a real broker, store or work-order system.
 */
const INHERITED_VARIABLES = /^(?:PORT|MQTT_PORT|API_TOKEN(?:_FILE)?|LOG_LEVEL|AGENT_MODE|ROUTER_\w+|LLM_\w+)$/

/** Returns `port` if it is free, and otherwise 0, which selects any free port. */
async function selectFreePort(port: number, host: string): Promise<number> {
  const probe = createServer((socket) => socket.destroy())
  try {
    await once(probe.listen(port, host), 'listening')
  } catch {
    return 0
  }
  await once(probe.close(), 'close')
  return port
}

async function createDemoSettings(environment: Environment, storageUrl: string): Promise<Environment> {
  const entries = Object.entries(environment).filter(([name, value]) => value && INHERITED_VARIABLES.test(name))
  const inherited = Object.fromEntries(entries)
  const { HOST, PORT, MQTT_PORT } = readSettings(inherited)
  return {
    LOG_LEVEL: 'warn',
    HELPDESK_AGENT_ENABLED: true,
    ...inherited,
    PORT: await selectFreePort(PORT, HOST),
    MQTT_PORT: await selectFreePort(MQTT_PORT, HOST),
    DATA_DIR: createTempDataDirectory('demo'),
    STORAGE_SERVICE_URL: storageUrl,
  }
}

export interface DemoOptions {
  /** Ends after this many tickets. */
  batches?: number
  /** Seconds between a ticket and the next batch. */
  interval?: number
  seed?: number
}

/** Publishes batch events as a producer would. Returns whether every run completed. */
async function runLine(
  host: Host,
  line: SimulatedLine,
  brokerUrl: string,
  options: DemoOptions,
  signal: AbortSignal,
): Promise<boolean> {
  const { batches = Infinity, interval = 2 } = options
  const runEvents = new EventEmitter()
  host.onRunEnded((result) => {
    console.log(formatTicketLine(result))
    const { findings, summary } = result.extra_agents?.sensor_correlation ?? {}
    if (Array.isArray(findings) && findings.length > 0)
      console.log(`  sandboxed plugin: ${escapeTerminalText(String(summary))}`)
    runEvents.emit(`ended ${result.run_id}`, result)
  })

  // Given a URL string, MQTT.js calls the deprecated `url.parse`, which prints a warning.
  const { hostname, port } = new URL(brokerUrl)
  const connectOptions = { protocol: 'mqtt', hostname, port: Number(port), clientId: 'simulated-line' } as const
  const producer = await connectAsync('', connectOptions, false)
  let allCompleted = true
  try {
    for (let batch = 0; batch < batches; batch++) {
      if (batch > 0) await sleep(interval * 1000, undefined, { signal })
      const event = line.inspectBatch()
      const [[result]] = await Promise.all([
        once(runEvents, `ended ${event.run_id}`, { signal }) as Promise<[RunResult]>,
        producer.publishAsync(host.settings.MQTT_BATCH_TOPIC, JSON.stringify(event), { qos: 1 }),
      ])
      allCompleted &&= result.status === 'completed'
    }
  } catch (error) {
    if (!signal.aborted) throw error
  } finally {
    await producer.endAsync(true)
  }
  return allCompleted
}

/** Runs a host that a simulated inspection line feeds. Returns the exit code. */
export async function runDemoCommand(options: DemoOptions): Promise<number> {
  const stop = new AbortController()
  void waitForStopSignal().then(() => stop.abort())
  // Standard output closes early in `andon demo | head`.
  process.stdout.on('error', () => stop.abort())
  const line = new SimulatedLine(options.seed ?? 1)
  await using resources = new AsyncDisposableStack()
  const storage = resources.adopt(await startStorageApi(line), (api) => api.close())
  const settings = await createDemoSettings(process.env, storage.url)
  await openInstallation(settings).installer.add(EXAMPLE_PLUGIN, { approve() {} })
  const host = resources.adopt(await createHost({ settings }), (created) => created.close())
  const addresses = await host.listen()
  console.log(`${formatBanner(host, addresses)}\n  Storage   ${storage.url}\n`)
  console.log('All data is simulated, and is removed at the end. Ctrl-C stops the demo.\n')
  return (await runLine(host, line, addresses.mqtt!, options, stop.signal)) ? 0 : 1
}
