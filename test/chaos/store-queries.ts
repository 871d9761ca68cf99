import { join } from 'node:path'
import { DatabaseSync } from 'node:sqlite'

function queryRow(dataDir: string, sql: string) {
  const database = new DatabaseSync(join(dataDir, 'andon.db'), { readOnly: true })
  try {
    return database.prepare(sql).get()
  } finally {
    database.close()
  }
}

/** Counts the host's pending work. All counts are 0 when it is idle. */
export const countPendingWork = (dataDir: string, retainedRuns: number) =>
  queryRow(
    dataDir,
    `SELECT (SELECT count(*) FROM runs WHERE finished_at IS NULL) AS unfinished,
      (SELECT count(*) FROM runs WHERE retry_at IS NOT NULL) AS toRetry,
      (SELECT count(*) FROM outbox) AS toDeliver,
      (SELECT max(0, count(*) - ${retainedRuns}) FROM runs) AS toPrune`,
  )

/** Returns the file size, the count and size of the tombstones, and the payload size of all other tables. */
export const measureStoreSize = (dataDir: string) =>
  queryRow(
    dataDir,
    `SELECT (SELECT page_count * page_size FROM pragma_page_count, pragma_page_size) AS file,
      (SELECT count(*) FROM pruned_runs) AS ids,
      sum(pgsize) FILTER (WHERE tbl_name = 'pruned_runs') AS idBytes,
      sum(payload) FILTER (WHERE tbl_name <> 'pruned_runs') AS otherBytes
    FROM dbstat JOIN sqlite_schema USING (name)`,
  )
