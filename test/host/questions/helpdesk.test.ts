import t from 'tap'
import { CLI_PATH, startNode } from '../../support/cli.ts'
import {
  createToolCall,
  getToolNames,
  getToolResults,
  replyAchieved,
  replyWithCalls,
  scriptTurns,
} from '../../support/goals.ts'
import { RUPTURE } from '../../support/host.ts'
import { startModelServer } from '../../support/model-server.ts'
import { API_TOKEN, COVERED_QUESTION, startAskHost, UNCOVERED_QUESTION } from '../../support/questions.ts'
import { createAgentsFile, startReceiver } from '../../support/receiver.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

t.test('without a model, a ticket is drafted, and is an incident only after approval', async (t) => {
  const receiver = await startReceiver(t)
  const files = createAgentsFile({ webhooks: [{ url: receiver.url }] })
  const first = await startAskHost(t, {
    files,
    settings: { REQUIRE_CONFIRMATION: 'never', AUTONOMOUS_TOOLS: 'file_ticket' },
  })
  const question = await first.ask(UNCOVERED_QUESTION)
  t.has(question, { kb_resolved: false, escalate: true })
  t.equal((await first.escalate(question, undefined, first.api)).status, 401)
  const [firstResponse, secondResponse] = await Promise.all([first.escalate(question), first.escalate(question)])
  t.equal(secondResponse.body.run_id, firstResponse.body.run_id, 'a repeated escalation starts no second run')
  await first.admin.waitForApprovals()
  await first.host.close()

  const { admin, listIncidents } = await startAskHost(t, { settings: first.settings })
  const [approval] = await admin.waitForApprovals()
  t.has(approval, {
    tool_name: 'file_ticket',
    arguments: { title: UNCOVERED_QUESTION, description: UNCOVERED_QUESTION },
  })
  t.strictSame(await listIncidents(), [])
  await admin.approve(approval, { title: 'Blank labels', description: 'Since\nnoon', priority: 'HIGH' })
  const { answer, outcome } = await admin.waitForResult(firstResponse.body.run_id)
  const [ticket, ...others] = await listIncidents()
  t.strictSame([outcome, answer, others], ['achieved', `The ticket was filed as incident ${ticket.id}.`, []])
  t.has(ticket, { device: 'helpdesk', label: 'Blank labels', status: 'open', priority: 'HIGH', occurrences: 1 })
  t.has(ticket.first_evidence, { description: 'Since\nnoon', reported_by: 'admin' })
  await waitUntil(() => receiver.requests.length)
  t.has(receiver.requests[0].json, { type: 'incident.opened', data: { id: ticket.id } })
})

t.test('a denial files nothing, and the question can be escalated again', async (t) => {
  const { ask, escalate, admin, listIncidents, host } = await startAskHost(t)
  const question = await ask(`${UNCOVERED_QUESTION} ${'and so on '.repeat(300)}`)
  const { run_id } = (await escalate(question)).body
  await admin.deny((await admin.waitForApprovals())[0])
  t.match((await admin.waitForResult(run_id)).answer, 'No ticket was filed. The user denied')
  t.strictSame(await listIncidents(), [])
  t.not((await escalate(question)).body.run_id, run_id)
  t.equal((await escalate(await host.run(RUPTURE))).status, 409)
  t.equal((await escalate({ run_id: 'absent' })).status, 404)
})

t.test('an open incident that matches is offered instead of a duplicate', async (t) => {
  const { ask, escalate, admin, listIncidents, host, api } = await startAskHost(t)
  /** Escalates `query`, approves every tool call, and returns the helpdesk's answer. */
  async function escalateQuery(query, body?) {
    const { run_id } = (await escalate(await ask(query), body)).body
    return waitUntil(async () => {
      for (const approval of await admin.listApprovals()) await admin.approve(approval)
      return (await admin.get(`/agents/results/${run_id}`)).body.answer
    })
  }
  const formatDuplicateAnswer = ({ id }) => `No ticket was filed, since incident ${id} is`
  const FILED = 'The ticket was filed'
  t.match(await escalateQuery(UNCOVERED_QUESTION), FILED)
  const [ticket] = await listIncidents()
  t.match(await escalateQuery('label printer is printing blanks'), formatDuplicateAnswer(ticket))
  t.match(
    await escalateQuery('Please open a ticket: the printer on line 2 gives blank labels'),
    formatDuplicateAnswer(ticket),
  )
  t.match(await escalateQuery(UNCOVERED_QUESTION.replace('2', '3')), FILED, 'another line')
  t.match(await escalateQuery('The label printer smells of smoke'), FILED, 'another problem')
  t.match(await escalateQuery('Blank labels from the printer', { file_anyway: true }), FILED)

  await host.run({ ...RUPTURE, device: 'camera-7' })
  const [rupture] = await listIncidents()
  t.match(await escalateQuery('Open a ticket for the rupture on camera 7'), formatDuplicateAnswer(rupture))
  await api.post(`/incidents/${rupture.id}/close`)
  t.match(await escalateQuery('Open a ticket for the rupture on camera 7'), FILED)
})

