import { join } from 'node:path'
import { DatabaseSync } from 'node:sqlite'

/** The tables that grow with runs, in foreign key order. */
const TABLES = ['runs', 'outputs', 'journal', 'sessions', 'session_files', 'owned_runs', 'watched_files']
/** The time between consecutive copies. The last copy ends at the current time. */
const COPY_INTERVAL_MS = 20 * 60_000

/**
 * Copies the runs under new ids until there are `copyCount` times as many, which is much faster than executing them.
 */
export async function multiplyRuns(DATA_DIR: string, copyCount: number) {
  using database = new DatabaseSync(join(DATA_DIR, 'andon.db'))
  database.exec('PRAGMA journal_mode = OFF')
  const selectMax = (column: string, table: string) =>
    Number(database.prepare(`SELECT max(${column}) AS maximum FROM ${table}`).get()!.maximum)
  const lastSeq = selectMax('seq', 'runs')
  const inserts = TABLES.map((table) => {
    const tableInfo = database.prepare(`PRAGMA table_info(${table})`).all() as { name: string; type: string }[]
    const columns = tableInfo.map(({ name, type }) => {
      if (name === 'seq' || name === 'run_seq') return `${name} + :copy * ${lastSeq}`
      if (table === 'runs' && name.endsWith('_at')) return `${name} + :copy * ${COPY_INTERVAL_MS}`
      if (name !== 'id' && name !== 'session_id') return name
      return type === 'TEXT' ? `${name} || '-' || :copy` : 'NULL'
    })
    const originals = `FROM ${table} WHERE rowid <= ${selectMax('rowid', table)}`
    return database.prepare(`INSERT INTO ${table} SELECT ${columns.join()} ${originals}`)
  })
  database.exec('BEGIN')
  const offsetMs = (copyCount - 1) * COPY_INTERVAL_MS
  database.exec(`UPDATE runs SET created_at = created_at - ${offsetMs}, finished_at = finished_at - ${offsetMs}`)
  for (let copy = 1n; copy < copyCount; copy++) for (const insert of inserts) insert.run({ copy })
  database.exec('COMMIT')
}
