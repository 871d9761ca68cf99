// Seeds a store with simulated history before the measurements.
import assert from 'node:assert/strict'
import { createRandom } from '../../../chaos/random.ts'
import { createUserClient, getToolNames } from '../../../support/goals.ts'
import { createBatchScript } from '../../../support/model-server.ts'
import { COVERED_QUESTION } from '../../../support/questions.ts'
import { createTempDirectory } from '../../../support/temp-directory.ts'
import { replyWithListedCalls } from '../../../support/tool-host.ts'
import { addWatcher } from '../../../support/watchers.ts'
import { simulateRows } from '../../targets/production-line.ts'
import { startServe } from '../../harness/child.ts'
import { measureThroughput } from '../../harness/measure.ts'
import { createScope } from '../../harness/scope.ts'

const DEVICE_COUNT = 2000
const ROWS = simulateRows(500)
const { nextInteger } = createRandom('endpoints')

/** Creates a batch with a random device and random rows. */
export function createRandomBatch() {
  const offset = nextInteger(0, ROWS.length - 20)
  return { device: `cam-${nextInteger(1, DEVICE_COUNT)}`, detections: ROWS.slice(offset, offset + nextInteger(1, 20)) }
}

/** Creates a batch that opens a new incident. */
export const createDefectBatch = () => ({
  device: `new-${crypto.randomUUID()}`,
  detections: [{ label: 'Rupture', confidence: 0.99 }],
})

export const ENDLESS_GOAL = 'Think for ever'
export const FAILING_GOAL = 'Be refused'
/** Creates the query of a goal that makes `calls`, each `[name, arguments]`. */
export const createGoalQuery = (...calls) => JSON.stringify(calls)
export const TASK_GOAL = createGoalQuery(['queue_task', { tool: 'list_runs', arguments: { limit: 3 } }])

const batchScript = createBatchScript()

/** The model script, which replies without delay. */
export function getModelReply(body) {
  if (!body.tools || !getToolNames(body).includes('goal_achieved')) return batchScript(body)
  const { content } = body.messages.findLast(({ role }) => role === 'user')
  if (content.startsWith(ENDLESS_GOAL)) return { hang: true }
  if (content.startsWith(FAILING_GOAL)) return { status: 400 }
  return content.startsWith('[') ? replyWithListedCalls(body) : '**Done.**'
}

export async function seedBatches(DATA_DIR: string, runs: number) {
  const { createHost } = await import('../../../../host/index.ts')
  const settings = { DATA_DIR, MQTT_DISABLED: true, LOG_LEVEL: 'warn', MAX_RETAINED_RUNS: runs }
  const host = await createHost({ settings })
  await measureThroughput(() => host.run(createRandomBatch()), { inFlight: 64, runs }).finally(() => host.close())
}

/** Stores `runs` each of goals, tasks, questions and watched files, all owned by the admin. */
export async function seedGoals(directory: string, env, model, runs: number) {
  const scope = createScope()
  const { url } = await startServe(scope, directory, { ...env, WATCH_SETTLE_SECONDS: 0.1, WATCH_INTERVAL_SECONDS: 0.2 })
  const admin = createUserClient(url, env.API_TOKEN)
  const path = createTempDirectory(
    Object.fromEntries(Array.from({ length: runs }, (_, index) => [`${index}.csv`, 'a,b'])),
  )
  const inbox = await addWatcher(admin, { path, include_existing: true })
  async function runGoalAndQuestion() {
    const [goal, question] = await Promise.all([
      admin.runGoal({ query: TASK_GOAL }),
      admin.post('/agents/ask', { query: COVERED_QUESTION }),
    ])
    assert.deepEqual([goal.status, question.body.status], ['completed', 'completed'])
    model.requests.length = model.headers.length = 0
  }
  await measureThroughput(runGoalAndQuestion, { inFlight: 32, runs })
  await inbox.waitForReports(runs)
  await admin.request('PATCH', inbox.route, { enabled: false })
  await scope.close()
}
