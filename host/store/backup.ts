// Backup and restore of a single host's DATA_DIR, as a gzipped tar archive.
import { createReadStream, existsSync } from 'node:fs'
import * as fs from 'node:fs/promises'
import { basename, dirname, join, sep } from 'node:path'
import { Writable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import { createGunzip } from 'node:zlib'
import { create, extract } from 'tar'
import { getErrorMessage } from '../../core/util/errors.ts'
import { DirectoryPluginStore } from '../../plugins/install/directory-store.ts'
import { getLockPath, getSqlitePath } from './index.ts'
import { getRestoreMarkerPath, getSidecarPaths } from './sqlite/files.ts'
import { acquireLock } from './sqlite/open.ts'
import { verifySnapshot, writeSnapshot } from './sqlite/snapshot.ts'

const PRIVATE_DIRECTORY = { recursive: true, mode: 0o700 }
const RESTORE_STAGING = '.restore'
/** Paths in DATA_DIR that are not copied: the live database, locks, temporary files and what a restore replaced. */
const EXCLUDED_PATH =
  /^(andon\.db(-.+)?|andon\.lock|\.restore|replaced-\d.*|lost\+found|plugins\/(host\.json|bundles\.lock)|uploads\/\.incoming)$/
/** A restore replaces these entries of DATA_DIR even if the backup lacks them. */
const STATE_ENTRIES = ['admin.token', 'plugins', 'uploads', 'logs', 'output']

async function syncPath(path: string): Promise<void> {
  await using handle = await fs.open(path)
  await handle.sync()
}

async function syncTree(path: string): Promise<void> {
  if ((await fs.stat(path)).isDirectory()) for (const name of await fs.readdir(path)) await syncTree(join(path, name))
  await syncPath(path)
}

/**
 * Returns a function that copies the files of `dataDirectory` that are new or changed since its last call. It follows
 * symbolic links, and skips a file that the host deletes meanwhile.
 */
function createIncrementalCopier(dataDirectory: string, targetDirectory: string): () => Promise<void> {
  const copiedVersions = new Map<string, string>()
  async function copyEntry(relativePath: string): Promise<void> {
    if (EXCLUDED_PATH.test(relativePath)) return
    const [source, target] = [join(dataDirectory, relativePath), join(targetDirectory, relativePath)]
    try {
      const stats = await fs.stat(source)
      const version = `${stats.ino} ${stats.size} ${stats.ctimeMs}`
      if (stats.isDirectory()) {
        await fs.mkdir(target, { recursive: true, mode: stats.mode | 0o700 })
        for (const name of await fs.readdir(source)) await copyEntry(join(relativePath, name))
      } else if (stats.isFile() && copiedVersions.get(relativePath) !== version) {
        await fs.copyFile(source, target, fs.constants.COPYFILE_FICLONE)
        copiedVersions.set(relativePath, version)
      }
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error
    }
  }
  return () => copyEntry('.')
}

/** Writes the archive `file`, or replaces it atomically. A host may be using `dataDirectory`. */
export async function createBackup(dataDirectory: string, file: string): Promise<void> {
  if (!existsSync(getSqlitePath(dataDirectory)))
    throw new Error('it contains no store; set DATA_DIR as the host has it')
  const outputDirectory = await fs.realpath(dirname(file))
  if (join(outputDirectory, sep).startsWith(join(await fs.realpath(dataDirectory), sep))) {
    throw new Error('the archive would be lost with DATA_DIR; name a file outside it')
  }
  if ((await fs.stat(file).catch(() => undefined))?.isFile() === false) throw new Error('that is not a regular file')
  await using temporary = await fs.mkdtempDisposable(join(outputDirectory, '.andon-backup-'))
  const staging = join(temporary.path, 'data')
  const copyFiles = createIncrementalCopier(dataDirectory, staging)

  // The snapshot can refer to an upload that is deleted just after it, or was added just before it.
  await copyFiles()
  writeSnapshot(getSqlitePath(dataDirectory), getSqlitePath(staging))
  // A plugin change during the copy can delete a bundle that the copied lock.json names.
  const plugins = new DirectoryPluginStore(dataDirectory)
  let lockStamp: string
  do {
    lockStamp = plugins.getStamp()
    await copyFiles()
  } while (lockStamp !== plugins.getStamp())

  const archive = join(temporary.path, 'backup.tar.gz')
  const options = { file: archive, cwd: staging, mode: 0o600, gzip: { level: 1 }, portable: true, strict: true }
  // tar reads a path that starts with "@" as another archive.
  const entryPaths = (await fs.readdir(staging)).map((name) => name.replace(/^@/, './@'))
  await create(options, entryPaths)
  await syncPath(archive)
  await fs.rename(archive, file)
  await syncPath(outputDirectory)
}

/** Extracts the files and directories of `file`, and verifies its checksum, which tar alone may not read. */
async function extractArchive(file: string, directory: string): Promise<void> {
  await fs.access(file, fs.constants.R_OK)
  try {
    await pipeline(createReadStream(file), createGunzip(), new Writable({ write: (_chunk, _encoding, done) => done() }))
    await extract({
      file,
      cwd: directory,
      strict: true,
      preserveOwner: false,
      filter: (_path, { type }) => type === 'File' || type === 'Directory',
    })
  } catch (cause) {
    throw new Error(`the archive cannot be extracted (${getErrorMessage(cause)})`, { cause })
  }
}

/** Moves a file, or the contents of a directory. The directory stays, since it may be a mount point or a link. */
async function moveEntry(source: string, target: string): Promise<void> {
  if ((await fs.stat(source)).isDirectory()) {
    await fs.mkdir(target, PRIVATE_DIRECTORY)
    for (const name of await fs.readdir(source)) await moveFileOrTree(join(source, name), join(target, name))
  } else await moveFileOrTree(source, target)
}

async function moveFileOrTree(source: string, target: string): Promise<void> {
  try {
    await fs.rename(source, target)
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EXDEV') throw error
    await fs.cp(source, target, { recursive: true })
    await fs.rm(source, { recursive: true })
  }
}

/**
 * Replaces the state in `dataDirectory` with that of the archive `file`, once the archive is verified. Throws if a host
 * is running. Returns the directory that the previous files were moved to, if there were any.
 */
export async function restoreBackup(dataDirectory: string, file: string): Promise<string | undefined> {
  await fs.mkdir(dataDirectory, { recursive: true })
  using _lock = acquireLock(getLockPath(dataDirectory))
  const staging = join(dataDirectory, RESTORE_STAGING)
  const removeStaging = (): Promise<void> => fs.rm(staging, { recursive: true, force: true })
  await removeStaging()
  await fs.mkdir(staging, PRIVATE_DIRECTORY)
  try {
    await extractArchive(file, staging)
    verifySnapshot(getSqlitePath(staging))
    return await replaceEntries(dataDirectory, staging)
  } finally {
    await removeStaging()
  }
}

async function replaceEntries(dataDirectory: string, staging: string): Promise<string | undefined> {
  const databasePath = getSqlitePath(dataDirectory)
  const databaseName = basename(databasePath)
  const newNames = [databaseName, ...(await fs.readdir(staging)).filter((name) => !EXCLUDED_PATH.test(name))]
  const oldNames = [...new Set([...newNames, ...getSidecarPaths(databaseName), ...STATE_ENTRIES])].filter((name) =>
    existsSync(join(dataDirectory, name)),
  )
  const replacedDirectory = join(dataDirectory, `replaced-${new Date().toISOString().replaceAll(':', '')}`)

  // While the marker exists, a host refuses to start on a mix of old and new files.
  await fs.writeFile(getRestoreMarkerPath(databasePath), '')
  await syncPath(dataDirectory)
  if (oldNames.length > 0) await fs.mkdir(replacedDirectory, PRIVATE_DIRECTORY)
  for (const name of oldNames) await moveEntry(join(dataDirectory, name), join(replacedDirectory, name))
  for (const name of newNames) {
    await moveEntry(join(staging, name), join(dataDirectory, name))
    await syncTree(join(dataDirectory, name))
  }
  await syncPath(dataDirectory)
  await fs.rm(getRestoreMarkerPath(databasePath))
  await syncPath(dataDirectory)
  return oldNames.length > 0 ? replacedDirectory : undefined
}
