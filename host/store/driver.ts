export type SqlValue = string | number | Uint8Array | null

/** SQL that SQLite and PostgreSQL both accept, with a value for each `?`. Keep the text constant: it is prepared once. */
export type Statement = readonly [sql: string, ...values: SqlValue[]]

/** The result of the first statement of a write. */
export interface WriteResult<Row> {
  /** The number of rows that the statement changed or, if it returns rows, returned. */
  count: number
  rows: Row[]
}

/**
 * A database connection. Each call sees every write that was requested before it. Failures are `StoreUnavailable`
 * errors.
 */
export interface Driver {
  read<Row>(statement: Statement): Promise<Row[]>
  /**
   * Runs `statements` as one atomic unit, and resolves once they are on disk. The first is the guard: if it matches no
   * row, the rest are skipped. Units that are ready together share a commit.
   */
  write<Row = never>(statements: readonly [guard: Statement, ...rest: Statement[]]): Promise<WriteResult<Row>>
  /** Why the store is unavailable: the last write failed, the server does not respond, or a file is gone. */
  getLastWriteError(): string | undefined
  close(): Promise<void>
}

/** The base class of the stores, with shorthands for one statement. */
export class SqlStore {
  protected readonly driver: Driver

  constructor(driver: Driver) {
    this.driver = driver
  }

  protected async readFirstRow<Row>(...statement: Statement): Promise<Row | undefined> {
    return (await this.driver.read<Row>(statement))[0]
  }

  /** Returns the values of a statement that selects one column, named `value`. */
  protected async readValues<Value>(...statement: Statement): Promise<Value[]> {
    return (await this.driver.read<{ value: Value }>(statement)).map(({ value }) => value)
  }

  /** Returns the first of `readValues`, or undefined if there is none or it is NULL. */
  protected async readValue<Value>(...statement: Statement): Promise<Value | undefined> {
    return (await this.readValues<Value>(...statement))[0] ?? undefined
  }

  /** Commits `statement`, and returns the number of rows that it changed. */
  protected async execute(...statement: Statement): Promise<number> {
    return (await this.driver.write([statement])).count
  }
}

/** Returns `count` placeholders, separated by commas. */
export const createPlaceholders = (count: number): string => Array(count).fill('?').join(', ')

/** Splits `values` into chunks of `size`, and pads the last with NULL, so that one prepared statement takes each. */
export function toPaddedChunks(values: readonly SqlValue[], size: number): SqlValue[][] {
  return Array.from({ length: Math.ceil(values.length / size) }, (_, chunkIndex) =>
    Array.from({ length: size }, (_value, index) => values[chunkIndex * size + index] ?? null),
  )
}

export type Condition = readonly [sql: string, ...values: (SqlValue | undefined)[]]

/** Builds `<head> WHERE <conditions> <tail>`. It omits a condition that is undefined, or has an undefined value. */
export function buildSelect(
  head: string,
  conditions: readonly (Condition | undefined)[],
  ...tail: Statement
): Statement {
  const used = conditions.filter((condition) => condition?.every((item) => item !== undefined)) as Statement[]
  const sql = `${head} WHERE ${used.map(([text]) => text).join(' AND ')} ${tail[0]}`
  return [sql, ...[...used, tail].flatMap(([, ...values]) => values)]
}
