import { setImmediate as nextTurn } from 'node:timers/promises'
import pg from 'pg'
import { formatDatabaseUrl } from '../../../core/runs/cluster.ts'
import { AndonError, getErrorMessage } from '../../../core/util/errors.ts'
import type { Driver, Statement, WriteResult } from '../driver.ts'
import { createPool, RESPONSE_TIMEOUT_MS, setResponseTimeout } from './pool.ts'
import { applyMigrations, SCHEMA } from './schema.ts'
import { decodeRows, encodeValue, numberPlaceholders } from './text.ts'

const MAX_READ_CONNECTIONS = 4
// These limits bound how long one commit blocks the writes of other hosts.
const MAX_UNITS_PER_COMMIT = 256
const MAX_CHARACTERS_PER_COMMIT = 8 * 1024 * 1024
/** The server sends nothing while it stores a write, so the timeout grows by 1 ms for this many characters. */
const CHARACTERS_PER_MS = 1000

interface PreparedStatement {
  name: string
  text: string
}

interface WriteUnit {
  calls: [statement: PreparedStatement, values: (string | null)[]][]
  characterCount: number
  resolve(result: WriteResult<never>): void
  reject(error: AndonError): void
}

function createUnavailableError(error: unknown): AndonError {
  return new AndonError('StoreUnavailable', `The store failed: ${getErrorMessage(error)}`, {
    retryable: true,
    cause: error,
  })
}

/** Whether `error` is a connection failure (classes 08 and 57) or a timeout (55P03), which no one statement caused. */
function isOutage(error: unknown): boolean {
  return !(error instanceof pg.DatabaseError) || /^(08|57|55P03)/.test(error.code ?? '08')
}

/**
 * Wraps `sql` so that it returns its rows as JSON, or the number of rows that it changed, or NULL if it matched none.
 */
function toGuardSql(sql: string): string {
  return /^\s*SELECT\b|\bRETURNING\b/.test(sql)
    ? `WITH guard AS (${sql}) SELECT json_agg(guard)::text FROM guard`
    : `WITH guard AS (${sql} RETURNING 1) SELECT nullif(count(*), 0)::text FROM guard`
}

function parseWriteResult(guardJson: string | null): WriteResult<never> {
  const value = JSON.parse(guardJson ?? '0') as number | Record<string, unknown>[]
  return typeof value === 'number' ? { count: value, rows: [] } : { count: value.length, rows: decodeRows(value) }
}

/**
 * Writes are serialized, as in SQLite, so that each query means the same in both and ids increase in commit order. Each
 * commit is one call that the server completes alone, so a paused or disconnected host blocks no other.
 */
