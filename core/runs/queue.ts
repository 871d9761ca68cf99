import type { Run } from './run.ts'

/** Decides when each run starts. A job only signals that the store has work, and may be delivered twice. */
export interface Queue {
  add(runId: string): Promise<void>
  remove(runId: string): Promise<void>
  /** The number of jobs that have not started. */
  readonly waitingCount: number
  /** Starts dispatching jobs in order of arrival. `work` must not reject. */
  consume(work: (runId: string) => Promise<void>, concurrency: number): void
  /** Starts no job until `promise` resolves; it must not reject. Only a queue that can saturate the event loop has this. */
  pauseUntil?(promise: Promise<unknown>): void
  /** Stops dispatching jobs. */
  close(): Promise<void>
}

/** The `source` of the runs that files in watched directories start. */
export const WATCHER_SOURCE = 'watcher'
const WATCHED_PREFIX = 'watched-'

export function isWatched({ source }: Pick<Run, 'source'>): boolean {
  return source === WATCHER_SOURCE
}

/**
 * Each kind has its own queue, workers and retention, so that no kind delays another. Runs from watched directories have
 * a second queue, so that a flood of files neither delays a user nor evicts their history. BullMQ stores these names.
 */
export function getQueueName(run: Pick<Run, 'kind' | 'source'>): string {
  return isWatched(run) ? WATCHED_PREFIX + run.kind : run.kind
}

export function parseQueueName(queueName: string): { kind: string; watched: boolean } {
  const watched = queueName.startsWith(WATCHED_PREFIX)
  return { kind: watched ? queueName.slice(WATCHED_PREFIX.length) : queueName, watched }
}
