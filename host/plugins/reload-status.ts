// `andon plugin` knows a host's DATA_DIR but not its address, so the host writes its reload status to a file there.
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import type { ConfigProvider } from '../../core/config/config.ts'
import { tryParseJson } from '../../core/llm/reply-text.ts'
import { PeriodicTask } from '../../core/util/periodic-task.ts'
import type { PluginStore } from '../../plugins/install/plugin-store.ts'

const PUBLISH_INTERVAL_MS = 250
const RELOAD_TIMEOUT_MS = 4000
const POLL_INTERVAL_MS = 50

export interface ReloadStatus {
  /** The stamp of the lock that the host last read. */
  lockStamp: string
  /** The error that made the host keep its last valid configuration. */
  configError?: string
}

/** The format of host.json: `ReloadStatus` under its stored keys. */
type StoredStatus = { lock: string; fault?: string }

const getStatusPath = (dataDir: string): string => join(dataDir, 'plugins', 'host.json')

/** Reloads `config` after each change of the lock, without waiting for a run, and writes the result to host.json. */
export function publishReloadStatus(
  dataDir: string,
  store: PluginStore,
  config: ConfigProvider & { getReloadError(): string | undefined },
): { close(): Promise<void> } {
  const file = getStatusPath(dataDir)
  let publishedStamp: string | undefined
  const publishIfChanged = async (): Promise<void> => {
    const lockStamp = store.getStamp()
    if (lockStamp === publishedStamp) return
    await config.getCurrent()
    await mkdir(dirname(file), { recursive: true })
    await writeFile(file, JSON.stringify({ lock: lockStamp, fault: config.getReloadError() } satisfies StoredStatus))
    publishedStamp = lockStamp
  }
  // Errors are ignored: if the file cannot be written, the command only reports that no host is running.
  const taskOptions = { name: 'Writing host.json', intervalMs: PUBLISH_INTERVAL_MS, ref: false }
  const task = new PeriodicTask(taskOptions, publishIfChanged)
  void task.runNow()
  return {
    async close() {
      await task.close()
      await rm(file, { force: true })
    },
  }
}

/** Waits until the running host has read the current lock. Resolves to undefined if no host responds. */
export async function waitForReload(dataDir: string, store: PluginStore): Promise<ReloadStatus | undefined> {
  // The timeout counts polls, not wall-clock time, since a stall of the machine delays the host too.
  for (let waitedMs = 0; waitedMs < RELOAD_TIMEOUT_MS; waitedMs += POLL_INTERVAL_MS) {
    const text = await readFile(getStatusPath(dataDir), 'utf8').catch(() => undefined)
    if (text === undefined) return undefined
    // `text` is incomplete while the host writes it.
    const stored = tryParseJson(text) as StoredStatus | undefined
    if (stored?.lock === store.getStamp()) return { lockStamp: stored.lock, configError: stored.fault }
    await sleep(POLL_INTERVAL_MS)
  }
  return undefined
}
