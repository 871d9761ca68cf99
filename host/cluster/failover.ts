import type { Closable } from '../../core/util/lifecycle.ts'
import { LOCK_MS, POLL_INTERVAL_MS, type Jobs } from './jobs.ts'

const CONCURRENCY = 8
/** A heartbeat gap above this counts as an outage of this host. It is shorter than the failover delay. */
const MAX_HEARTBEAT_GAP_MS = LOCK_MS - POLL_INTERVAL_MS

/**
 * Adds a delayed job with `payload`, and postpones it with every heartbeat. When the heartbeats stop, the job becomes
 * due and another host calls its `onTakeover`.
 */
export async function registerFailover(
  jobs: Jobs,
  name: string,
  payload: string,
  onTakeover: (payload: string, signal: AbortSignal) => Promise<void>,
): Promise<Closable> {
  // The queue name is stored. Changing it would orphan the jobs of an earlier release.
  const queueName = `bequest-${name}`
  const queue = jobs.createQueue(queueName)
  const scheduleJob = (delay: number): Promise<unknown> =>
    queue.add(name, payload, {
      delay,
      deduplication: { id: payload, replace: true },
      attempts: 2 ** 31 - 1,
      backoff: { type: 'fixed', delay: LOCK_MS },
      stackTraceLimit: 0,
    })
  await scheduleJob(LOCK_MS)
  // After an outage of this host or the database, the jobs of live hosts are due too. They get `LOCK_MS` to renew them.
  let renewedAt = performance.now()
  let recoveredAt = -Infinity
  const isHeartbeatOverdue = (): boolean => performance.now() - renewedAt > MAX_HEARTBEAT_GAP_MS
  const canTakeOver = (): boolean => !isHeartbeatOverdue() && performance.now() - recoveredAt > LOCK_MS
  const recordRenewal = (): void => {
    if (isHeartbeatOverdue()) recoveredAt = performance.now()
    renewedAt = performance.now()
  }
  const heartbeat = jobs.startPeriodicTask('Renewing the failover job', () => scheduleJob(LOCK_MS).then(recordRenewal))

  let isClosed = false
  const worker = jobs.createWorker(queueName, CONCURRENCY, async ({ data }, _token, signal) => {
    // Throwing keeps the job for a retry. A host's own job becomes due during a database outage.
    if (isClosed || data === payload || !canTakeOver())
      throw new Error(`Failover of ${data} deferred: this host owns it, is closing, or recently reconnected`)
    await onTakeover(data, signal!)
  })

  return {
    async close() {
      isClosed = true
      worker.cancelAllJobs()
      await Promise.all([heartbeat.close(), jobs.closeWorker(worker)])
      await scheduleJob(1).catch(jobs.warn)
    },
  }
}
