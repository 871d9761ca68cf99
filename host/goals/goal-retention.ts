import { isGoalRun } from '../../core/goals/goal.ts'
import { PRUNE_BATCH_SIZE } from '../../core/goals/store.ts'
import type { Settings } from '../../core/settings/settings.ts'
import type { Engine } from '../engine/engine.ts'
import type { Store } from '../store/index.ts'
import type { SessionFileStore } from './session-files.ts'
import type { Sessions } from './sessions.ts'

const PRUNE_INTERVAL_MS = 30_000

/** Returns the task that applies retention to goals, tasks, questions, sessions and the copies of watched files. */
export function createRetentionTask(
  { engine, store: { goals: store }, settings }: { engine: Engine; store: Store; settings: Settings },
  sessions: Sessions,
  fileStore: SessionFileStore,
): () => Promise<void> {
  let nextPruneAt = 0
  return async () => {
    if (performance.now() < nextPruneAt) return
    const { GOAL_RETENTION_SECONDS: seconds, MAX_RETAINED_GOALS: maxRuns } = settings
    const now = Date.now()
    // Batches have their own retention.
    const queueNames = [...engine.executor.queues.keys()].filter((name) => name !== 'batch')
    const runs = await store.runs.listPrunable(queueNames, { seconds, maxRuns }, now)
    await Promise.all(runs.filter(isGoalRun).map((run) => fileStore.removeLog(run)))
    await Promise.all(runs.map((run) => store.runs.remove(run)))
    const sessionIds = await store.sessions.listPrunableIds(seconds < 0 ? 0 : Math.floor(now - seconds * 1000), maxRuns)
    await Promise.all(sessionIds.map((id) => sessions.removeIfUnused(id, now)))
    const copies = await store.sessions.listExcessCopies(settings.UPLOAD_QUOTA_BYTES)
    await Promise.all(copies.map(({ sessionId, name }) => sessions.removeFile(sessionId, name)))
    await fileStore.removeStaleFiles()
    // These queries scan all retained rows, so they repeat without a delay only after a full batch.
    const prunedCount = runs.length + sessionIds.length + copies.length
    if (prunedCount < PRUNE_BATCH_SIZE) nextPruneAt = performance.now() + PRUNE_INTERVAL_MS
  }
}
