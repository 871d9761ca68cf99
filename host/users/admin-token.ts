import { randomBytes } from 'node:crypto'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import writeFileAtomic from 'write-file-atomic'
import { normalizeSecret } from '../../core/settings/environment.ts'
import { isLoopback, type Settings } from '../../core/settings/settings.ts'
import { ConfigError } from '../../core/util/errors.ts'

const getTokenPath = ({ DATA_DIR }: Settings): string => join(DATA_DIR, 'admin.token')

/** Returns `API_TOKEN`, or else the token that a host generated in `DATA_DIR`. */
export function findAdminToken(settings: Settings): string | undefined {
  const path = getTokenPath(settings)
  return settings.API_TOKEN ?? ((existsSync(path) && normalizeSecret(readFileSync(path, 'utf8')).trim()) || undefined)
}

export async function ensureAdminToken(settings: Settings): Promise<string> {
  const { DATABASE_URL, API_TOKEN, API_AUTH, HOST } = settings
  if (DATABASE_URL && !API_TOKEN && API_AUTH !== 'off' && (API_AUTH === 'on' || !isLoopback(HOST))) {
    throw new ConfigError(['DATABASE_URL needs the same API_TOKEN on every host, because each would generate its own'])
  }
  const existingToken = findAdminToken(settings)
  if (existingToken) return existingToken
  const token = randomBytes(32).toString('base64url')
  await writeFileAtomic(getTokenPath(settings), `${token}\n`, { mode: 0o600 })
  return token
}
