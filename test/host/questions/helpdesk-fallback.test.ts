import t from 'tap'
import { runAndon } from '../../support/cli.ts'
import { createToolCall, getToolNames, replyWithCalls, scriptTurns } from '../../support/goals.ts'
import { startModelServer } from '../../support/model-server.ts'
import { API_TOKEN, startAskHost, UNCOVERED_QUESTION } from '../../support/questions.ts'
import { waitUntil } from '../../support/wait-until.ts'

const createSearchTurn = (query) => replyWithCalls(createToolCall('retry_kb', { query }))
const createTicketTurn = (overrides = {}) =>
  replyWithCalls(createToolCall('file_ticket', { title: 'Printer', description: 'Blank', ...overrides }))
const SERVER_ERROR = { status: 500 }
const FILED = /^The ticket was filed as incident INC-/

/** Escalates a question, and approves every tool call with the arguments in `edits`, if any. */
async function escalateQuestion(t, script, { settings = {}, edits = {} } = {}) {
  const model = await startModelServer(t, script)
  const { ask, escalate, admin, listIncidents } = await startAskHost(t, {
    settings: { ...model.env, ROUTER_ENABLED: false, ...settings },
  })
  const approvedTools = []
  const approveUntilEnded = ({ run_id }) =>
    waitUntil(async () => {
      for (const approval of await admin.listApprovals()) {
        approvedTools.push(approval.tool_name)
        await admin.approve(approval, edits[approval.tool_name])
      }
      const { body } = await admin.get(`/agents/results/${run_id}`)
      return body.outcome && body
    })
  const result = await approveUntilEnded((await escalate(await ask(UNCOVERED_QUESTION))).body)
  const reply = async (query) => approveUntilEnded(await admin.startGoal({ query, session_id: result.session_id }))
  return {
    model,
    result,
    approvedTools,
    reply,
    listTickets: async () => (await listIncidents()).map(({ label }) => label),
  }
}

t.test('if the model only searches, the fallback takes over in time to file a ticket', async (t) => {
  const { result, model, listTickets } = await escalateQuestion(t, (_body, index) => createSearchTurn(`try ${index}`))
  t.match(result, { outcome: 'achieved', answer: FILED })
  t.strictSame([model.requests.length, result.execution_history.at(-1).turn], [17, 19])
  t.strictSame(await listTickets(), [UNCOVERED_QUESTION])
})

t.test("a ticket that is filed in the model's last turn is reported in the answer", async (t) => {
  const { result, listTickets } = await escalateQuestion(t, (_body, index) =>
    index === 16 ? createTicketTurn() : createSearchTurn(`try ${index}`),
  )
  t.match(result, { outcome: 'achieved', answer: FILED })
  t.strictSame(await listTickets(), ['Printer'])
})

for (const [name, script, title] of [
  ['repeats a search', [createSearchTurn('printer')], UNCOVERED_QUESTION],
  ['repeats an invalid draft', [createTicketTurn({ priority: 'high' })], UNCOVERED_QUESTION],
  ['fails after an invalid draft', [createTicketTurn({ priority: 'high' }), SERVER_ERROR], UNCOVERED_QUESTION],
  ['fails after filing twice', [createTicketTurn(), createTicketTurn(), SERVER_ERROR], 'Printer'],
] as const) {
  t.test(`there is one ticket if the model ${name}`, async (t) => {
    const { result, listTickets } = await escalateQuestion(t, script)
    t.match(result, { outcome: 'achieved', answer: FILED })
    t.strictSame(await listTickets(), [title])
  })
}

t.test('the fallback files a ticket after a search whose arguments were edited at approval', async (t) => {
  const edits = { search_existing_issues: { query: 'printer' } }
  const { result } = await escalateQuestion(t, [SERVER_ERROR], { settings: { REQUIRE_CONFIRMATION: 'always' }, edits })
  t.match(result, { outcome: 'achieved', answer: FILED })
})

t.test("a reply to the helpdesk's question continues the helpdesk goal", async (t) => {
  const clarificationScript = [replyWithCalls(createToolCall('need_more_info', { question: 'Since when?' }))]
  const { result, model, reply, approvedTools, listTickets } = await escalateQuestion(t, clarificationScript, {
    settings: { REQUIRE_CONFIRMATION: 'never' },
  })
  t.has(result, { outcome: 'needs_info' })
  model.script = scriptTurns(createTicketTurn(), 'Filed.')
  t.has(await reply('Since noon'), { answer: 'Filed.' })
  t.strictSame([await listTickets(), approvedTools], [['Printer'], ['file_ticket']])
  await reply('Thanks')
  t.notOk(getToolNames(model.requests.at(-1)).includes('file_ticket'), 'a later goal has no helpdesk tools')

  const failing = await escalateQuestion(t, [...clarificationScript, SERVER_ERROR])
  await failing.reply('Since noon')
  t.strictSame(await failing.listTickets(), [`${UNCOVERED_QUESTION} Since noon`])
})

t.test('andon ask prints the command for replying to the helpdesk', async (t) => {
  const model = await startModelServer(t, [
    replyWithCalls(createToolCall('need_more_info', { question: 'Since when?' })),
  ])
  const { url } = await startAskHost(t, { settings: { ...model.env, ROUTER_ENABLED: false } })
  const env = { API_TOKEN, PORT: new URL(url).port }
  const { code, stderr } = await runAndon(['ask', '--escalate', UNCOVERED_QUESTION], { env })
  t.equal(code, 2)
  t.match(stderr, /Answer with: andon goal --session [\w-]{36} /)
})
