import type { SqlValue, WriteResult } from '../driver.ts'
import type { FileIdentity } from './files.ts'

export interface WorkerSetup {
  path: string
  lockPath: string
  migrations: readonly string[]
}

/** The worker's first message: the files that it opened, or its error. */
export type OpenResult = FileIdentity[] | { message: string; code?: string }

/**
 * A statement whose SQL is replaced by its index among all `newSql` sent so far, which is cheaper to pass between
 * threads.
 */
export type EncodedStatement = [sqlIndex: number, ...values: SqlValue[]]

export interface WorkerRequest {
  newSql: string[]
  writes: EncodedStatement[][]
  reads: EncodedStatement[]
}

/** The result of a statement or unit, or the message of its error. A number is a count without rows. */
export type StatementResult = WriteResult<unknown> | number | string

/** The results of one request: those of its writes, then those of its reads. */
export type WorkerResponse = StatementResult[]
