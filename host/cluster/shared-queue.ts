import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import type { Queue } from '../../core/runs/queue.ts'
import { PeriodicTask } from '../../core/util/periodic-task.ts'
import { POLL_INTERVAL_MS, type JobQueue, type Jobs, type JobWorker } from './jobs.ts'

const MAX_BULK_SIZE = 1000
const JOBS_PER_MS = 20

// BullMQ rejects ids that are numeric or contain a colon, and PostgreSQL text cannot hold every character.
const toJobId = (runId: string): string => `run-${Buffer.from(runId).toString('base64url')}`
const toRunId = (jobId: string): string => Buffer.from(jobId.slice('run-'.length), 'base64url').toString()

/** The run queue of a cluster. If adding a job fails, maintenance adds it again from the run's row. */
export class SharedQueue implements Queue {
  waitingCount = 0
  readonly #jobs: Jobs
  readonly #name: string
  readonly #queue: JobQueue
  readonly #countTask: PeriodicTask
  readonly #pendingRunIds: string[] = []
  #flush: Promise<void> | undefined
  #worker: JobWorker | undefined

  constructor(jobs: Jobs, name: string) {
    this.#jobs = jobs
    this.#name = name
    this.#queue = jobs.createQueue(name)
    const options = { name: 'Counting the waiting jobs', intervalMs: POLL_INTERVAL_MS / 2, ref: false }
    this.#countTask = new PeriodicTask(options, () => this.#updateWaitingCount())
  }

  async add(runId: string): Promise<void> {
    this.#pendingRunIds.push(runId)
    this.#flush ??= this.#flushPending()
  }

  async remove(runId: string): Promise<void> {
    await this.#flush
    await this.#queue.remove(toJobId(runId)).catch(this.#jobs.warn)
  }

  consume(processRun: (runId: string) => Promise<void>, concurrency: number): void {
    this.#worker = this.#jobs.createWorker(this.#name, concurrency, (job) => processRun(toRunId(job.id!)))
    // BullMQ moves the jobs of a dead host to the back of the queue.
    this.#worker.on('stalled', (jobId) => void this.#moveToFront(jobId).catch(this.#jobs.warn))
  }

  async close(): Promise<void> {
    void this.#countTask.close()
    await this.#worker?.pause(true)
    await this.#flush
  }

  async #flushPending(): Promise<void> {
    do {
      await nextTurn()
      const runIds = this.#pendingRunIds.splice(0, MAX_BULK_SIZE)
      const jobs = runIds.map((runId) => ({ name: 'run', data: '', opts: { jobId: toJobId(runId) } }))
      await this.#queue.addBulk(jobs).catch(this.#jobs.warn)
    } while (this.#pendingRunIds.length > 0)
    this.#flush = undefined
  }

  async #moveToFront(jobId: string): Promise<void> {
    await (await this.#queue.getJob(jobId))?.changePriority({ lifo: true })
  }

  async #updateWaitingCount(): Promise<void> {
    this.waitingCount = await this.#queue.getWaitingCount().catch(() => this.waitingCount)
    // Counting reads every job, so a long queue is counted less often.
    await sleep(this.waitingCount / JOBS_PER_MS, undefined, { ref: false })
  }
}
