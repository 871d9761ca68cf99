import t from 'tap'
import { createToolCall, READ_TOOL, replyWithCalls, scriptTurns, startGoalHost } from '../../../support/goals.ts'
import { createTempDirectory } from '../../../support/temp-directory.ts'
import { waitUntil } from '../../../support/wait-until.ts'
import { addWatcher, FAST_WATCH_SETTINGS, getWatcher } from '../../../support/watchers.ts'

const isWatcherRequest = ({ messages }) => messages.some(({ content }) => content?.startsWith('Report on it'))
const listRuns = async (user, kind) => (await user.get(`/agents/runs?kind=${kind}`)).body
const listSessions = async (user, query = '') => (await user.get(`/api/sessions${query}`)).body.sessions
const createTaskScript = (args = {}) =>
  scriptTurns(replyWithCalls(createToolCall('queue_task', { tool: READ_TOOL, arguments: args })), 'Done.')

async function watchFiles(admin, count) {
  const path = createTempDirectory(
    Object.fromEntries(Array.from({ length: count }, (_, index) => [`${index}.csv`, 'a,b'])),
  )
  return addWatcher(admin, { path, include_existing: true })
}

t.test('a backlog of watched files uses neither the workers nor the queue capacity of interactive goals', async (t) => {
  const settings = { ...FAST_WATCH_SETTINGS, GOAL_CONCURRENCY: 1, MAX_QUEUED_RUNS: 3 }
  const running = await startGoalHost(t, (body) => (isWatcherRequest(body) ? { hang: true } : 'Done.'), { settings })
  const inbox = await watchFiles(running.admin, 20)
  await waitUntil(async () => {
    const { error, files } = await getWatcher(running.admin, inbox.id)
    // A cluster samples its queue length periodically, so it may accept all 20 files.
    return /MAX_QUEUED_RUNS/.test(error) || files.started === 20
  })
  t.match(await running.admin.runGoal(), { outcome: 'achieved' })
  await running.restart()
  t.match(await running.admin.runGoal(), { outcome: 'achieved' }, 'an interactive goal also runs after a restart')
  running.model.script = () => 'Done.'
  await running.restart()
  t.equal((await inbox.waitForReports(20)).length, 20)
})

t.test('an interactive goal gets the next model request slot before watcher goals', async (t) => {
  let release
  const released = new Promise((resolve) => (release = resolve))
  const settings = { ...FAST_WATCH_SETTINGS, LLM_CONCURRENCY: 1 }
  const { admin, model } = await startGoalHost(t, () => released.then(() => 'Done.'), { settings })
  const waitForModelRequest = (run) =>
    waitUntil(async () => (await admin.getJournal(run)).some(({ state }) => state === 'model.request'))
  const inbox = await watchFiles(admin, 6)
  await waitUntil(async () => (await listRuns(admin, 'goal')).length === 6)
  await Promise.all((await listRuns(admin, 'goal')).map(waitForModelRequest))
  await waitForModelRequest(await admin.startGoal())
  release()
  await inbox.waitForReports(6)
  t.equal(
    model.requests.findIndex((body) => !isWatcherRequest(body)),
    1,
  )
})

t.test('the tasks of watcher goals do not block those of interactive goals', async (t) => {
  const createLabelledScript = (label) => createTaskScript({ detections: [{ label, confidence: 0.5 }] })
  const script = (body) => createLabelledScript(isWatcherRequest(body) ? 'watched' : 'own')(body)
  const { admin, hooks } = await startGoalHost(t, script, { settings: { ...FAST_WATCH_SETTINGS, TASK_MAX_WORKERS: 1 } })
  let release
  const released = new Promise((resolve) => (release = resolve))
  hooks.onCall = (label) => (label === 'own' ? {} : released)
  await (await watchFiles(admin, 3)).waitForReports(3)
  await admin.runGoal()
  t.match(await admin.waitForResult((await listRuns(admin, 'task')).at(-1).run_id), {
    source: 'goal',
    status: 'completed',
  })
  release({})
})

t.test('watcher goals do not evict interactive goals, tasks or sessions', async (t) => {
  const running = await startGoalHost(t, createTaskScript(), { settings: FAST_WATCH_SETTINGS })
  const { session_id: unusedSessionId } = (await running.admin.post('/api/sessions', {})).body
  const { session_id: usedSessionId } = await running.admin.runGoal()
  await (await watchFiles(running.admin, 6)).waitForReports(6)
  await Promise.all((await listRuns(running.admin, 'task')).map(({ run_id }) => running.admin.waitForResult(run_id)))
  await running.restart({ MAX_RETAINED_GOALS: 1 })

  const { admin } = running
  const listSources = async (kind) => (await listRuns(admin, kind)).map(({ source }) => source)
  await waitUntil(async () => (await listSessions(admin, '?watched=true')).length <= 3)
  t.same((await listSources('goal')).slice(0, 1), ['http'])
  t.same((await listSources('task')).slice(0, 1), ['goal'])
  const listUserSessionIds = async () => (await listSessions(admin)).map(({ session_id }) => session_id)
  t.same(await listUserSessionIds(), [usedSessionId, unusedSessionId])

  const { session_id } = (await listRuns(admin, 'goal')).at(-1)
  await admin.startGoal({ session_id })
  t.same(
    await listUserSessionIds(),
    [session_id, usedSessionId, unusedSessionId],
    'a watcher session becomes interactive when a user adds a goal',
  )
})

t.test('the approvals of watcher goals are listed after those of interactive goals', async (t) => {
  const settings = { ...FAST_WATCH_SETTINGS, REQUIRE_CONFIRMATION: 'always' }
  const { admin } = await startGoalHost(t, scriptTurns(replyWithCalls(createToolCall('list_runs')), 'Done.'), {
    settings,
  })
  await watchFiles(admin, 2)
  await admin.waitForApprovals(2)
  const { run_id } = await admin.startGoal()
  t.equal((await admin.waitForApprovals(3))[0].run_id, run_id)
})
