import type pg from 'pg'
import { AndonError } from '../../../core/util/errors.ts'
import { serializeLock, type PluginLock } from '../../../plugins/install/plugin-store.ts'
import type { Driver, SqlValue } from '../driver.ts'
import { createPool, runInTransaction } from './pool.ts'
import { SCHEMA, WRITE_LOCK } from './schema.ts'
import { encodeValue } from './text.ts'

const MAX_PAGE_ROWS = 500
const TARGET_PAGE_CHARACTERS = 8 * 1024 * 1024
// In creation order, each table follows the tables that it references.
const LIST_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY rowid"
const RECOUNT = `
  UPDATE run_counts SET count = (SELECT count(*) FROM runs WHERE kind = 'batch' AND status = run_counts.status)`
/** A host writes to this table at its start, so the target may already have rows in it. */
const METADATA_TABLE = 'marks'

export interface PluginCopy {
  lock: PluginLock
  bundles: ReadonlyMap<string, Uint8Array>
}

async function assertTablesEmpty(client: pg.PoolClient, tables: readonly string[]): Promise<void> {
  for (const table of [...tables, 'plugin_bundles'].filter((name) => name !== METADATA_TABLE)) {
    if ((await client.query(`SELECT FROM ${table} LIMIT 1`)).rowCount === 0) continue
    throw new AndonError(
      'Conflict',
      `The database holds data already, in ${SCHEMA}.${table}; name an empty one in DATABASE_URL`,
    )
  }
}

async function copyTable(source: Driver, client: pg.PoolClient, table: string): Promise<number> {
  type Row = { source_row: number } & Record<string, SqlValue>
  const select = `SELECT rowid AS source_row, * FROM ${table} WHERE rowid > ? ORDER BY rowid LIMIT ?`
  const insert = `
    INSERT INTO ${table} SELECT * FROM json_populate_recordset(NULL::${table}, $1)
    ${table === METADATA_TABLE ? 'ON CONFLICT DO NOTHING' : ''}`
  let [lastRowId, limit, copied] = [0, 1, 0]
  for (;;) {
    const rows = await source.read<Row>([select, lastRowId, limit])
    if (rows.length === 0) return copied
    const json = JSON.stringify(
      rows.map((row) => Object.fromEntries(Object.entries(row).map(([name, value]) => [name, encodeValue(value)]))),
    )
    await client.query(insert, [json])
    lastRowId = rows.at(-1)!.source_row
    copied += rows.length
    limit = Math.min(MAX_PAGE_ROWS, limit * 2, Math.ceil((rows.length * TARGET_PAGE_CHARACTERS) / json.length))
  }
}

/** Continues each sequence from the highest id ever assigned, because event stream clients hold ids as cursors. */
async function copySequences(source: Driver, client: pg.PoolClient): Promise<void> {
  const sql = `
    SELECT setval(pg_get_serial_sequence(table_name, column_name), $3) FROM information_schema.columns
    WHERE table_schema = $1 AND table_name = $2 AND is_identity = 'YES'`
  for (const { name, seq } of await source.read<{ name: string; seq: number }>([
    'SELECT * FROM sqlite_sequence WHERE seq > 0',
  ])) {
    await client.query(sql, [SCHEMA, name, seq])
  }
}

/**
 * Atomically copies `source` into the empty PostgreSQL store at `url`, which has the same schema version. Returns the
 * row count by table.
 */
export async function importStore(source: Driver, plugins: PluginCopy, url: string): Promise<Map<string, number>> {
  const tables = (await source.read<{ name: string }>([LIST_TABLES])).map(({ name }) => name)
  const pool = createPool(url, { schema: SCHEMA, maxConnections: 1, durable: true, longRunning: true })
  const copyStore = async (client: pg.PoolClient): Promise<Map<string, number>> => {
    await client.query(`SELECT ${WRITE_LOCK}`)
    await assertTablesEmpty(client, tables)
    // The trigger updates one row of run_counts for each run, which gets slower with each update in one transaction.
    await client.query('ALTER TABLE runs DISABLE TRIGGER run_added')
    const copied = new Map<string, number>()
    for (const table of tables) copied.set(table, await copyTable(source, client, table))
    await copySequences(source, client)
    await client.query('UPDATE plugin_lock SET version = version + 1, json = $1', [
      JSON.stringify(serializeLock(plugins.lock)),
    ])
    for (const bundle of plugins.bundles) await client.query('INSERT INTO plugin_bundles VALUES ($1, $2)', bundle)
    await client.query(`ALTER TABLE runs ENABLE TRIGGER run_added; ${RECOUNT}; ANALYZE ${tables.join(', ')}`)
    return copied
  }
  return runInTransaction(pool, copyStore).finally(() => pool.end())
}
