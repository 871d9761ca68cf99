import t from 'tap'
import { createToolCall, replyWithCalls, scriptTurns, startGoalHost } from '../../support/goals.ts'
import { UNCOVERED_QUESTION } from '../../support/questions.ts'

t.test('list_incidents ignores an empty device and a seen_within_hours of 0', async (t) => {
  const script = scriptTurns(
    replyWithCalls(createToolCall('list_incidents', { device: '', seen_within_hours: 0 })),
    'Done.',
  )
  const { admin, model } = await startGoalHost(t, [{ status: 500 }], { settings: { HELPDESK_AGENT_ENABLED: true } })
  const { run_id } = (await admin.post('/agents/ask', { query: UNCOVERED_QUESTION })).body
  const helpdeskRun = (await admin.post(`/agents/runs/${run_id}/escalate`)).body
  await admin.approve((await admin.waitForApprovals())[0])
  await admin.waitForResult(helpdeskRun.run_id)
  model.script = script
  const [{ result }] = (await admin.runGoal()).execution_history
  t.has(JSON.parse(result), { incidents: [{ label: UNCOVERED_QUESTION }] })
})

t.test('a goal request that is not UTF-8 gets 422', async (t) => {
  const { admin, url } = await startGoalHost(t, ['Done.'])
  for (const body of [Buffer.from('Is 80 °C too hot?', 'latin1'), Buffer.from('\uFEFFHello', 'utf16le')]) {
    const response = await fetch(`${url}/api/process-query`, { method: 'POST', headers: admin.headers, body })
    t.equal(response.status, 422)
    t.match(await response.text(), 'is not UTF-8 text')
  }
})

t.test('a goal request with an unknown key gets 422 and creates no session', async (t) => {
  const { admin } = await startGoalHost(t, ['Done.'])
  for (const key of ['require_confirmaton', 'sessionId']) {
    const expected = { status: 422, body: { detail: [{ loc: ['body', key] }] } }
    t.has(await admin.post('/api/process-query', { query: 'Do it', [key]: 'always' }), expected)
  }
  t.strictSame((await admin.get('/api/sessions')).body.sessions, [])
})
