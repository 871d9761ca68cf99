// The part of the composition root that chooses between SQLite and PostgreSQL. Only the second loads `pg` and BullMQ.
import { SINGLE_HOST_ELECTION, type Scheduling } from '../../core/runs/cluster.ts'
import type { Closable } from '../../core/util/lifecycle.ts'
import type { Logger } from '../../core/util/logger.ts'
import { DirectoryPluginStore } from '../../plugins/install/directory-store.ts'
import type { PluginStore } from '../../plugins/install/plugin-store.ts'
import { MemoryQueue } from '../engine/memory-queue.ts'
import type { Driver } from '../store/driver.ts'
import { createStore, openPostgres, openSqlite, type Store } from '../store/index.ts'
import { SqlPluginStore } from '../store/plugin-store.ts'

/** The database of a host. It opens no connection before its first use. */
export interface Database extends Closable {
  readonly plugins: PluginStore
  openStore(): Promise<Store>
  /** Call it after `openStore`. */
  startScheduling(logger: Logger): Promise<Scheduling>
}

function createSqliteDatabase(dataDir: string): Database {
  let store: Store | undefined
  return {
    plugins: new DirectoryPluginStore(dataDir),
    openStore: async () => (store = await createStore(await openSqlite(dataDir), { shared: false })),
    startScheduling: async () => ({
      createQueue: () => new MemoryQueue(),
      election: SINGLE_HOST_ELECTION,
      async close() {},
    }),
    close: async () => store?.close(),
  }
}

function createPostgresDatabase(url: string): Database {
  let driverPromise: Promise<Driver> | undefined
  const getDriver = (): Promise<Driver> => (driverPromise ??= openPostgres(url))
  const plugins = new SqlPluginStore(getDriver)
  return {
    plugins,
    openStore: async () => createStore(await getDriver(), { shared: true }),
    async startScheduling(logger) {
      const { joinCluster } = await import('./index.ts')
      const { createPool } = await import('../store/postgres/pool.ts')
      // Jobs are recreated from the stored runs, so losing the last commits in a power failure is harmless.
      // All BullMQ workers send their LISTEN concurrently on one connection, which requires `pipeline`.
      const pool = createPool(url, { schema: 'bullmq', maxConnections: 6, durable: false, pipeline: true })
      return joinCluster(pool, logger, () => plugins.refresh())
    },
    close: async () => (await driverPromise?.catch(() => undefined))?.close(),
  }
}

export function createDatabase({ DATABASE_URL, DATA_DIR }: { DATA_DIR: string; DATABASE_URL?: string }): Database {
  return DATABASE_URL ? createPostgresDatabase(DATABASE_URL) : createSqliteDatabase(DATA_DIR)
}