export class PostgresDriver implements Driver {
  readonly #readPool: pg.Pool
  readonly #writePool: pg.Pool
  readonly #statements = {
    read: new Map<string, PreparedStatement>(),
    guard: new Map<string, PreparedStatement>(),
    rest: new Map<string, PreparedStatement>(),
  }
  readonly #preparedOn = new WeakMap<pg.PoolClient, Set<PreparedStatement>>()
  readonly #pendingUnits: WriteUnit[] = []
  #writing: Promise<void> | undefined
  /** Resolves with the result or the error of the last write. */
  #lastWrite: Promise<unknown> | undefined
  #readError: string | undefined
  #lastWriteError: string | undefined
  #closed: Promise<unknown> | undefined

  static async open(url: string, migrations: readonly string[]): Promise<PostgresDriver> {
    const pool = createPool(url, { schema: SCHEMA, maxConnections: 1, durable: true, longRunning: true })
    try {
      await applyMigrations(pool, migrations)
      return new PostgresDriver(url)
    } catch (error) {
      const message = `Cannot open the store ${formatDatabaseUrl(url)}, which DATABASE_URL names: ${getErrorMessage(error)}`
      throw new AndonError('StoreUnavailable', message)
    } finally {
      await pool.end()
    }
  }

  private constructor(url: string) {
    this.#readPool = createPool(url, { schema: SCHEMA, maxConnections: MAX_READ_CONNECTIONS, durable: true })
    this.#writePool = createPool(url, { schema: SCHEMA, maxConnections: 1, durable: true })
  }

  async read<Row>([sql, ...values]: Statement): Promise<Row[]> {
    this.#assertOpen()
    const writeError = await (this.#writing && this.#lastWrite)
    // The read has already waited for that write's timeout, and does not wait for a second one.
    if (writeError instanceof AndonError && isOutage(writeError.cause)) throw writeError
    try {
      const { rows } = await this.#readPool.query({
        ...this.#getPreparedStatement('read', sql),
        values: values.map(encodeValue),
      })
      this.#readError = undefined
      return decodeRows(rows)
    } catch (error) {
      if (isOutage(error)) this.#readError = getErrorMessage(error)
      throw createUnavailableError(error)
    }
  }

  write<Row>(statements: readonly Statement[]): Promise<WriteResult<Row>> {
    const result = new Promise<WriteResult<Row>>((resolve, reject) => {
      this.#assertOpen()
      const calls: WriteUnit['calls'] = statements.map(([sql, ...values], index) => [
        this.#getPreparedStatement(index === 0 ? 'guard' : 'rest', sql),
        values.map(encodeValue),
      ])
      const characterCount = calls.flatMap(([, values]) => values).reduce((sum, value) => sum + (value?.length ?? 0), 0)
      this.#pendingUnits.push({ calls, characterCount, resolve, reject })
      this.#writing ??= this.#commitPendingUnits()
    })
    this.#lastWrite = result.catch((error: unknown) => error)
    return result
  }

  getLastWriteError(): string | undefined {
    return this.#lastWriteError ?? this.#readError
  }

  async close(): Promise<void> {
    this.#closed ??= Promise.resolve(this.#writing).then(() =>
      Promise.all([this.#readPool.end(), this.#writePool.end()]),
    )
    await this.#closed
  }

  #assertOpen(): void {
    if (this.#closed) throw new AndonError('ShuttingDown', 'Andon is shutting down')
  }

  #getPreparedStatement(role: 'read' | 'guard' | 'rest', sql: string): PreparedStatement {
    const statements = this.#statements[role]
    if (!statements.has(sql))
      statements.set(sql, {
        name: `${role}_${statements.size}`,
        text: numberPlaceholders(role === 'guard' ? toGuardSql(sql) : sql),
      })
    return statements.get(sql)!
  }

  async #commitPendingUnits(): Promise<void> {
    do {
      await nextTurn()
      let characters = 0
      const lastIndex = this.#pendingUnits.findIndex(
        (unit, index) =>
          index === MAX_UNITS_PER_COMMIT - 1 || (characters += unit.characterCount) >= MAX_CHARACTERS_PER_COMMIT,
      )
      await this.#commitUnits(this.#pendingUnits.splice(0, lastIndex < 0 ? MAX_UNITS_PER_COMMIT : lastIndex + 1))
    } while (this.#pendingUnits.length > 0)
    this.#writing = undefined
  }

  async #commitUnits(units: WriteUnit[]): Promise<void> {
    try {
      const guardRows = await this.#sendUnits(units)
      this.#lastWriteError = undefined
      units.forEach((unit, index) => unit.resolve(parseWriteResult(guardRows[index]![0])))
    } catch (error) {
      // After an outage it is unknown whether the commit was made.
      const rolledBack = !isOutage(error)
      // Retry each unit alone, so that an error in one does not fail the others of the commit.
      if (rolledBack && units.length > 1) for (const unit of units) await this.#commitUnits([unit])
      else {
        this.#lastWriteError = getErrorMessage(error)
        for (const unit of rolledBack ? units : units.concat(this.#pendingUnits.splice(0)))
          unit.reject(createUnavailableError(error))
      }
    }
  }

  async #sendUnits(units: WriteUnit[]): Promise<[answer: string | null][]> {
    const client = await this.#writePool.connect()
    try {
      const characterCount = units.reduce((sum, unit) => sum + unit.characterCount, 0)
      setResponseTimeout(client, RESPONSE_TIMEOUT_MS + Math.floor(characterCount / CHARACTERS_PER_MS))
      const prepared = this.#preparedOn.get(client) ?? new Set()
      this.#preparedOn.set(client, prepared)
      for (const [statement] of units.flatMap(({ calls }) => calls)) {
        if (!prepared.has(statement)) await client.query(`PREPARE ${statement.name} AS ${statement.text}`)
        prepared.add(statement)
      }
      const calls = units.flatMap((unit) => unit.calls.map(([{ name }, values], index) => [name, index === 0, values]))
      const query = { name: 'write', text: 'SELECT write_units($1)', rowMode: 'array' as const }
      const { rows } = await client.query<[string | null]>(query, [JSON.stringify(calls)])
      client.release()
      return rows
    } catch (error) {
      client.release(true)
      throw error
    }
  }
}
