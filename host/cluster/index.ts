import type pg from 'pg'
import type { Scheduling } from '../../core/runs/cluster.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import type { Logger } from '../../core/util/logger.ts'
import { registerFailover } from './failover.ts'
import { Jobs } from './jobs.ts'
import { createLeaderElection } from './leader-election.ts'
import { SharedQueue } from './shared-queue.ts'

/** Takes ownership of `pool`, and ends it on `close`. */
export async function joinCluster(
  pool: pg.Pool,
  logger: Logger,
  refreshPlugins: () => Promise<void>,
): Promise<Scheduling> {
  const jobs = new Jobs(pool, logger)
  await jobs.start().catch(async (error: unknown) => {
    await jobs.close()
    throw new AndonError('StoreUnavailable', `Cannot open the queue in DATABASE_URL: ${getErrorMessage(error)}`)
  })
  const queues = new Map<string, SharedQueue>()
  return {
    createQueue: (name) => queues.getOrInsertComputed(name, () => new SharedQueue(jobs, name)),
    election: createLeaderElection(jobs, logger),
    cluster: { registerFailover: (...args) => registerFailover(jobs, ...args), refreshPlugins },
    async close() {
      await Promise.all(Array.from(queues.values(), (queue) => queue.close()))
      await jobs.close()
    },
  }
}
