import {
  parseLock,
  serializeLock,
  type LockUpdate,
  type PluginLock,
  type PluginStore,
  type StoredLock,
} from '../../plugins/install/plugin-store.ts'
import type { Driver, Statement } from './driver.ts'

const REPLACE_LOCK = 'UPDATE plugin_lock SET version = version + 1, json = ? WHERE version = ?'
const ADD_BUNDLE = `
  INSERT INTO plugin_bundles VALUES (?, ?) ON CONFLICT (integrity) DO UPDATE SET bytes = excluded.bytes`
const DELETE_UNUSED_BUNDLES = `
  DELETE FROM plugin_bundles WHERE NOT EXISTS (SELECT 1 FROM plugin_lock WHERE strpos(json, integrity) > 0)`

/** Stores the plugins of a cluster in its database. It connects on first use. */
export class SqlPluginStore implements PluginStore {
  readonly #getDriver: () => Promise<Driver>
  #version = 0
  #pendingRefresh: Promise<void> | undefined

  constructor(driver: () => Promise<Driver>) {
    this.#getDriver = driver
  }

  getStamp(): string {
    return String(this.#version)
  }

  /**
   * Updates `getStamp()` with every change committed before the call. Calls in one event loop iteration share a query.
   */
  refresh(): Promise<void> {
    return (this.#pendingRefresh ??= new Promise(setImmediate).then(async () => {
      this.#pendingRefresh = undefined
      const [row] = await (await this.#getDriver()).read<{ version: number }>(['SELECT version FROM plugin_lock'])
      this.#version = Math.max(this.#version, row!.version)
    }))
  }

  async readLock(): Promise<PluginLock> {
    return (await this.#readVersionedLock()).lock
  }

  async readBundle(integrity: string): Promise<Uint8Array | undefined> {
    const sql = 'SELECT bytes FROM plugin_bundles WHERE integrity = ?'
    return (await (await this.#getDriver()).read<{ bytes: Uint8Array }>([sql, integrity]))[0]?.bytes
  }

  /** Calls `change` again with the new lock if another update committed first. */
  async update(change: (lock: PluginLock) => Promise<LockUpdate>): Promise<void> {
    const previous = await this.#readVersionedLock()
    const { lock, bundle } = await change(previous.lock)
    const bundleInserts: Statement[] = bundle ? [[ADD_BUNDLE, bundle.integrity, bundle.bytes]] : []
    const driver = await this.#getDriver()
    const { count } = await driver.write([
      [REPLACE_LOCK, JSON.stringify(serializeLock(lock)), previous.version],
      ...bundleInserts,
      [DELETE_UNUSED_BUNDLES],
    ])
    await (count > 0 ? this.refresh() : this.update(change))
  }

  async #readVersionedLock(): Promise<{ version: number; lock: PluginLock }> {
    const [row] = await (await this.#getDriver()).read<{ version: number; json: string }>(['SELECT * FROM plugin_lock'])
    return { version: row!.version, lock: parseLock(JSON.parse(row!.json) as StoredLock) }
  }
}
