import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import {
  createLabelledCall,
  createToolCall,
  getStepStatuses,
  getToolNames,
  getToolResults,
  READ_TOOL,
  replyAchieved,
  replyWithCalls,
  scriptTurns,
  startGoalHost,
  WRITE_TOOL,
} from '../../support/goals.ts'
import { createRegistryFile } from '../../support/host.ts'
import { waitUntil } from '../../support/wait-until.ts'

const createWriteTurn = (...labels) => replyWithCalls(...labels.map((label) => createLabelledCall(WRITE_TOOL, label)))
const toTaskCall = ({ name, arguments: args }) => createToolCall('queue_task', { tool: name, arguments: args })

t.test('approvals can be decided out of order and across a restart', async (t) => {
  const running = await startGoalHost(t, scriptTurns(createWriteTurn('one', 'two', 'three'), 'Done.'))
  const { executedCalls, model } = running
  const stub = await running.admin.startGoal()
  const [first, second, third] = await running.admin.waitForApprovals(3)
  t.match(first, {
    run_id: stub.run_id,
    tool_name: WRITE_TOOL,
    arguments: createLabelledCall(WRITE_TOOL, 'one').arguments,
    expires_at: /Z$/,
  })
  t.same(executedCalls, [])
  await running.admin.approve(first)
  const listPauseEntries = async () =>
    (await running.admin.getJournal(stub)).filter(({ state }) => state.endsWith('awaitingApproval'))
  await waitUntil(
    async () =>
      executedCalls.length === 1 && (await running.admin.getJournal(stub)).at(-1).state.endsWith('awaitingApproval'),
  )
  const before = await listPauseEntries()

  await running.restart()
  const { admin } = running
  t.hasStrict((await admin.get(`/agents/status/${stub.run_id}`)).body, {
    status: 'running',
    phase: 'awaiting_approval',
  })
  t.same(await admin.listApprovals(), [second, third])
  t.equal((await admin.approve(third)).status, 200)
  t.same(await listPauseEntries(), before, 'a run whose next call still awaits approval is not resumed')
  t.equal((await admin.deny(second, 'Wrong line')).status, 200)

  t.same(getStepStatuses(await admin.waitForResult(stub.run_id)), ['ok', 'denied', 'ok'])
  t.same(executedCalls, ['write:one', 'write:three'])
  t.equal(model.requests.length, 2)
  t.match(getToolResults(model.requests[1]), ['one', /denied.*Wrong line/, 'three'])
  t.same([(await admin.approve(second)).status, (await admin.deny(first)).status], [409, 409])
  t.match(
    (await admin.getJournal(stub)).filter(({ state }) => state === 'approval.decided'),
    ['approved', 'approved', 'denied'].map((decision) => ({ at: /Z$/, detail: { decision, by: 'admin' } })),
  )
})

t.test('edited arguments are validated, and only one of several concurrent decisions succeeds', async (t) => {
  const { admin, executedCalls, model } = await startGoalHost(t, scriptTurns(createWriteTurn('old'), 'Done.'))
  const { run_id } = await admin.startGoal()
  const [approval] = await admin.waitForApprovals()
  t.match(await admin.approve(approval, { detections: 'all' }), { status: 422, text: 'detections' })
  t.equal((await admin.post('/api/confirm-tool', { approval_id: approval.approval_id, args: {} })).status, 422)
  t.equal((await admin.approve({ approval_id: 5 })).status, 422)
  t.equal((await admin.approve({ approval_id: 'none' })).status, 404)
  const { arguments: edited } = createLabelledCall(WRITE_TOOL, 'new')
  const responses = await Promise.all([1, 2, 3, 4].map(() => admin.approve(approval, edited)))
  t.same(
    responses.map(({ status }) => status).toSorted((a, b) => a - b),
    [200, 409, 409, 409],
  )
  t.same((await admin.waitForResult(run_id)).execution_history[0].arguments, edited)
  t.same(executedCalls, ['write:new'])
  t.match(getToolResults(model.requests[1]), ['The user changed the arguments'])
})

t.test('a denied call requests no second approval, even as a task, and the goal ends as stuck', async (t) => {
  const { admin, executedCalls } = await startGoalHost(
    t,
    scriptTurns(
      createWriteTurn('a'),
      replyWithCalls(toTaskCall(createLabelledCall(WRITE_TOOL, 'a'))),
      createWriteTurn('a'),
    ),
  )
  const stub = await admin.startGoal()
  await admin.deny((await admin.waitForApprovals())[0])
  const result = await admin.waitForResult(stub.run_id)
  t.same([result.outcome, new Set(getStepStatuses(result)), executedCalls], ['stuck', new Set(['denied']), []])
  t.equal((await admin.getJournal(stub)).filter(({ state }) => state === 'approval.requested').length, 1)
})

t.test('an expired approval denies the call', async (t) => {
  const settings = { APPROVAL_TIMEOUT_SECONDS: 0.05 }
  const { admin, executedCalls, model } = await startGoalHost(t, scriptTurns(createWriteTurn('a'), 'Done.'), {
    settings,
  })
  const result = await admin.runGoal()
  t.same([getStepStatuses(result), executedCalls], [['denied'], []])
  t.match(getToolResults(model.requests[1]), ['in time'])
  const { detail } = (await admin.getJournal(result)).find(({ state }) => state === 'approval.decided')
  t.equal(detail.decision, 'expired')
  t.equal((await admin.approve(detail)).status, 409)
})

