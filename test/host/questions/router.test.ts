import t from 'tap'
import { parseRequestData, startModelServer, type Reply } from '../../support/model-server.ts'
import { COVERED_QUESTION, createEchoSpec, startAskHost, UNCOVERED_QUESTION } from '../../support/questions.ts'

const createRouterReply = (domain, confidence) => ({ json: { domain, confidence, reason: 'Because.' } })
const isRouterRequest = ({ messages }) => messages[0].content.includes('Choose the domain')

async function startModelHost(t, settings = {}) {
  const script = { router: createRouterReply('kb_answer', 1), writer: 'Wipe it.' }
  const model = await startModelServer(t, (body) => script[isRouterRequest(body) ? 'router' : 'writer'])
  const running = await startAskHost(t, { settings: { ...model.env, ...settings } })
  running.host.registerAgent(createEchoSpec())
  return { ...running, model, script }
}

t.test('the router is disabled by default, and then sends no model request', async (t) => {
  const { route, model } = await startModelHost(t, { ROUTER_ENABLED: undefined })
  t.strictSame(await route('echo, and open a ticket'), {
    domain: 'kb_answer',
    confidence: 1,
    reason: 'router disabled',
  })
  t.strictSame(model.requests, [])
})

t.test('keywords match whole words in any case, and the longest wins', async (t) => {
  const { route, host, api } = await startAskHost(t)
  host.registerAgent(createEchoSpec({ keywords: ['echo', 'say it back', 'C++ (x', '发票', '!!'] }))
  for (const [query, domain, confidence] of [
    ['ÉCHO?', 'echo', 0.7],
    ['echoes!!', 'kb_answer', 0.6],
    ['Ticket: say  it\nback', 'echo', 0.9],
    ['echo, then open a ticket', 'helpdesk', 0.9],
    ['c++ (x', 'echo', 0.9],
    ['我的发票在哪里', 'echo', 0.9],
  ]) {
    t.has(await route(query), { domain, confidence }, query)
  }
  for (const path of ['/agents/route', '/agents/ask']) {
    for (const body of [{}, { query: ' \n' }, { query: ['a'] }, { query: 'x'.repeat(4001) }]) {
      t.has(await api.post(path, body), { status: 422, body: { detail: [{ loc: ['body', 'query'] }] } })
    }
  }
  await t.rejects(host.ask(' '), /query must be the text of a question/)
})

t.test("the model's choices, prompt and schema come from the enabled entries alone", async (t) => {
  const { route, model, script } = await startModelHost(t, { HELPDESK_AGENT_ENABLED: false })
  script.router = createRouterReply('echo', 0.8)
  t.strictSame(await route('Hello'), { domain: 'echo', confidence: 0.8, reason: 'Because.' })
  const [request] = model.requests
  t.strictSame(request.response_format.json_schema.schema.properties.domain.enum, ['kb_answer', 'echo'])
  t.has(parseRequestData(request), { query: 'Hello', domains: { echo: 'Says it back' } })
  t.notMatch(JSON.stringify(request), 'helpdesk')
})

const FAILURES: Record<string, [Reply | string | undefined, string]> = {
  'an authentication error': [{ status: 401 }, 'ModelRequestError'],
  'a server error': [{ status: 500 }, 'ModelRequestError'],
  'a busy server': [{ status: 503 }, 'ModelUnavailable'],
  'a timeout': [{ hang: true }, 'ModelUnavailable'],
  'no connection': [undefined, 'ModelUnavailable'],
  'text that is not JSON': ['Surely echo', 'ModelReplyError'],
  'an empty reply': ['', 'ModelReplyError'],
  'a missing key': [{ json: { domain: 'echo' } }, 'ModelReplyError'],
  'an unknown domain': [createRouterReply('payroll', 1), 'ModelReplyError'],
  'a disabled domain': [createRouterReply('helpdesk', 1), 'ModelReplyError'],
  'a confidence above 1': [createRouterReply('echo', 90), 'ModelReplyError'],
  'a confidence below 0': [createRouterReply('echo', -1), 'ModelReplyError'],
}

