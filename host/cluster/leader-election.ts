import { setTimeout as sleep } from 'node:timers/promises'
import type { LeaderElection } from '../../core/runs/cluster.ts'
import { getErrorMessage } from '../../core/util/errors.ts'
import type { Closable } from '../../core/util/lifecycle.ts'
import type { Logger } from '../../core/util/logger.ts'
import { POLL_INTERVAL_MS, type Jobs } from './jobs.ts'

/** Each leader task is one job that never completes. The host that holds the job's lock is the leader. */
export function createLeaderElection(jobs: Jobs, hostLogger: Logger): LeaderElection {
  function runAsLeader(name: string, task: (signal: AbortSignal) => Promise<void>): Closable {
    const logger = hostLogger.child({ task: name })
    const queue = jobs.createQueue(`duty-${name}`)
    let isClosed = false
    let execution: Promise<void> | undefined

    const runTask = async (signal: AbortSignal): Promise<void> => {
      logger.info('This host became the leader')
      try {
        await task(signal)
      } catch (error) {
        logger.error(`The leader task ${name} failed and will be restarted: ${getErrorMessage(error)}`)
        await sleep(POLL_INTERVAL_MS, undefined, { signal }).catch(() => {})
      }
      logger.info('This host is no longer the leader')
    }
    const worker = jobs.createWorker(`duty-${name}`, 1, async (_job, _token, signal) => {
      if (!isClosed) await (execution = runTask(signal!))
    })
    worker.on('lockRenewalFailed', () => worker.cancelAllJobs())

    const addJobTask = jobs.startPeriodicTask('Adding the leader job', () => queue.add(name, '', { jobId: name }))
    void addJobTask.runNow()

    return {
      async close() {
        isClosed = true
        void addJobTask.close()
        await worker.pause(true)
        worker.cancelAllJobs()
        await execution
        await jobs.closeWorker(worker)
      },
    }
  }
  return { runAsLeader }
}
