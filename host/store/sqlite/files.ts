// The files of a SQLite store, and the checks that they still hold the store.
import { existsSync, statSync } from 'node:fs'

/** SQLite's smallest page size. SQLite would open an empty file as a new database, and delete its write-ahead log. */
const MIN_DATABASE_BYTES = 512

/** The inode that a path had when the store was opened. */
export interface FileIdentity {
  path: string
  dev: bigint
  ino: bigint
  minBytes: number
}

/** The files beside the database `path` that belong to it, and corrupt any other database of that name. */
export const getSidecarPaths = (path: string): string[] => [`${path}-wal`, `${path}-shm`, `${path}-journal`]

/** Exists while `andon restore` replaces the database `path` and the other files of `DATA_DIR`. */
export const getRestoreMarkerPath = (path: string): string => `${path}-restoring`

/** Throws if the database `path` was truncated, or its restore did not finish. A missing database passes. */
export function assertStoreComplete(path: string): void {
  if (existsSync(getRestoreMarkerPath(path))) throw new Error('a restore did not finish; run "andon restore" again')
  const size = statSync(path, { throwIfNoEntry: false })?.size
  if (size === undefined || size >= MIN_DATABASE_BYTES) return
  throw new Error(
    `it was truncated to ${size} bytes; run "andon restore" with a backup, or delete the file to start with an empty store`,
  )
}

/** Identifies the open database `path` and its write-ahead log. */
export function readFileIdentities(path: string): FileIdentity[] {
  return [
    { path, minBytes: MIN_DATABASE_BYTES },
    { path: `${path}-wal`, minBytes: 0 },
  ].map((file) => {
    const { dev, ino } = statSync(file.path, { bigint: true })
    return { ...file, dev, ino }
  })
}

function describeChange({ path, dev, ino, minBytes }: FileIdentity): string | undefined {
  try {
    const current = statSync(path, { bigint: true })
    if (current.dev !== dev || current.ino !== ino) return 'was replaced'
    return current.size < minBytes ? 'was truncated' : undefined
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException
    return code === 'ENOENT' ? 'was removed' : `became inaccessible (${code})`
  }
}

/**
 * Returns an error message if one of `files` was removed, replaced or truncated. Writes to the open descriptor of such
 * a file succeed, but the next start cannot read them.
 */
export function findFileError(files: readonly FileIdentity[]): string | undefined {
  for (const file of files) {
    const change = describeChange(file)
    if (change) return `${file.path} ${change} while in use; stop Andon, restore DATA_DIR, and start it again`
  }
  return undefined
}
