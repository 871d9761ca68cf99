import { randomUUID } from 'node:crypto'
import { copyFile, mkdir, open, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { findAgentByOutputName, toOutputName } from '../../core/agents/registry.ts'
import { createImportedRuns, getHistoryRecords, type HistoryRecords } from '../../core/batches/aqh-import.ts'
import type { Config, ConfigProvider } from '../../core/config/config.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { parseJson } from '../../core/util/json.ts'
import { LIMITS } from '../../core/util/limits.ts'
import type { Logger } from '../../core/util/logger.ts'
import { PeriodicTask } from '../../core/util/periodic-task.ts'
import type { Store } from '../store/index.ts'
import { getHistoryDelimiters, streamHistoryDocument } from './history.ts'

const INTERVAL_MS = 1000

interface OutputFilesOptions {
  settings: Settings
  store: Store
  config: ConfigProvider
  logger: Logger
}

/** Rewrites each `OUTPUT_DIR/<agent>.json` from the store, at most once per `INTERVAL_MS`. */
export class OutputFiles {
  readonly #options: OutputFilesOptions
  readonly #temporaryName: string
  #writeTask: PeriodicTask | undefined
  #isStale = true
  #lastWrittenConfig: Config | undefined

  constructor(options: OutputFilesOptions) {
    this.#options = options
    // The hosts of a cluster may share the directory.
    this.#temporaryName = options.settings.DATABASE_URL ? `.output-${randomUUID()}.tmp` : '.output.tmp'
  }

  async start(): Promise<void> {
    const { settings, store, config, logger } = this.#options
    await mkdir(settings.OUTPUT_DIR, { recursive: true })
    await importOutputFiles(settings.OUTPUT_DIR, store, await config.getCurrent(), logger)
    const taskOptions = { name: 'Writing the output files', intervalMs: INTERVAL_MS, logger }
    this.#writeTask = new PeriodicTask(taskOptions, () => this.#writeFiles())
    void this.#writeTask.runNow()
  }

  /** Schedules a rewrite at the next interval. */
  markStale(): void {
    this.#isStale = true
  }

  async close(): Promise<void> {
    await this.#writeTask?.close()
    await this.#writeTask?.runNow()
  }

  async #writeFiles(): Promise<void> {
    const { settings, store } = this.#options
    const config = await this.#options.config.getCurrent()
    if (!this.#isStale && config === this.#lastWrittenConfig) return
    this.#isStale = false
    this.#lastWrittenConfig = config
    const temporaryPath = join(settings.OUTPUT_DIR, this.#temporaryName)
    try {
      await mkdir(settings.OUTPUT_DIR, { recursive: true })
      const window = await store.runs.getHistoryWindow({ limit: LIMITS.page })
      for (const agent of config.registry.keys()) {
        await writeFile(temporaryPath, streamHistoryDocument(store.runs, agent, window), { flush: true })
        await rename(temporaryPath, join(settings.OUTPUT_DIR, `${toOutputName(agent)}.json`))
      }
    } catch (error) {
      this.#isStale = true
      await rm(temporaryPath, { force: true }).catch(() => {})
      throw error
    }
  }
}

const IMPORTED_KEY = 'output-files-imported'

/** Checks only the start and the end of the file, since it is about to be rewritten. */
async function isCompleteAndonFile(path: string, agent: string): Promise<boolean> {
  const file = await open(path)
  try {
    const { size } = await file.stat()
    const hasText = async (text: string, atEnd: boolean): Promise<boolean> => {
      const expected = Buffer.from(text)
      const position = atEnd ? Math.max(0, size - expected.length) : 0
      const { buffer } = await file.read({ buffer: Buffer.alloc(expected.length), position })
      return buffer.equals(expected)
    }
    const { head, tail } = getHistoryDelimiters(agent)
    return (await hasText(head, false)) && (await hasText(tail, true))
  } finally {
    await file.close()
  }
}

async function readRecords(path: string): Promise<HistoryRecords | undefined> {
  const bytes = await readFile(path)
  try {
    return getHistoryRecords(parseJson(new TextDecoder().decode(bytes)))
  } catch {
    return undefined
  }
}

/**
 * Imports AQH's output files in `directory` and copies them, and renames damaged files. Call it before rewriting any.
 */
export async function importOutputFiles(
  directory: string,
  store: Store,
  config: Config,
  logger: Logger,
): Promise<void> {
  const isFirstStart = (await store.metadata.getTimestamp(IMPORTED_KEY)) === undefined
  const agentNames = [...config.registry.keys()]
  const recordsByAgent = new Map<string, HistoryRecords>()
  for (const file of await readdir(directory, { withFileTypes: true })) {
    if (!file.isFile() || !file.name.endsWith('.json')) continue
    const path = join(directory, file.name)
    const name = file.name.slice(0, -'.json'.length)
    const agent = findAgentByOutputName(name, agentNames)
    if (!isFirstStart && (agent === undefined || (await isCompleteAndonFile(path, agent)))) continue

    const records = await readRecords(path)
    if (records) {
      recordsByAgent.set(agent ?? findAgentByOutputName(name, ['ticketing']) ?? name, records)
      if (Object.keys(records).length > 0) await copyFile(path, `${path}.imported-${Date.now()}`)
    } else if (agent !== undefined) {
      const damagedPath = `${path}.damaged-${Date.now()}`
      await rename(path, damagedPath)
      logger.warn(`${path} is damaged. It was renamed to ${damagedPath}, and will be rewritten from the store`)
    }
  }
  const runs = createImportedRuns(recordsByAgent, config.shared.use_case_id, Date.now())
  const results = await Promise.all(runs.map(({ run, outputs }) => store.runs.import(run, outputs)))
  if (results.includes(true)) logger.info({ runs: results.filter(Boolean).length }, `Imported the runs in ${directory}`)
  if (isFirstStart) await store.metadata.setTimestamp(IMPORTED_KEY)
}
