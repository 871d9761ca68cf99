import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import {
  ADMIN_TOKEN,
  createLabelledCall,
  createToolCall,
  createUserClient,
  getStepStatuses,
  replyWithCalls,
  scriptTurns,
  startGoalHost,
  WRITE_TOOL,
} from '../../support/goals.ts'
import { startHost } from '../../support/host.ts'
import { needsPostgres, newDatabase } from '../../support/postgres.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

/** Starts a goal host and a second host. Both record calls of the write tool in `first.executedCalls`. */
async function startPair(t, script, settings = {}) {
  const first = await startGoalHost(t, script, { settings: { ...settings, DATABASE_URL: await newDatabase() } })
  const write = {
    permissions: { detections: true, state: true },
    async run({ detections }) {
      const { label } = (await detections.summary()).by_class[0]
      first.executedCalls.push(`write:${label}`)
      return first.hooks.onCall(label)
    },
  }
  const modules = { write, read: { run: () => ({}) } }
  const second = await startHost(t, { settings: first.settings, modules })
  return { first, second: { ...second, modules, admin: createUserClient(second.url, ADMIN_TOKEN) } }
}

t.test('approvals are decided on any host, and each call runs once', needsPostgres, async (t) => {
  const { first, second } = await startPair(
    t,
    scriptTurns(replyWithCalls(createLabelledCall(WRITE_TOOL, 'one'), createLabelledCall(WRITE_TOOL, 'two')), 'Done.'),
  )
  const { run_id } = await first.admin.startGoal()
  const [one, two] = await second.admin.waitForApprovals(2)
  const responses = await Promise.all([first.admin.approve(one), second.admin.approve(one)])
  t.same(
    responses.map(({ status }) => status).toSorted((a, b) => a - b),
    [200, 409],
  )
  await waitUntil(async () => (await first.admin.getJournal({ run_id })).some(({ state }) => state === 'tool.result'))
  await first.host.close()
  await second.admin.approve(two)
  t.same(getStepStatuses(await second.admin.waitForResult(run_id)), ['ok', 'ok'])
  t.same(first.executedCalls, ['write:one', 'write:two'])
})

t.test('an approval takes effect if it arrives while another host executes the goal', needsPostgres, async (t) => {
  const script = scriptTurns(
    replyWithCalls(...['one', 'two', 'three'].map((label) => createLabelledCall(WRITE_TOOL, label))),
    'Done.',
  )
  const { first, second } = await startPair(t, script)
  let resolveCall
  first.hooks.onCall = (label) => (label === 'one' ? new Promise((resolve) => (resolveCall = resolve)) : {})
  await second.host.close()
  await first.admin.startGoal()
  const [one, two] = await first.admin.waitForApprovals(3)
  await first.admin.approve(one)
  await waitUntil(() => resolveCall)
  const thirdHost = await startHost(t, { settings: first.settings, modules: second.modules })
  await createUserClient(thirdHost.url, ADMIN_TOKEN).approve(two)
  await thirdHost.host.close()
  resolveCall({})
  await waitUntil(() => first.executedCalls.length === 2)
  t.same(first.executedCalls, ['write:one', 'write:two'])
})

t.test('a file that was uploaded to one host is read on another', needsPostgres, async (t) => {
  const { first, second } = await startPair(
    t,
    scriptTurns(replyWithCalls(createToolCall('read_session_file', { name: 'a.txt' })), 'Done.'),
  )
  const { session_id } = (await first.admin.upload({ 'a.txt': 'the content' })).body
  await first.host.close()
  t.same(getStepStatuses(await second.admin.runGoal({ session_id })), ['ok'])
  t.match(first.model.requests.at(-1).messages.at(-1).content, 'the content')
})

t.test('each file in a watched directory starts one goal', needsPostgres, async (t) => {
  const { first, second } = await startPair(t, scriptTurns('Done.'), { WATCH_INTERVAL_SECONDS: 0.05 })
  const path = createTempDirectory()
  t.equal(
    (
      await first.admin.post('/api/watched-directories', {
        name: 'drop',
        path,
        output_path: createTempDirectory(),
        prompt: 'Read it',
      })
    ).status,
    201,
  )
  for (let index = 0; index < 10; index++) writeFileSync(join(path, `${index}.txt`), `file ${index}`)
  const getCompletedCount = async () =>
    (await second.admin.get('/api/watched-directories')).body.directories[0].files.completed
  await waitUntil(async () => (await getCompletedCount()) === 10)
  t.equal(first.model.requests.length, 10)
})
