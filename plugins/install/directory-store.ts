import { mkdir, readdir, readFile, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { permissionsSchema } from '../../core/agents/capabilities.ts'
import { AndonError, ConfigError, formatIssue, getErrorMessage } from '../../core/util/errors.ts'
import { readFileStamp } from '../../core/util/file-stamp.ts'
import { createValidator } from '../../core/util/schema.ts'
import { parseLock, serializeLock } from './plugin-store.ts'
import type { LockUpdate, PluginLock, PluginStore, StoredLock } from './plugin-store.ts'

const FORMAT_VERSION = 1
// The file lock of a killed process expires after `stale` milliseconds.
const FILE_LOCK_OPTIONS = { stale: 5000, retries: { retries: 300, factor: 1, minTimeout: 100 } }

const stringSchema = { type: 'string' } as const
const releaseSchema = {
  type: 'object',
  required: ['name', 'version', 'agent', 'integrity', 'dependsOn', 'permissions'],
  properties: {
    name: stringSchema,
    version: stringSchema,
    agent: stringSchema,
    integrity: stringSchema,
    dependsOn: { type: 'array', items: stringSchema },
    permissions: permissionsSchema,
  },
} as const
const validateLockFile = createValidator({
  type: 'object',
  required: ['format', 'plugins'],
  properties: {
    format: { enum: [FORMAT_VERSION] },
    plugins: {
      type: 'array',
      items: { type: 'object', required: ['current'], properties: { current: releaseSchema, previous: releaseSchema } },
    },
  },
})

function ignoreMissingFile(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT') throw error
  return undefined
}

/** Stores `lock.json` and one file for each bundle. The atomic replacement of `lock.json` commits an update. */
export class DirectoryPluginStore implements PluginStore {
  readonly #directory: string
  readonly #lockFile: string
  readonly #bundleDirectory: string

  constructor(dataDir: string) {
    this.#directory = join(dataDir, 'plugins')
    this.#lockFile = join(this.#directory, 'lock.json')
    this.#bundleDirectory = join(this.#directory, 'bundles')
  }

  getStamp(): string {
    return readFileStamp(this.#lockFile)
  }

  async readLock(): Promise<PluginLock> {
    try {
      const json = await readFile(this.#lockFile, 'utf8').catch(ignoreMissingFile)
      if (json === undefined) return []
      const value = JSON.parse(json) as { plugins: StoredLock }
      const [issue] = validateLockFile(value)
      if (issue) throw new Error(formatIssue(issue))
      return parseLock(value.plugins)
    } catch (error) {
      const hint = 'restore it, or delete it and add the plugins again'
      throw new ConfigError([`${this.#lockFile} cannot be read (${getErrorMessage(error)}); ${hint}`])
    }
  }

  readBundle(integrity: string): Promise<Uint8Array | undefined> {
    return readFile(this.#getBundlePath(integrity)).catch(ignoreMissingFile)
  }

  async update(computeUpdate: (lock: PluginLock) => Promise<LockUpdate>): Promise<void> {
    const { lock: acquireFileLock } = await import('proper-lockfile')
    const { default: writeFile } = await import('write-file-atomic')
    try {
      await mkdir(this.#bundleDirectory, { recursive: true })
      let lockError: Error | undefined
      const onCompromised = (error: Error): void => void (lockError = error)
      const releaseFileLock = await acquireFileLock(this.#bundleDirectory, { ...FILE_LOCK_OPTIONS, onCompromised })
      try {
        const { lock, bundle } = await computeUpdate(await this.readLock())
        if (bundle) await writeFile(this.#getBundlePath(bundle.integrity), Buffer.from(bundle.bytes))
        if (lockError) throw lockError
        const json = JSON.stringify({ format: FORMAT_VERSION, plugins: serializeLock(lock) }, undefined, 2)
        await writeFile(this.#lockFile, `${json}\n`)
        await this.#removeUnusedBundles(lock)
      } finally {
        if (!lockError) await releaseFileLock()
      }
    } catch (error) {
      if (error instanceof AndonError) throw error
      throw new AndonError('InstallError', `Cannot change the plugins in ${this.#directory}: ${getErrorMessage(error)}`)
    }
  }

  #getBundlePath(integrity: string): string {
    const digest = Buffer.from(integrity.slice('sha512-'.length), 'base64')
    return join(this.#bundleDirectory, `${digest.toString('hex', 0, 20)}.json`)
  }

  /** Removes each file that `lock` does not reference, including those of an interrupted install. */
  async #removeUnusedBundles(lock: PluginLock): Promise<void> {
    const releases = lock.flatMap(({ current, previous = current }) => [current, previous])
    const referenced = releases.map(({ integrity }) => this.#getBundlePath(integrity))
    const paths = (await readdir(this.#bundleDirectory)).map((name) => join(this.#bundleDirectory, name))
    await Promise.allSettled(paths.filter((path) => !referenced.includes(path)).map((path) => rm(path)))
  }
}
