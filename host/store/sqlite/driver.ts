import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import { AndonError } from '../../../core/util/errors.ts'
import { resolvePackagePath } from '../../../core/util/package.ts'
import type { Driver, Statement, WriteResult } from '../driver.ts'
import { findFileError, type FileIdentity } from './files.ts'
import type {
  EncodedStatement,
  OpenResult,
  StatementResult,
  WorkerRequest,
  WorkerResponse,
  WorkerSetup,
} from './protocol.ts'

// Sending a request once it has this many writes lets the worker commit them while this thread creates more.
const MAX_WRITES_PER_REQUEST = 24

type ResultCallback = (result: StatementResult) => void

interface PendingRequest extends WorkerRequest {
  onWritten: ResultCallback[]
  onRead: ResultCallback[]
}

function createUnavailableError(cause: string): AndonError {
  return new AndonError('StoreUnavailable', `The store failed: ${cause}`, { retryable: true })
}

export class SqliteDriver implements Driver {
  readonly #worker: Worker
  readonly #files: readonly FileIdentity[]
  readonly #sqlIndexes = new Map<string, number>()
  readonly #sentCallbacks: ResultCallback[][] = []
  #pending: PendingRequest | undefined
  #lastWriteError: string | undefined
  #closed: Promise<unknown> | undefined

  static async open(setup: WorkerSetup): Promise<SqliteDriver> {
    // The worker needs none of the loaders or flags that the embedding program started with.
    const worker = new Worker(resolvePackagePath('dist/host/store/sqlite/worker.js'), {
      workerData: setup,
      execArgv: [],
      env: {},
    })
    const [result] = (await once(worker, 'message')) as [OpenResult]
    if (Array.isArray(result)) return new SqliteDriver(worker, result)
    await worker.terminate()
    const error = new AndonError('StoreUnavailable', `Cannot open the store ${setup.path}: ${result.message}`)
    throw Object.assign(error, { code: result.code })
  }

  /**
   * The worker has no `error` listener, so its crash ends the process: without a store no event can be acknowledged.
   */
  private constructor(worker: Worker, files: readonly FileIdentity[]) {
    this.#files = files
    this.#worker = worker.on('message', (response: WorkerResponse) => {
      this.#sentCallbacks.shift()!.forEach((callback, index) => callback(response[index]!))
    })
  }

  read<Row>(statement: Statement): Promise<Row[]> {
    return new Promise((resolve, reject) => {
      const pending = this.#getPendingRequest()
      pending.reads.push(this.#encodeStatement(statement, pending))
      pending.onRead.push((result) => {
        if (typeof result === 'string') reject(createUnavailableError(result))
        else resolve(typeof result === 'number' ? [] : (result.rows as Row[]))
      })
    })
  }

  write<Row>(statements: readonly Statement[]): Promise<WriteResult<Row>> {
    return new Promise((resolve, reject) => {
      const pending = this.#getPendingRequest()
      pending.writes.push(statements.map((statement) => this.#encodeStatement(statement, pending)))
      pending.onWritten.push((result) => {
        if (typeof result === 'string') return reject(createUnavailableError((this.#lastWriteError = result)))
        // A write that matched no row did not touch the disk, so it does not show that the disk works again.
        if (result !== 0) this.#lastWriteError = undefined
        resolve(typeof result === 'number' ? { count: result, rows: [] } : (result as WriteResult<Row>))
      })
      if (pending.writes.length >= MAX_WRITES_PER_REQUEST) this.#sendRequest()
    })
  }

  getLastWriteError(): string | undefined {
    return this.#closed ? this.#lastWriteError : (findFileError(this.#files) ?? this.#lastWriteError)
  }

  async close(): Promise<void> {
    if (!this.#closed) {
      this.#sendRequest()
      this.#closed = once(this.#worker, 'exit')
      this.#worker.postMessage('close')
    }
    await this.#closed
  }

  #getPendingRequest(): PendingRequest {
    if (this.#closed) throw new AndonError('ShuttingDown', 'Andon is shutting down')
    if (!this.#pending) setImmediate(() => this.#sendRequest())
    return (this.#pending ??= { newSql: [], writes: [], reads: [], onWritten: [], onRead: [] })
  }

  #encodeStatement(statement: Statement, { newSql }: PendingRequest): EncodedStatement {
    const [sql] = statement
    if (!this.#sqlIndexes.has(sql)) {
      this.#sqlIndexes.set(sql, this.#sqlIndexes.size)
      newSql.push(sql)
    }
    return statement.with(0, this.#sqlIndexes.get(sql)!) as EncodedStatement
  }

  #sendRequest(): void {
    if (!this.#pending) return
    const { newSql, writes, reads, onWritten, onRead } = this.#pending
    this.#pending = undefined
    this.#sentCallbacks.push(onWritten.concat(onRead))
    this.#worker.postMessage({ newSql, writes, reads } satisfies WorkerRequest)
  }
}
