import { formatStoreLocation } from '../../core/runs/cluster.ts'
import { createServingHost } from '../create-host.ts'
import type { Addresses, Host } from '../host.ts'

const SHUTDOWN_TIMEOUT_MS = 9000

/** Resolves on SIGTERM or SIGINT. The process then exits within `SHUTDOWN_TIMEOUT_MS`, since its runs are stored. */
export function waitForStopSignal(): Promise<void> {
  return new Promise((resolve) => {
    const stop = (): void => {
      setTimeout(() => process.exit(1), SHUTDOWN_TIMEOUT_MS).unref()
      resolve()
    }
    // The listeners stay registered, because npm delivers a Ctrl-C twice.
    process.on('SIGTERM', stop).on('SIGINT', stop)
    // Node ignores SIGXFSZ, but write-file-atomic's signal handler would exit. The write fails as on a full disk.
    process.on('SIGXFSZ', () => {})
  })
}

export function formatBanner({ settings }: Host, { url, mqtt }: Addresses): string {
  const broker = mqtt && `${mqtt}${settings.MQTT_HOST ? '' : ' (embedded)'}, topic ${settings.MQTT_BATCH_TOPIC}`
  return [
    `Andon is listening on ${url}`,
    `  Console   ${url}/`,
    `  API docs  ${url}/docs`,
    `  MQTT      ${broker ?? 'off'}`,
    `  Data      ${formatStoreLocation(settings)}`,
  ].join('\n')
}

export async function runServeCommand(): Promise<void> {
  const stopped = waitForStopSignal()
  const host = await createServingHost()
  console.log(formatBanner(host, await host.listen()))
  await stopped
  await host.close()
}
