import { createReadStream, mkdtempSync, rmSync } from 'node:fs'
import { stat } from 'node:fs/promises'
import { constants, tmpdir } from 'node:os'
import { join } from 'node:path'
import { getSystemErrorMap } from 'node:util'
import type { Detection } from '../../core/detections/detections.ts'
import { checkFileSize, readDetectionsFile } from '../../core/detections/formats/detections-file.ts'
import { getVariable } from '../../core/settings/environment.ts'
import { readSettings } from '../../core/settings/settings.ts'
import { AndonError, ConfigError } from '../../core/util/errors.ts'
import { LIMITS } from '../../core/util/limits.ts'
import { loadLabels } from '../config/load-config.ts'
import { createHost } from '../create-host.ts'
import type { Host, HostOptions } from '../host.ts'
import { escapeTerminalText, formatReport, formatTerminalJson } from './report.ts'

/** Creates a directory that is removed when the process exits, even after an uncaught error or a closed pipe. */
export function createTempDataDirectory(command: string): string {
  const directory = mkdtempSync(join(tmpdir(), `andon-${command}-`))
  process.once('exit', () => rmSync(directory, { recursive: true, force: true }))
  return directory
}

async function readBytes(file: string): Promise<Buffer> {
  try {
    checkFileSize((await stat(file)).size, file)
    // A pipe has no size, so at most one byte more than the limit is read.
    return Buffer.concat(await createReadStream(file, { end: LIMITS.detectionsBytes }).toArray())
  } catch (error) {
    const [, reason] = getSystemErrorMap().get((error as NodeJS.ErrnoException).errno ?? 0) ?? []
    throw reason ? new AndonError('NotFound', `${file} cannot be read: ${reason}; name a detections file`) : error
  }
}

export async function readBatch(files: readonly string[]): Promise<Detection[]> {
  const labels = await loadLabels(readSettings({ ...process.env, MQTT_DISABLED: true }))
  let rows: Detection[] = []
  for (const file of files) {
    rows = rows.concat(readDetectionsFile(await readBytes(file), file, labels))
    if (rows.length > LIMITS.detectionsPerRun) {
      const message = `${file} takes the batch past ${LIMITS.detectionsPerRun} detections; run fewer files at once`
      throw new AndonError('TooManyDetections', message)
    }
  }
  return rows
}

export async function withTemporaryHost<Result>(
  operation: (host: Host) => Promise<Result>,
  options: HostOptions,
): Promise<Result> {
  // The default signal handlers skip the `exit` event, which removes the temporary directory.
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(signal, () => process.exit(128 + constants.signals[signal]))
  }
  const settings = {
    ...process.env,
    ...options.settings,
    LOG_LEVEL: getVariable(process.env, 'LOG_LEVEL') ?? 'silent',
    DATA_DIR: createTempDataDirectory('run'),
    OUTPUT_DIR: undefined,
    DATABASE_URL: undefined,
    MQTT_DISABLED: true,
  }
  const host = await createHost({ ...options, settings })
  return Promise.try(operation, host).finally(() => host.close())
}

/** Makes one run over the detections of all `files`. Returns the exit code. */
export async function runBatchCommand(files: string[], { json = false }: { json?: boolean }): Promise<number> {
  let detections: Detection[]
  try {
    detections = await readBatch(files)
  } catch (error) {
    if (!(error instanceof AndonError) || error instanceof ConfigError) throw error
    // The message may quote the file's content.
    console.error(`andon: ${escapeTerminalText(error.message)}`)
    return 1
  }
  const pluginsFrom = readSettings({ ...process.env, MQTT_DISABLED: true })
  const result = await withTemporaryHost((host) => host.run({ detections }), { pluginsFrom })
  const source = `${detections.length} detections from ${files.length === 1 ? files[0] : `${files.length} files`}`
  console.log(json ? formatTerminalJson(result) : formatReport(result, source))
  return result.status === 'error' ? 1 : 0
}