for (const [failure, [reply, type]] of Object.entries(FAILURES)) {
  t.test(`on ${failure} the router warns, and the manuals answer`, async (t) => {
    const timeoutSettings = reply?.hang ? { LLM_TIMEOUT_SECONDS: 0.3 } : {}
    const { ask, model, script, logs } = await startModelHost(t, { HELPDESK_AGENT_ENABLED: false, ...timeoutSettings })
    script.router = reply
    if (reply === undefined) await model.stop()
    const result = await ask(COVERED_QUESTION)
    t.strictSame(result.router_decision, { domain: 'kb_answer', confidence: 0, reason: `router LLM error: ${type}` })
    t.has(result, { status: 'completed', kb_resolved: true, sources: [{ heading: 'Cleaning the lens' }] })
    t.match(result.answer, /Wipe it|microfibre/)
    t.match(result.warnings[0], 'The router got no answer')
    t.ok(logs.some(({ level, msg }) => level === 40 && msg.startsWith('The router got no answer')))
  })
}

t.test('the model writes the answer from the passages, and is not called when no passage matches', async (t) => {
  const { ask, model } = await startModelHost(t, { ROUTER_ENABLED: false })
  const { kb_resolved, sources } = await ask(UNCOVERED_QUESTION)
  t.strictSame([kb_resolved, sources], [false, []])
  t.has(await ask(COVERED_QUESTION), { answer: 'Wipe it.', mode: 'llm', sources: [{ file: 'cameras.md' }] })
  t.match(model.requests.map(parseRequestData), [{ query: COVERED_QUESTION, passages: [{ text: /microfibre/ }] }])
  t.equal(model.requests.length, 1)
})

t.test("a domain answers only if the router's confidence reaches ROUTER_<DOMAIN>_FLOOR", async (t) => {
  const { ask, script, settings } = await startModelHost(t)
  for (const [floor, confidence, answered_by] of [
    [undefined, 0.6, 'echo'],
    [undefined, 0.59, 'kb_answer'],
    ['', 0.59, 'kb_answer'],
    ['0', 0, 'echo'],
    ['0.95', 0.9, 'kb_answer'],
    ['1', 1, 'echo'],
  ]) {
    settings.ROUTER_ECHO_FLOOR = floor
    script.router = createRouterReply('echo', confidence)
    t.has(
      await ask(COVERED_QUESTION),
      { answered_by, router_decision: { domain: 'echo', confidence } },
      `${confidence}, floor ${floor}`,
    )
  }
})

// prettier-ignore
const ESCALATION_CASES = [
  // The question, the router's choice and confidence, ROUTER_HELPDESK_FLOOR, and `escalate` while the helpdesk is on.
  [COVERED_QUESTION,   'kb_answer', 1,    undefined, false],
  [UNCOVERED_QUESTION, 'kb_answer', 1,    undefined, true],
  [COVERED_QUESTION,   'helpdesk',  0.59, undefined, false],
  [UNCOVERED_QUESTION, 'helpdesk',  0.59, undefined, true],
  [COVERED_QUESTION,   'helpdesk',  0.6,  undefined, true],
  [UNCOVERED_QUESTION, 'helpdesk',  0.6,  undefined, true],
  [COVERED_QUESTION,   'helpdesk',  1,    undefined, true],
  [COVERED_QUESTION,   'helpdesk',  0,    '0',       true],
  [COVERED_QUESTION,   'helpdesk',  0.8,  '0.9',     false],
  [UNCOVERED_QUESTION, 'echo',      0.9,  undefined, false],
  [COVERED_QUESTION,   'echo',      0.1,  undefined, false],
  [UNCOVERED_QUESTION, 'echo',      0.1,  undefined, true],
]

t.test('the escalate flag and the escalate route follow the escalation truth table', async (t) => {
  for (const helpdesk of ['on', 'off', 'unregistered']) {
    const { ask, api, escalate, script, settings, host } = await startModelHost(t)
    const results = []
    for (const [query, domain, confidence, floor, escalates] of ESCALATION_CASES) {
      settings.ROUTER_HELPDESK_FLOOR = floor
      script.router = createRouterReply(domain, confidence)
      results.push(await ask(query))
      t.equal(results.at(-1).escalate, escalates, `${query}, ${domain} at ${confidence}`)
      if (helpdesk === 'on') t.equal((await escalate(results.at(-1))).status, escalates ? 202 : 409)
    }
    if (helpdesk === 'on') continue
    if (helpdesk === 'off') settings.HELPDESK_AGENT_ENABLED = undefined
    else host.unregisterAgent('helpdesk')
    results.push(await ask(UNCOVERED_QUESTION))
    for (const question of results) {
      t.strictSame(
        [(await api.waitForResult(question.run_id)).escalate, (await escalate(question)).status],
        [false, 409],
        helpdesk,
      )
    }
  }
})
