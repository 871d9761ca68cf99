// The thread that owns the database, so that no query or fsync blocks the event loop.
import type { DatabaseSync, StatementSync } from 'node:sqlite'
import { parentPort, receiveMessageOnPort, workerData } from 'node:worker_threads'
import { getErrorMessage } from '../../../core/util/errors.ts'
import { findFileError, readFileIdentities, type FileIdentity } from './files.ts'
import { acquireLock, openDatabase, runInTransaction } from './open.ts'
import type {
  EncodedStatement,
  OpenResult,
  StatementResult,
  WorkerRequest,
  WorkerResponse,
  WorkerSetup,
} from './protocol.ts'

const SQLITE_IOERR = 10
const SQLITE_FULL = 13

function describeError(error: unknown): string {
  // The low byte of an extended result code is the primary result code.
  const code = ((error as { errcode?: number }).errcode ?? 0) & 0xff
  const isDiskError = code === SQLITE_FULL || code === SQLITE_IOERR
  return getErrorMessage(error) + (isDiskError ? '; check that the disk of DATA_DIR has free space' : '')
}

function serveRequests(database: DatabaseSync, lock: DatabaseSync, files: readonly FileIdentity[]): void {
  const sqlTexts: string[] = []
  const prepared: { statement: StatementSync; returnsRows: boolean }[] = []

  function prepareStatement(sql: string): (typeof prepared)[number] {
    const statement = database.prepare(sql)
    const returnsRows = statement.columns().length > 0
    // Without this, one integer above 2^53 makes every query of its row throw.
    statement.setReadBigInts(returnsRows)
    return { statement, returnsRows }
  }

  function executeStatement([sqlIndex, ...values]: EncodedStatement): Exclude<StatementResult, string> {
    const { statement, returnsRows } = (prepared[sqlIndex] ??= prepareStatement(sqlTexts[sqlIndex]!))
    if (!returnsRows) return statement.run(...values).changes as number
    const rows = statement.all(...values)
    for (const row of rows) {
      for (const column in row) if (typeof row[column] === 'bigint') row[column] = Number(row[column])
    }
    return rows.length > 0 ? { count: rows.length, rows } : 0
  }

  function executeUnit([guard, ...rest]: EncodedStatement[]): StatementResult {
    const result = executeStatement(guard!)
    if (result !== 0) rest.forEach(executeStatement)
    return result
  }

  function commitUnits(units: EncodedStatement[][]): StatementResult[] {
    try {
      return runInTransaction(database, () => units.map(executeUnit))
    } catch (error) {
      // Retry each unit alone, so that an error in one does not fail the others of the commit.
      return units.length > 1 ? units.flatMap((unit) => commitUnits([unit])) : [describeError(error)]
    }
  }

  /** Checks the files before the commit, to leave them unchanged, and after it, to confirm no write that is lost. */
  function commitWithFileCheck(units: EncodedStatement[][]): StatementResult[] {
    if (units.length === 0) return []
    let fileError = findFileError(files)
    const results = fileError ? [] : commitUnits(units)
    fileError ??= findFileError(files)
    return fileError ? units.map(() => fileError) : results
  }

  function executeRead(statement: EncodedStatement): StatementResult {
    try {
      return executeStatement(statement)
    } catch (error) {
      return describeError(error)
    }
  }

  port.on('message', (first: WorkerRequest | 'close') => {
    const requests: WorkerRequest[] = []
    let next: WorkerRequest | 'close' | undefined = first
    for (; typeof next === 'object'; next = receiveMessageOnPort(port)?.message as typeof next) {
      requests.push(next)
      sqlTexts.push(...next.newSql)
    }
    const writeResults = commitWithFileCheck(requests.flatMap(({ writes }) => writes))
    // Reads follow the commit, so they never show what is not on disk.
    for (const { writes, reads } of requests) {
      port.postMessage([...writeResults.splice(0, writes.length), ...reads.map(executeRead)] satisfies WorkerResponse)
    }
    if (next !== 'close') return
    database.close()
    lock.close()
    port.close()
  })
}

const port = parentPort!
const setup = workerData as WorkerSetup
try {
  const lock = acquireLock(setup.lockPath)
  const database = openDatabase(setup)
  const files = readFileIdentities(setup.path)
  serveRequests(database, lock, files)
  port.postMessage(files satisfies OpenResult)
} catch (error) {
  const { code } = error as NodeJS.ErrnoException
  port.postMessage({ message: getErrorMessage(error), code } satisfies OpenResult)
}
