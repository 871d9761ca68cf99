import t from 'tap'
import {
  ADMIN_TOKEN,
  createLabelledCall,
  createToolCall,
  createUserClient,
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
import { startHost } from '../../support/host.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { interceptTimeouts } from '../../support/timeouts.ts'
import { waitUntil } from '../../support/wait-until.ts'

const createReadTurn = (label) => replyWithCalls(createLabelledCall(READ_TOOL, label))
const readEndlessly = (_body, index) => createReadTurn(`class ${index}`)

t.test('a goal ends as achieved on goal_achieved or a text reply, and as needs_info on need_more_info', async (t) => {
  const { admin, model } = await startGoalHost(t, scriptTurns(createReadTurn('Dent'), replyAchieved('One dent.')))
  const stub = await admin.startGoal({ query: 'Look' })
  t.match(stub, { status: 'queued', run_id: String, session_id: String })
  t.hasStrict(await admin.waitForResult(stub.run_id), {
    status: 'completed',
    outcome: 'achieved',
    answer: 'One dent.',
    error: null,
    tools_used: [READ_TOOL],
    execution_history: [{ turn: 1, tool_name: READ_TOOL, status: 'ok', result: '{"label":"Dent"}' }, { turn: 2 }],
  })

  model.script = ['Let me check. Error: I need more information?']
  t.hasStrict(await admin.runGoal(), { outcome: 'achieved', answer: model.script[0] })

  model.script = [replyWithCalls(createToolCall('need_more_info', { question: 'Which line?' }))]
  t.hasStrict(await admin.runGoal(), { status: 'completed', outcome: 'needs_info', answer: 'Which line?' })
})

t.test('a goal request may be plain text, and an invalid request is rejected', async (t) => {
  const { admin } = await startGoalHost(t, ['Yes.'])
  for (const type of ['text/plain', 'application/x-www-form-urlencoded']) {
    for (const body of ['\uFEFFIs {it} fine?\r\n', '{"query": "Is {it} fine?"}']) {
      const { run_id } = (await admin.post('/api/process-query', body, { 'content-type': type })).body
      t.equal((await admin.waitForResult(run_id)).query, 'Is {it} fine?')
    }
  }
  const INVALID_BODIES = [
    {},
    { query: ' ' },
    { query: 1 },
    { query: 'x', agent_type: 'boss' },
    { query: 'x'.repeat(100_001) },
    '{',
  ]
  for (const body of [...INVALID_BODIES, undefined]) t.equal((await admin.post('/api/process-query', body)).status, 422)
  t.equal((await admin.post('/api/process-query', { query: 'x', session_id: 'none' })).status, 404)
  t.match(await admin.runGoal({ query: 'word '.repeat(5000) }), { outcome: 'failed', error: 'LLM_CONTEXT_TOKENS' })
})

t.test(
  'each agent type has its own prompt, tools and turn limit, and keeps partial results at the limit',
  async (t) => {
    const { admin, model } = await startGoalHost(t, readEndlessly)
    const analysis = await admin.runGoal()
    t.hasStrict(analysis, { status: 'error', outcome: 'iteration_limit', agent_type: 'analysis' })
    t.same(getStepStatuses(analysis), Array(20).fill('ok'))

    t.equal((await admin.post('/api/change-agent-type', { agent_type: 'autonomous' })).status, 200)
    t.hasStrict(await admin.runGoal(), { outcome: 'iteration_limit', agent_type: 'autonomous' })
    t.equal(model.requests.length, 30)
    const [attended, unattended] = [model.requests[0], model.requests[20]]
    t.match(unattended.messages[0].content, 'unattended')
    t.notMatch(attended.messages[0].content, 'unattended')
    t.same(
      getToolNames(attended).filter((name) => !getToolNames(unattended).includes(name)),
      ['need_more_info', WRITE_TOOL],
    )
  },
)

t.test('a goal is stuck if its calls repeat with the same results, but not if the results change', async (t) => {
  const { admin, model, hooks } = await startGoalHost(t, scriptTurns(createReadTurn('a')))
  const runAndSummarize = () =>
    admin.runGoal().then((result) => [result.status, result.outcome, result.execution_history.length])
  t.same(await runAndSummarize(), ['error', 'stuck', 3])

  model.script = (_body, index) => createReadTurn(index % 2 ? 'a' : 'b')
  t.same(await runAndSummarize(), ['error', 'stuck', 6])

  let percent = 0
  hooks.onCall = () => ({ percent: (percent += 10) })
  model.script = (body) => (getToolResults(body).at(-1)?.includes('100') ? 'Ready.' : createReadTurn('a'))
  t.same(await runAndSummarize(), ['completed', 'achieved', 10])
})

t.test('a goal can be cancelled during a model request and during a tool call', async (t) => {
  const { admin, model, hooks, executedCalls } = await startGoalHost(
    t,
    scriptTurns(createReadTurn('a'), { hang: true }),
  )
  async function cancelInPhase(phase, hasReachedPhase) {
    const { run_id } = await admin.startGoal()
    await waitUntil(hasReachedPhase)
    t.hasStrict((await admin.get(`/agents/status/${run_id}`)).body, { status: 'running', phase })
    t.equal((await admin.post(`/agents/runs/${run_id}/cancel`)).status, 200)
    const result = await admin.waitForResult(run_id)
    t.hasStrict(result, { status: 'error', outcome: 'cancelled' })
    t.equal((await admin.post(`/agents/runs/${run_id}/retry`)).status, 409)
    return getStepStatuses(result)
  }
  t.same(await cancelInPhase('thinking', () => model.requests.length === 2), ['ok'])
  await waitUntil(() => model.openRequests === 0)
  hooks.onCall = () => new Promise(() => {})
  t.same(await cancelInPhase('calling', () => executedCalls.length === 2), ['unknown'])
  await waitUntil(async () => (await admin.get('/agents/runs?status=error')).body.length === 1)
})

t.test('an invalid tool call returns an error to the model, and only isError marks a result as failed', async (t) => {
  const invalidCalls = replyWithCalls(
    createToolCall('nothing'),
    createToolCall('get_run', { run_id: 5 }),
    createToolCall('get_run', '{"run_id": '),
    createLabelledCall(READ_TOOL, 'throws'),
    createLabelledCall(READ_TOOL, 'error'),
    createToolCall('goal_achieved', { summary: 'Too early.' }),
  )
  const { admin, model, hooks } = await startGoalHost(t, scriptTurns(invalidCalls, 'Now.'))
  hooks.onCall = (label) => (label === 'throws' ? Promise.reject(new Error('No sensor')) : { error: 'Error: failed' })
  const result = await admin.runGoal()
  t.same(getStepStatuses(result), ['refused', 'refused', 'refused', 'error', 'ok', 'ok'])
  t.equal(result.answer, 'Now.', 'goal_achieved is ignored in a turn with a failed call')
  t.match(getToolResults(model.requests[1]), [
    'no tool named',
    'run_id',
    'JSON object',
    /call failed.*No sensor/,
    /^{"error"/,
  ])
})

t.test('a tool call that times out does not fail the goal', async (t) => {
  const script = scriptTurns(
    replyWithCalls(createLabelledCall(READ_TOOL, 'a'), createLabelledCall(WRITE_TOOL, 'b')),
    'Gave up.',
  )
  const settings = { TOOL_TIMEOUT_SECONDS: 77, REQUIRE_CONFIRMATION: 'never' }
  const deadlines = interceptTimeouts(t, settings.TOOL_TIMEOUT_SECONDS)
  const { admin, hooks, executedCalls } = await startGoalHost(t, script, { settings })
  hooks.onCall = () => new Promise(() => {})
  const { run_id } = await admin.startGoal()
  for (const callLabel of ['read:a', 'write:b']) {
    await waitUntil(() => executedCalls.includes(callLabel))
    deadlines.expire()
  }
  t.match(await admin.waitForResult(run_id), {
    outcome: 'achieved',
    execution_history: [{ status: 'error', result: 'TOOL_TIMEOUT_SECONDS' }, { status: 'unknown' }],
  })
})

t.test('a goal that is retried after a model error does not repeat its completed calls', async (t) => {
  const { admin, model, executedCalls } = await startGoalHost(
    t,
    scriptTurns(createReadTurn('a'), { status: 400, error: 'No such model' }),
  )
  const failed = await admin.runGoal()
  t.match(failed, { status: 'error', outcome: 'failed', error: 'No such model' })
  model.script = scriptTurns(createReadTurn('a'), 'Done.')
  t.equal((await admin.post(`/agents/runs/${failed.run_id}/retry`)).status, 202)
  t.hasStrict(await admin.waitForResult(failed.run_id), { outcome: 'achieved' })
  t.same(executedCalls, ['read:a'])

  model.script = ['']
  t.match(await admin.runGoal(), { outcome: 'failed', errors: [{ type: 'ModelReplyError' }] })
})

t.test('while storage is down, an agent tool runs no other agent and schedules no retry', async (t) => {
  const { admin, storage, hooks } = await startGoalHost(
    t,
    scriptTurns(replyWithCalls(createToolCall(READ_TOOL)), 'Down.'),
  )
  storage.stop()
  hooks.onCall = () => ({})
  t.same(getStepStatuses(await admin.runGoal()), ['error'])
  const [{ run_id }] = (await admin.get('/agents/runs')).body
  const { routing, errors, retry_at } = await admin.waitForResult(run_id)
  t.same([routing.route, errors.map(({ agent }) => agent), retry_at], [['read'], ['read'], undefined])
})

t.test('with long tool results, stateful and stateless prompts fit the context window', async (t) => {
  const { admin, model, hooks } = await startGoalHost(t, readEndlessly)
  hooks.onCall = (label) => ({ rows: Array.from({ length: 5000 }, (_, row) => `row ${row} of many`), label })
  for (const llm_mode of ['stateful', 'stateless']) {
    t.hasStrict(await admin.runGoal({ llm_mode }), { outcome: 'iteration_limit', llm_mode })
    t.match(
      JSON.stringify(model.requests.at(-1).messages.at(-1)),
      /more.*label.*class \d+/,
      'truncation keeps the last keys',
    )
  }
  const tokens = model.requests.map(({ messages, tools }) => JSON.stringify([messages, tools]).length / 3)
  t.ok(Math.max(...tokens) < 4096)
})

t.test('a stateless goal sends only its state and the last results', async (t) => {
  const { admin, model } = await startGoalHost(
    t,
    [
      createReadTurn('first'),
      replyWithCalls(
        createToolCall('update_agent_notes', { key: 'seen', value: 3 }),
        createToolCall('set_next_objective', { objective: 'Write' }),
      ),
      replyWithCalls(createLabelledCall(WRITE_TOOL, 'second')),
      'Done.',
    ],
    { settings: { REQUIRE_CONFIRMATION: 'never' } },
  )
  t.equal((await admin.runGoal({ query: 'Count', llm_mode: 'stateless' })).outcome, 'achieved')
  const { messages } = model.requests.at(-1)
  t.same(
    messages.map(({ role }) => role),
    ['system', 'user'],
  )
  const { state, last_results } = JSON.parse(messages[1].content)
  t.match(state, {
    task: 'Count',
    completed_steps: [/first.*: ok/, /second.*: ok/],
    current_objective: 'Write',
    artifacts: [WRITE_TOOL],
    important_facts: { seen: '3' },
  })
  t.same(last_results, [{ tool: WRITE_TOOL, status: 'ok', result: '{"label":"second"}' }])
})

t.test(
  'a disabled tool is hidden and refused for that user only, also in an active run and after a restart',
  async (t) => {
    const running = await startGoalHost(t, scriptTurns(createReadTurn('a'), 'Done.'))
    const { admin, model, executedCalls } = running
    model.script = scriptTurns(async () => {
      await admin.post('/api/disable-tool', { tool_name: READ_TOOL })
      return replyWithCalls(createLabelledCall(READ_TOOL, 'a'), createToolCall('queue_task', { tool: READ_TOOL }))
    }, 'Done.')
    t.same(getStepStatuses(await admin.runGoal()), ['refused', 'refused'])
    t.same(
      [
        getToolNames(model.requests[0]).includes(READ_TOOL),
        getToolNames(model.requests[1]).includes(READ_TOOL),
        executedCalls,
      ],
      [true, false, []],
    )

    await running.restart()
    const isEnabled = async (user) =>
      (await user.get('/api/available-tools')).body.tools.find(({ name }) => name === READ_TOOL).enabled
    t.same([await isEnabled(running.admin), await isEnabled(await running.createOperator('night'))], [false, true])
    await running.admin.post('/api/enable-tool', { tool_name: READ_TOOL })
    t.equal(await isEnabled(running.admin), true)
    t.equal((await running.admin.post('/api/disable-tool', { tool_name: 'nothing' })).status, 404)
  },
)

t.test("the prompt file's sections replace the agent types' instructions", async (t) => {
  const USE_CASE_PROMPTS_DIR = createTempDirectory({ 'test.txt': '[SYSTEM]\nBe brief.\n[Goal]\nSprich Deutsch.' })
  const { admin, model, logs } = await startGoalHost(t, ['Ja.'], { settings: { USE_CASE_PROMPTS_DIR } })
  await admin.runGoal()
  t.match(model.requests[0].messages[0].content, /^Sprich Deutsch/)
  t.notMatch(JSON.stringify(logs), 'GOAL')
})

t.test('without a model, a goal request gets 503 with the required settings', async (t) => {
  const { url } = await startHost(t, { settings: { API_TOKEN: ADMIN_TOKEN } })
  const admin = createUserClient(url, ADMIN_TOKEN)
  t.match(await admin.post('/api/process-query', { query: 'Hello' }), {
    status: 503,
    body: { detail: 'LLM_MODE=llm, LLM_BASE_URL and LLM_MODEL_NAME' },
  })
  t.same((await admin.get('/api/sessions')).body, { sessions: [] })
})
