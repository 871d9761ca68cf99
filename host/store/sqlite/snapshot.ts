import { existsSync, writeFileSync } from 'node:fs'
import { DatabaseSync } from 'node:sqlite'
import { MIGRATIONS } from '../migrations/index.ts'
import { assertStoreComplete } from './files.ts'
import { readSchemaVersion } from './open.ts'

/**
 * Copies the database `path` to `snapshotPath` in one read transaction, which does not block the host's writes.
 * SQLite's backup API restarts after each write of another process, so it may never finish.
 */
export function writeSnapshot(path: string, snapshotPath: string): void {
  assertStoreComplete(path)
  using database = new DatabaseSync(path, { readOnly: true, timeout: 5000 })
  writeFileSync(snapshotPath, '', { mode: 0o600 })
  database.prepare('VACUUM INTO ?').run(snapshotPath)
}

/** Throws unless `snapshotPath` is an intact store that this version can open. */
export function verifySnapshot(snapshotPath: string): void {
  if (!existsSync(snapshotPath)) throw new Error('it contains no store; name an archive that "andon backup" wrote')
  using database = new DatabaseSync(snapshotPath)
  if (readSchemaVersion(database, MIGRATIONS) === 0) throw new Error('its store is empty')
  const result = database.prepare('PRAGMA quick_check(1)').get()!.quick_check as string
  if (result !== 'ok') throw new Error(`its store is corrupt: ${result}`)
}
