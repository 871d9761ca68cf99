import { existsSync } from 'node:fs'
import { readFile, stat } from 'node:fs/promises'
import { join } from 'node:path'
import type { Settings } from '../../core/settings/settings.ts'
import { ConfigError, getErrorMessage } from '../../core/util/errors.ts'
import { formatMebibytes, LIMITS } from '../../core/util/limits.ts'

const utf8 = new TextDecoder('utf-8', { fatal: true })

export function getPolicyPath(settings: Settings): string {
  return settings.FALLBACK_POLICY_PATH ?? join(settings.USE_CASE_CONFIGS_DIR, 'policy_fallback.json')
}

/** `variable` is the setting that names the file. It appears in the error for a missing file. */
export async function readConfigFile(path: string, variable: string): Promise<string> {
  if (!existsSync(path)) throw new ConfigError([`${path}: no such file; create it, or set ${variable}`])
  let bytes: Buffer
  try {
    if ((await stat(path)).size > LIMITS.configFileBytes) {
      throw new Error(`it is larger than ${formatMebibytes(LIMITS.configFileBytes)}`)
    }
    bytes = await readFile(path)
  } catch (error) {
    throw new ConfigError([`${path}: ${getErrorMessage(error)}`])
  }
  try {
    return utf8.decode(bytes)
  } catch {
    throw new ConfigError([`${path}: it is not UTF-8 text; save it as UTF-8`])
  }
}
