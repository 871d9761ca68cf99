// The check and the migration of DATA_DIR for a host that joins a cluster.
import { existsSync } from 'node:fs'
import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { Settings } from '../../core/settings/settings.ts'
import { AndonError, ConfigError, getErrorMessage } from '../../core/util/errors.ts'
import type { Logger } from '../../core/util/logger.ts'
import { DirectoryPluginStore } from '../../plugins/install/directory-store.ts'
import { getSqlitePath, openPostgres, openSqlite } from './index.ts'
import type { MetadataStore } from './key-value-stores.ts'
import { importStore, type PluginCopy } from './postgres/import.ts'

const SHARED_UPLOADS_KEY = 'shared-uploads'

/** Tools receive uploads as paths, so every host that can run a goal must mount the same directory. */
async function assertSharedUploads(dataDirectory: string, metadata: MetadataStore): Promise<void> {
  const uploadDirectory = join(dataDirectory, 'uploads')
  const markerPath = join(uploadDirectory, '.shared')
  if ((await metadata.getTimestamp(SHARED_UPLOADS_KEY)) === undefined) {
    await mkdir(uploadDirectory, { recursive: true, mode: 0o700 })
    await writeFile(markerPath, '', { flush: true })
    await metadata.setTimestamp(SHARED_UPLOADS_KEY)
  }
  if (existsSync(markerPath)) return
  throw new ConfigError([
    `${uploadDirectory} is not the directory in which the other hosts of DATABASE_URL keep goals' uploads. With LLM_MODE=llm, mount one volume as DATA_DIR on all of them; if this directory replaces theirs, create the empty file ${markerPath}`,
  ])
}

export async function validateClusterDataDirectory(
  { DATA_DIR, LLM_MODE }: Settings,
  metadata: MetadataStore,
  logger: Logger,
): Promise<void> {
  if (LLM_MODE === 'llm') await assertSharedUploads(DATA_DIR, metadata)
  if (!existsSync(getSqlitePath(DATA_DIR))) return
  logger.warn(
    `${getSqlitePath(DATA_DIR)} is not used while DATABASE_URL is set. Once "andon migrate" has copied it, remove it`,
  )
}

async function readInstalledPlugins(dataDirectory: string): Promise<PluginCopy> {
  const store = new DirectoryPluginStore(dataDirectory)
  const lock = await store.readLock()
  const bundles = new Map<string, Uint8Array>()
  for (const { integrity } of lock.flatMap(({ current, previous = current }) => [current, previous])) {
    const bytes = await store.readBundle(integrity)
    if (bytes) bundles.set(integrity, bytes)
  }
  return { lock, bundles }
}

/** Copies the store and the plugins of `DATA_DIR` into `DATABASE_URL`. Returns the row count by table. */
export async function migrateStore({ DATA_DIR, DATABASE_URL }: Settings): Promise<Map<string, number>> {
  if (!DATABASE_URL) throw new ConfigError(['DATABASE_URL must name the PostgreSQL database to copy the store into'])
  if (!existsSync(getSqlitePath(DATA_DIR))) {
    throw new AndonError('NotFound', `There is no store at ${getSqlitePath(DATA_DIR)}; set DATA_DIR as the host had it`)
  }
  const source = await openSqlite(DATA_DIR)
  try {
    await (await openPostgres(DATABASE_URL)).close()
    const plugins = await readInstalledPlugins(DATA_DIR)
    return (await importStore(source, plugins, DATABASE_URL)).set('plugins', plugins.lock.length)
  } catch (error) {
    if (error instanceof AndonError) throw error
    throw new AndonError('StoreUnavailable', `The copy failed, and can be tried again: ${getErrorMessage(error)}`)
  } finally {
    await source.close()
  }
}
