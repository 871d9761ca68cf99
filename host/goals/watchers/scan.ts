import type { Stats } from 'node:fs'
import { lstat, readdir } from 'node:fs/promises'
import { isAbsolute, join, relative, sep } from 'node:path'
import type { Watcher } from '../../../core/goals/watchers.ts'
import { getErrorMessage } from '../../../core/util/errors.ts'
import { computeShortHash } from '../../../core/util/text.ts'

const MAX_ENTRIES = 100_000
const ENTRY_WARNING_THRESHOLD = 80_000

export const REPORT_SUFFIX = '.andon-report.md'

/** Matches hidden files, partial downloads, temporary files, file manager metadata and watcher reports. */
const IGNORED_NAME =
  /^\.|^~\$|~$|\.(tmp|temp|part|partial|filepart|crdownload|swp)$|^(thumbs\.db|desktop\.ini|lost\+found)$|\.andon-report\.md(\.\d+)?$/i

export interface ScannedFile {
  /** Identifies this version of the file, and is the same on every host. */
  id: string
  name: string
  path: string
  stats: Stats
}

export interface ScanResult {
  files: ScannedFile[]
  /** Unreadable entries and other problems for an admin. `files` still has every readable file. */
  warnings: string[]
}

interface ScanOptions {
  signal?: AbortSignal
  /** Files by path that are assumed unchanged: they are returned without an `lstat` if they are still listed. */
  cachedFiles?: ReadonlyMap<string, ScannedFile>
}

export function isWithin(directory: string, path: string): boolean {
  const relativePath = relative(directory, path)
  return relativePath.split(sep)[0] !== '..' && !isAbsolute(relativePath)
}

/** The id excludes the inode and ctime, which differ between hosts and change on a remount or `chmod`. */
export function toScannedFile(watcher: Watcher, path: string, stats: Stats): ScannedFile {
  const name = relative(watcher.path, path).replaceAll(sep, '/')
  const version = JSON.stringify([watcher.id, name, stats.size, Math.floor(stats.mtimeMs)])
  return { id: `file-${computeShortHash(version, 32)}`, name, path, stats }
}

/**
 * Lists the files under `watcher.path` recursively, without following links. Calls are sequential, so a hanging network
 * share blocks only one thread of libuv's pool. Throws if `watcher.path` itself cannot be read.
 */
export async function scanDirectory(
  watcher: Watcher,
  excludedDirectories: readonly string[],
  { signal, cachedFiles }: ScanOptions = {},
): Promise<ScanResult> {
  const result: ScanResult = { files: [], warnings: [] }
  const directories = [watcher.path]
  let entryCount = 0
  const handleError = (error: NodeJS.ErrnoException): undefined => {
    if (error.path === watcher.path) throw new Error(`The directory cannot be read: ${getErrorMessage(error)}`)
    if (error.code !== 'ENOENT') result.warnings.push(getErrorMessage(error))
    else if (error.path?.includes('\uFFFD')) result.warnings.push(`The name of ${error.path} is not UTF-8; rename it`)
  }
  for (const directory of directories) {
    for (const name of (await readdir(directory).catch(handleError)) ?? []) {
      signal?.throwIfAborted()
      if (IGNORED_NAME.test(name)) continue
      if (++entryCount > MAX_ENTRIES)
        throw new Error(`The directory holds over ${MAX_ENTRIES} files; move the old ones away`)
      const path = join(directory, name)
      const cachedFile = cachedFiles?.get(path)
      if (cachedFile) result.files.push(cachedFile)
      const stats = cachedFile ? undefined : await lstat(path).catch(handleError)
      if (stats?.isDirectory() && path !== watcher.output_path && !excludedDirectories.includes(path))
        directories.push(path)
      // Empty files are skipped, because many programs create a file long before they write to it.
      if (stats?.isFile() && stats.size > 0) result.files.push(toScannedFile(watcher, path, stats))
    }
  }
  // Andon never deletes watched files, so every long-lived directory eventually reaches the limit.
  const warning = `The directory holds over ${ENTRY_WARNING_THRESHOLD} files, and is not watched past ${MAX_ENTRIES}; move the old ones away`
  if (entryCount > ENTRY_WARNING_THRESHOLD) result.warnings.push(warning)
  return result
}
