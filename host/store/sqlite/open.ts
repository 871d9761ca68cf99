import { existsSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { DatabaseSync } from 'node:sqlite'
import { assertStoreComplete, getSidecarPaths } from './files.ts'
import type { WorkerSetup } from './protocol.ts'

const SQLITE_BUSY = 5

/** Runs `work` in a write transaction, which is rolled back if `work` or the commit throws. */
export function runInTransaction<Result>(database: DatabaseSync, work: () => Result): Result {
  database.exec('BEGIN IMMEDIATE')
  try {
    const result = work()
    database.exec('COMMIT')
    return result
  } finally {
    if (database.isTransaction) database.exec('ROLLBACK')
  }
}

/**
 * Locks `lockPath` until the returned connection closes or the process ends. The lock is a separate file so that a
 * backup can still read the store.
 */
export function acquireLock(lockPath: string): DatabaseSync {
  const lock = new DatabaseSync(lockPath, { timeout: 500 })
  try {
    lock.exec('PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE')
    return lock
  } catch (error) {
    if ((error as { errcode?: number }).errcode !== SQLITE_BUSY) throw error
    const message = 'another Andon process is using it; stop that one, or give this one its own DATA_DIR'
    throw Object.assign(new Error(message, { cause: error }), { code: 'ERR_STORE_LOCKED' })
  }
}

/** Returns the schema version of `database`. Throws if it is newer than `migrations`. */
export function readSchemaVersion(database: DatabaseSync, migrations: readonly string[]): number {
  const version = database.prepare('PRAGMA user_version').get()!.user_version as number
  if (version > migrations.length) {
    throw new Error(`it has format ${version}, and this Andon knows formats up to ${migrations.length}; upgrade Andon`)
  }
  return version
}

function applyMigrations(database: DatabaseSync, migrations: readonly string[]): void {
  const version = readSchemaVersion(database, migrations)
  if (version === migrations.length) return
  runInTransaction(database, () => {
    for (const migration of migrations.slice(version)) database.exec(migration)
    database.exec(`PRAGMA user_version = ${migrations.length}`)
  })
}

/** Creates `path` atomically with its header, so a crash never leaves an empty file, which would count as truncated. */
function createDatabase(path: string): void {
  const temporaryPath = `${path}-new`
  const stalePaths = [temporaryPath, ...getSidecarPaths(temporaryPath), ...getSidecarPaths(path)]
  for (const stalePath of stalePaths) rmSync(stalePath, { force: true })
  // SQLite would let every user of the machine read a file that it creates.
  writeFileSync(temporaryPath, '', { mode: 0o600 })
  const database = new DatabaseSync(temporaryPath)
  database.exec('PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL')
  database.close()
  renameSync(temporaryPath, path)
}

export function openDatabase({ path, migrations }: WorkerSetup): DatabaseSync {
  assertStoreComplete(path)
  if (!existsSync(path)) createDatabase(path)
  const database = new DatabaseSync(path, { timeout: 5000 })
  database.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -16000')
  // A less frequent WAL checkpoint writes each frequently changed page fewer times.
  database.exec(`PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = ${32 * 1024 * 1024}`)
  applyMigrations(database, migrations)
  return database
}