t.test('two drafts about the same problem create one ticket', async (t) => {
  const { ask, escalate, admin, listIncidents } = await startAskHost(t)
  for (const query of [UNCOVERED_QUESTION, 'label printer prints blanks']) await escalate(await ask(query))
  const answers = []
  for (const approval of await admin.waitForApprovals(2)) {
    await admin.approve(approval)
    answers.push((await admin.waitForResult(approval.run_id)).answer)
  }
  t.match(answers, [/^The ticket was filed/, /^No ticket was filed, since/])
  t.equal((await listIncidents()).length, 1)
})

t.test('with a model, the helpdesk is a bounded goal with its own tools', async (t) => {
  const draft = createToolCall('file_ticket', { title: 'Printer', description: 'Blank' })
  const script = scriptTurns(
    replyWithCalls(createToolCall('retry_kb', { query: 'gearbox oil' }), createToolCall('list_runs')),
    replyWithCalls(draft),
    replyAchieved('Filed.'),
  )
  const model = await startModelServer(t, script)
  const { ask, escalate, admin, listIncidents } = await startAskHost(t, {
    settings: { ...model.env, ROUTER_ENABLED: false },
  })
  const escalateQuery = async (query) => (await escalate(await ask(query))).body.run_id
  const runId = await escalateQuery(UNCOVERED_QUESTION)
  await admin.approve((await admin.waitForApprovals())[0])
  t.has(await admin.waitForResult(runId), { answer: 'Filed.', tools_used: ['retry_kb', 'file_ticket'] })
  t.strictSame(getToolNames(model.requests[0]), [
    'retry_kb',
    'search_existing_issues',
    'file_ticket',
    'goal_achieved',
    'need_more_info',
  ])
  t.match(getToolResults(model.requests[1]), [/Lubrication/, /There is no tool named "list_runs"/])
  t.has(await listIncidents(), [{ label: 'Printer' }])

  await model.stop()
  await escalateQuery('Who feeds the cat?')
  t.has(
    await admin.waitForApprovals(),
    [{ arguments: { title: 'Who feeds the cat?' } }],
    'the helpdesk falls back when the model is down',
  )
})

t.test("the helpdesk has an MCP server's web_search, and none of its other tools", async (t) => {
  const model = await startModelServer(
    t,
    scriptTurns(replyWithCalls(createToolCall('web__web_search', { query: 'x' })), replyAchieved()),
  )
  const web = { command: process.execPath, args: [`${import.meta.dirname}/../../fixtures/search-server.js`] }
  const files = {
    ...createAgentsFile(),
    'mcp-config.json': JSON.stringify({ mcpServers: { web } }),
    'test.txt': '[SYSTEM]\nBe brief.',
  }
  const USE_CASE_PROMPTS_DIR = createTempDirectory(files)
  const { ask, escalate, admin } = await startAskHost(t, {
    files,
    settings: { ...model.env, ROUTER_ENABLED: false, USE_CASE_PROMPTS_DIR },
  })
  await waitUntil(async () => (await admin.get('/api/available-tools')).text.includes('web__web_search'))
  await admin.waitForResult((await escalate(await ask(UNCOVERED_QUESTION))).body.run_id)
  t.strictSame(
    getToolNames(model.requests[0]).filter((name) => name.startsWith('web')),
    ['web__web_search'],
  )
  t.strictSame(getToolResults(model.requests[1]), ['Found by web_search'])
})

t.test('a custom helpdesk agent receives the escalated question', async (t) => {
  const { ask, escalate, admin, host } = await startAskHost(t)
  host.registerAgent({
    name: 'pager',
    domain: 'helpdesk',
    module: () => ({ run: ({ query }) => ({ answer: `Paged: ${query}` }) }),
  })
  const { run_id } = (await escalate(await ask(UNCOVERED_QUESTION))).body
  t.has(await admin.waitForResult(run_id), { answer: `Paged: ${UNCOVERED_QUESTION}`, escalate: false })
})

t.test('andon ask prints the answer and its source, and escalates', async (t) => {
  const { url, listIncidents } = await startAskHost(t)
  const ask = (args, input = '') => {
    const { child, exited } = startNode([CLI_PATH, 'ask', ...args], { env: { PORT: new URL(url).port, API_TOKEN } })
    child.stdin.end(input)
    return exited
  }
  t.match(await ask([COVERED_QUESTION]), {
    code: 0,
    stdout: /microfibre.*\n\nSource: cameras\.md:7, "Cleaning the lens"/s,
  })
  t.match(await ask(UNCOVERED_QUESTION.split(' ')), {
    code: 2,
    stdout: /do not seem to cover/,
    stderr: /Add --escalate/,
  })
  t.match(
    JSON.parse((await ask([UNCOVERED_QUESTION, '--escalate', '--json'])).stdout).helpdesk.answer,
    'No ticket was filed',
  )
  t.strictSame(await listIncidents(), [])
  t.match(await ask([UNCOVERED_QUESTION, '--escalate'], 'y\n'), { code: 0, stdout: /filed as incident INC-/ })
})