t.test('a paused goal holds no worker, and cancelling it withdraws its approval', async (t) => {
  const { admin, executedCalls } = await startGoalHost(t, scriptTurns(createWriteTurn('a'), 'Done.'), {
    settings: { GOAL_CONCURRENCY: 1 },
  })
  for (let count = 0; count < 3; count++) await admin.startGoal()
  const [first, second] = await admin.waitForApprovals(3)
  await admin.post(`/agents/runs/${first.run_id}/cancel`)
  t.hasStrict(await admin.waitForResult(first.run_id), {
    outcome: 'cancelled',
    execution_history: [{ status: 'not_run' }],
  })
  t.same([(await admin.approve(first)).status, (await admin.listApprovals()).length], [409, 2])
  await admin.approve(second)
  t.equal((await admin.waitForResult(second.run_id)).outcome, 'achieved')
  t.same(executedCalls, ['write:a'])
})

t.test('require_confirmation can be stricter than REQUIRE_CONFIRMATION, but not less strict', async (t) => {
  const running = await startGoalHost(
    t,
    scriptTurns(
      replyWithCalls(createLabelledCall(READ_TOOL, 'a'), createLabelledCall(WRITE_TOOL, 'b')),
      replyAchieved(),
    ),
  )
  const CASES = {
    writes: [
      [undefined, [WRITE_TOOL]],
      ['never', [WRITE_TOOL]],
      [false, [WRITE_TOOL]],
      [true, [READ_TOOL, WRITE_TOOL]],
    ],
    always: [['never', [READ_TOOL, WRITE_TOOL]]],
    never: [
      [undefined, []],
      ['writes', [WRITE_TOOL]],
    ],
  }
  for (const [REQUIRE_CONFIRMATION, cases] of Object.entries(CASES)) {
    await running.restart({ REQUIRE_CONFIRMATION })
    const { admin } = running
    for (const [require_confirmation, expectedTools] of cases) {
      const { run_id } = await admin.startGoal({ require_confirmation })
      const approvals = await admin.waitForApprovals(expectedTools.length)
      t.same(
        approvals.map(({ tool_name }) => tool_name),
        expectedTools,
      )
      for (const approval of approvals) await admin.approve(approval)
      t.same(getStepStatuses(await admin.waitForResult(run_id)), ['ok', 'ok', 'ok'])
    }
  }
})

t.test(
  'an autonomous goal has only the writing tools in AUTONOMOUS_TOOLS, and calls them without approval',
  async (t) => {
    const running = await startGoalHost(
      t,
      scriptTurns(
        replyWithCalls(createLabelledCall(WRITE_TOOL, 'a'), toTaskCall(createLabelledCall(WRITE_TOOL, 'b'))),
        'Done.',
      ),
    )
    const request = { agent_type: 'autonomous' }
    t.same([getStepStatuses(await running.admin.runGoal(request)), running.executedCalls], [['refused', 'refused'], []])
    await running.restart({ AUTONOMOUS_TOOLS: `other, ${WRITE_TOOL}` })
    t.same(getStepStatuses(await running.admin.runGoal(request)), ['ok', 'ok'])
    await waitUntil(() => running.executedCalls.length === 2)
  },
)

t.test('a writing tool that is added during a run requires approval', async (t) => {
  const { admin, settings, model, executedCalls } = await startGoalHost(t, ['Hello.'])
  const LATE = 'run_late_agent'
  await admin.runGoal()
  t.notOk(getToolNames(model.requests[0]).includes(LATE))
  model.script = scriptTurns(createWriteTurn('a'), replyWithCalls(createLabelledCall(LATE, 'b')), 'Done.')
  const { run_id } = await admin.startGoal()
  const [first] = await admin.waitForApprovals()
  const files = createRegistryFile([{ name: 'write' }, { name: 'late', module: 'write' }])
  writeFileSync(join(settings.USE_CASE_CONFIGS_DIR, 'agents.yaml'), files['agents.yaml'])
  await waitUntil(async () => (await admin.get('/api/available-tools')).text.includes(LATE))
  await admin.approve(first)
  const [second] = await admin.waitForApprovals()
  t.same([second.tool_name, executedCalls], [LATE, ['write:a']])
  await admin.approve(second)
  t.same(getStepStatuses(await admin.waitForResult(run_id)), ['ok', 'ok'])
})

t.test('a task requires approval if its tool does, and its arguments can be edited', async (t) => {
  const nested = toTaskCall(toTaskCall(createLabelledCall(WRITE_TOOL, 'nested')))
  const script = scriptTurns(
    replyWithCalls(toTaskCall(createLabelledCall(WRITE_TOOL, 'a')), nested),
    replyWithCalls(createToolCall('list_tasks', { wait_seconds: 60 })),
    'Done.',
  )
  const { admin, executedCalls, model } = await startGoalHost(t, script)
  const { run_id } = await admin.startGoal()
  const [approval] = await admin.waitForApprovals()
  t.hasStrict(approval, { tool_name: WRITE_TOOL, background: true })
  t.same((await admin.get('/api/tasks')).body.tasks, [])
  await admin.approve(approval, createLabelledCall(WRITE_TOOL, 'edited').arguments)
  t.same(
    [getStepStatuses(await admin.waitForResult(run_id)), executedCalls],
    [['ok', 'refused', 'ok'], ['write:edited']],
  )
  t.match(getToolResults(model.requests[2]).at(-1), /completed.*edited/)
})
