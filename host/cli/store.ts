import { resolve } from 'node:path'
import { formatStoreLocation } from '../../core/runs/cluster.ts'
import { readSettings } from '../../core/settings/settings.ts'
import { AndonError, ConfigError, getErrorMessage } from '../../core/util/errors.ts'
import { createBackup, restoreBackup } from '../store/backup.ts'
import { migrateStore } from '../store/migrate.ts'

function readDataDirectory(): string {
  const { DATA_DIR, DATABASE_URL } = readSettings({ ...process.env, MQTT_DISABLED: true })
  if (!DATABASE_URL) return DATA_DIR
  throw new ConfigError([
    'DATABASE_URL is set, and "andon backup" and "andon restore" handle only the SQLite store. Use "pg_dump -n andon" and psql for the store and the plugins, and copy DATA_DIR for the uploads',
  ])
}

export async function runBackupCommand(file: string): Promise<void> {
  const dataDirectory = readDataDirectory()
  await createBackup(dataDirectory, resolve(file)).catch((error: unknown) => {
    throw new AndonError('StoreUnavailable', `Cannot back up ${dataDirectory} to ${file}: ${getErrorMessage(error)}`)
  })
  console.log(`Backed up ${dataDirectory} to ${file}`)
}

export async function runRestoreCommand(file: string): Promise<void> {
  const dataDirectory = readDataDirectory()
  const replacedDirectory = await restoreBackup(dataDirectory, resolve(file)).catch((error: unknown) => {
    throw new AndonError('StoreUnavailable', `Cannot restore ${dataDirectory} from ${file}: ${getErrorMessage(error)}`)
  })
  console.log(`Restored ${dataDirectory} from ${file}`)
  if (replacedDirectory) console.log(`The previous files are in ${replacedDirectory}, which you can delete.`)
}

export async function runMigrateCommand(): Promise<void> {
  const settings = readSettings({ ...process.env, MQTT_DISABLED: true })
  const rowCounts = await migrateStore(settings)
  console.log(`Copied the store in ${settings.DATA_DIR} into ${formatStoreLocation(settings)}`)
  for (const [table, rowCount] of rowCounts)
    if (rowCount > 0) console.log(`  ${String(rowCount).padStart(9)}  ${table}`)
  console.log('Start the hosts with this DATABASE_URL. DATA_DIR was not changed.')
}
