import { setTimeout as sleep } from 'node:timers/promises'
import {
  PostgresConnection,
  PostgresQueueBackend,
  Queue,
  runMigrations,
  Worker,
  type BackendFactory,
  type JobProgress,
  type PgPool,
  type PostgresConnectionOptions,
  type Processor,
} from 'bullmq'
import type pg from 'pg'
import { getErrorMessage } from '../../core/util/errors.ts'
import { createThrottledWarn, type Logger } from '../../core/util/logger.ts'
import { PeriodicTask } from '../../core/util/periodic-task.ts'

/** A host that does not renew a job lock for this long loses the job to another host, about a second later. */
export const LOCK_MS = 4000
export const POLL_INTERVAL_MS = 1000
const RETRY_DELAY_MS = 250

type ConnectionOptions = PostgresConnectionOptions
export type JobQueue = Queue<string, void, string, string, void, string, PostgresQueueBackend, ConnectionOptions>
export type JobWorker = Worker<string, void, string, PostgresQueueBackend, JobProgress, ConnectionOptions>

/** One connection for all queues and workers. It ignores `close`, which each of them calls. */
class SharedConnection extends PostgresConnection {
  override async close(): Promise<void> {}

  end(): Promise<void> {
    return super.close()
  }
}

class BackoffQueueBackend extends PostgresQueueBackend {
  /** A BullMQ worker waits after a refused connection, but retries any other error immediately, in a busy loop. */
  override async moveToActive(token: string, name?: string): Promise<unknown[]> {
    try {
      return await super.moveToActive(token, name)
    } catch (error) {
      await sleep(RETRY_DELAY_MS)
      throw error
    }
  }
}

/** Creates BullMQ queues and workers on one pool. Job data is a string, and finished jobs are removed. */
export class Jobs {
  readonly #pool: pg.Pool
  readonly #connection: SharedConnection
  readonly #warn: (fields: object, message: string) => void
  readonly #workers = new Set<JobWorker>()
  #pingTask: PeriodicTask | undefined

  constructor(pool: pg.Pool, logger: Logger) {
    this.#pool = pool
    this.#connection = new SharedConnection(pool as PgPool).setMaxListeners(0)
    this.#warn = createThrottledWarn(logger)
  }

  async start(): Promise<void> {
    const client = await this.#pool.connect()
    await runMigrations(client).finally(() => client.release())
    await this.#connection.waitUntilReady()
    // The LISTEN connection sends no queries of its own, so a stall would never time out, and each job would wait for
    // the next poll. BullMQ replaces the connection when it fails.
    this.#pingTask = this.startPeriodicTask('Pinging the LISTEN connection', async () =>
      (await this.#connection.getListenClient()).query('SELECT 1'),
    )
  }

  /** Runs `task` every `POLL_INTERVAL_MS`, and passes its errors to `warn`. */
  startPeriodicTask(name: string, task: () => Promise<unknown>): PeriodicTask {
    return new PeriodicTask({ name, intervalMs: POLL_INTERVAL_MS, ref: false }, () => task().catch(this.warn))
  }

  createQueue(name: string): JobQueue {
    const defaultJobOptions = { removeOnComplete: true, removeOnFail: true }
    const options = { connection: this.#pool as PgPool, defaultJobOptions, streams: { events: { maxLen: 100 } } }
    const queue: JobQueue = new Queue(`andon-${name}`, options, this.#createBackend)
    return queue.on('error', this.warn)
  }

  createWorker(name: string, concurrency: number, processor: Processor<string, void>): JobWorker {
    const options = {
      connection: this.#pool as PgPool,
      concurrency,
      lockDuration: LOCK_MS,
      lockRenewTime: POLL_INTERVAL_MS,
      stalledInterval: POLL_INTERVAL_MS,
      // A stall is caused by a host, never by the job.
      maxStalledCount: 2 ** 31 - 1,
      runRetryDelay: RETRY_DELAY_MS,
      drainDelay: POLL_INTERVAL_MS / 1000,
    }
    const worker: JobWorker = new Worker(`andon-${name}`, processor, options, this.#createBackend)
    this.#workers.add(worker)
    return worker.on('error', this.warn)
  }

  /** Logs a throttled warning. Failed operations are retried later, and an outage fails many each second. */
  readonly warn = (error: unknown): void => {
    this.#warn({}, `A job queue operation failed and will be retried: ${getErrorMessage(error)}`)
  }

  /** Waits for the active jobs of `worker` for at most `POLL_INTERVAL_MS`. Other hosts take over the rest. */
  async closeWorker(worker: JobWorker): Promise<void> {
    await Promise.race([worker.close(), sleep(POLL_INTERVAL_MS, undefined, { ref: false })])
  }

  async close(): Promise<void> {
    void this.#pingTask?.close()
    await Promise.all(Array.from(this.#workers, (worker) => this.closeWorker(worker)))
    await this.#connection.end()
    await this.#pool.end()
  }

  readonly #createBackend: BackendFactory<PostgresQueueBackend, ConnectionOptions> = (name, options) =>
    new BackoffQueueBackend(this.#connection, name, options)
}
