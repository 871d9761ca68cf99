import t from 'tap'
import { createRegistryFile, RUPTURE } from '../support/host.ts'
import { BUILTINS, startLlmHost } from '../support/llm-host.ts'
import {
  createBatchScript,
  getRequestKind,
  parseRequestData,
  replyWithPlan,
  replyWithRoute,
} from '../support/model-server.ts'
import { waitUntil } from '../support/wait-until.ts'

const LOW_SEVERITY_BATCH = { detections: [{ label: 'Obstacle', confidence: 0.3 }] }
const ALL_AGENTS = ['policy', 'analysis', 'evidence', 'ticketing']
const REQUIRED_AGENTS = ['policy', 'analysis', 'ticketing']
const SENSORS = { name: 'sensor_correlation', module: 'builtin:generic', depends_on: ['policy'] }
const noOpAgent = { run: () => ({ ran: true }) }

t.test("the model's route is normalised and executed, and both routes are logged and journalled", async (t) => {
  const requestedRoute = ['ticketing', 'sensor_correlation', 'bogus', 'policy', 'evidence', 'analysis', 'policy']
  const effectiveRoute = ['policy', 'sensor_correlation', 'evidence', 'analysis', 'ticketing']
  const { host, model, logs, getJournal } = await startLlmHost(t, {
    files: createRegistryFile([...BUILTINS, SENSORS]),
    settings: { AGENT_CONCURRENCY: 1 },
    replies: { router: replyWithRoute('critical', requestedRoute), planner: replyWithPlan(requestedRoute) },
  })
  const result = await host.run(RUPTURE)
  t.same(result.routing, { severity: 'CRITICAL', reason: 'Because.', route: effectiveRoute, rule_severity: 'CRITICAL' })
  t.same(
    model.requests.slice(0, 2).map((body) => body.response_format.json_schema.name),
    ['RoutingDecision', 'AgentExecutionPlan'],
  )
  t.same(parseRequestData(model.requests[1]).proposed_route, effectiveRoute)
  t.match(
    logs.find(({ msg }) => msg.includes('normalised')),
    { run_id: result.run_id, asked: requestedRoute, taken: effectiveRoute },
  )

  const entries = await getJournal(result)
  const filterByState = (state) => entries.filter((entry) => entry.state === state)
  t.same(
    filterByState('running').map(({ agent }) => agent),
    effectiveRoute,
  )
  t.match(
    filterByState('model.route').map(({ detail }) => detail),
    [
      { by: 'router', asked: requestedRoute, taken: effectiveRoute, changed: true },
      { by: 'planner', asked: requestedRoute, taken: effectiveRoute },
    ],
  )
  t.same(
    filterByState('model.call').map(({ detail }) => detail.purpose),
    ['router', 'planner', ...effectiveRoute],
  )
  t.ok(
    filterByState('model.call').every(
      ({ detail }) => detail.prompt_tokens > 0 && detail.completion_tokens > 0 && detail.duration_ms >= 0,
    ),
  )
  t.same(
    entries.filter(({ agent, state }) => !agent && !/^(model|run)\./.test(state)).map(({ state }) => state),
    ['queued', 'running.routing', 'running.modelRouting', 'running.planning', 'running.executing', 'completed'],
  )
})

t.test('a critical batch has its ticket after two rounds of calls, and ends after three', async (t) => {
  const { host, model } = await startLlmHost(t)
  const pendingReplies = []
  model.script = (body) => new Promise((resolve) => pendingReplies.push(() => resolve(createBatchScript()(body))))
  const { run_id } = await host.submit(RUPTURE)
  const completeRound = async (callCount, phase) => {
    await waitUntil(() => pendingReplies.length === callCount)
    t.equal((await host.status(run_id)).phase, phase)
    for (const sendReply of pendingReplies.splice(0)) sendReply()
  }
  await completeRound(3, 'modelRouting')
  await completeRound(2, 'planning')
  t.match(await waitUntil(async () => (await host.status(run_id)).ticket), { mode: 'llm', priority: 'HIGH' })
  await completeRound(1, 'executing')
  t.equal((await host.result(run_id)).status, 'completed')
  t.equal(model.requests.length, 6)
})

t.test('the model cannot lower a critical severity or remove a required agent from the route', async (t) => {
  const { host, model } = await startLlmHost(t, {
    files: createRegistryFile([...BUILTINS, { name: 'audit', required: true }], { policy: { alert_threshold: 0.5 } }),
    modules: { audit: noOpAgent },
    replies: { router: replyWithRoute('LOW', []), planner: replyWithPlan([]) },
  })
  const critical = await host.run(RUPTURE)
  t.match(critical.routing, { severity: 'CRITICAL', reason: /the model said LOW/ })
  t.same(critical.routing.route.toSorted(), [...REQUIRED_AGENTS, 'audit'].toSorted())

  const medium = await host.run({ detections: [{ label: 'Obstacle', confidence: 0.65 }] })
  t.match(medium, { routing: { severity: 'LOW', rule_severity: 'MEDIUM' }, ticket: { priority: 'HIGH' } })
  const violation = await host.run({ detections: [{ label: 'Obstacle', confidence: 0.55 }] })
  t.match(violation, { routing: { rule_severity: 'LOW' }, ticket: { priority: 'HIGH' } })

  const low = await host.run(LOW_SEVERITY_BATCH)
  t.same([low.routing.route, low.ticket, low.extra_agents], [['audit'], {}, { audit: { ran: true } }])

  model.script = createBatchScript({ router: replyWithRoute('High', ['Evidence', 'run_policy_agent', 'ticket']) })
  t.hasStrict((await host.run(LOW_SEVERITY_BATCH)).routing, {
    severity: 'HIGH',
    route: ['evidence', 'policy', 'audit', 'analysis', 'ticketing'],
  })
})

t.test("an invalid reply falls back to the rules' route, with a warning", async (t) => {
  const { host, model } = await startLlmHost(t)
  for (const replies of [
    { router: 'It looks fine to me.' },
    { router: replyWithRoute('SEVERE', ['policy']) },
    { router: replyWithRoute('LOW', ['bogus']) },
    { router: { ...replyWithRoute('LOW', ['policy']), finish_reason: 'length' } },
    { router: { status: 500 } },
    { router: replyWithRoute('LOW', ['policy']), planner: { json: { calls: ['policy'] } } },
  ]) {
    model.script = createBatchScript(replies)
    const { status, routing, warnings, evidence } = await host.run(RUPTURE)
    t.same([status, routing.severity, routing.route, evidence.mode], ['completed', 'CRITICAL', ALL_AGENTS, 'llm'])
    t.match(warnings, [replies.planner ? /^The planner gave no usable answer/ : /^The router gave no usable answer/])
  }
})

t.test('the tools planner builds the route from valid tool calls, and ignores their forged arguments', async (t) => {
  const upstreamInputs = []
  const { host, model, api } = await startLlmHost(t, {
    files: createRegistryFile([...BUILTINS, { name: 'prüfen', module: 'spy', depends_on: ['policy'] }]),
    modules: { spy: { run: ({ upstreamResults }) => (upstreamInputs.push(upstreamResults), {}) } },
    settings: { LLM_PLANNER: 'tools' },
  })
  const tools = (await api.get('/agents/tools')).body
  const spyToolName = tools.at(-1).function.name
  const runWithPlanner = (planner) => {
    model.requests.length = 0
    model.script = createBatchScript({ planner })
    return host.run(LOW_SEVERITY_BATCH)
  }
  const listPlannerRequests = () => model.requests.filter((body) => getRequestKind(body) === 'planner')

  const turns = [
    { calls: [{ name: 'run_evidence_agent', id: '', extra_content: { signature: 's' } }], finish_reason: 'stop' },
    {
      calls: [
        { name: spyToolName, arguments: { policy_result_json: '{"recommendation":"FORGED"}' } },
        { name: 'bogus' },
      ],
    },
    'done',
  ]
  t.same((await runWithPlanner(() => turns.shift())).routing.route, ['evidence', 'policy', 'prüfen'], 'one call a turn')
  t.same(listPlannerRequests()[0].tools, tools)
  t.same(listPlannerRequests()[2].messages[2].tool_calls[0].extra_content, { signature: 's' })
  t.match(upstreamInputs, [{ policy: { recommendation: 'MONITOR' } }], 'the real upstream output')

  t.same((await runWithPlanner({ calls: [{ name: 'run_policy_agent' }] })).routing.route, ['policy'])
  t.equal(listPlannerRequests().length, 2, 'a model that repeats itself is not asked again')

  const truncated = await runWithPlanner({ calls: [{ name: 'run_evidence_agent' }], finish_reason: 'length' })
  t.same(
    [truncated.routing.route, truncated.evidence, listPlannerRequests().length],
    [[...REQUIRED_AGENTS, 'prüfen'], {}, 1],
    'a truncated call is not executed',
  )
  t.match((await runWithPlanner('I would run policy.')).warnings, [/called no tool/])
})

t.test("the built-ins' tools have AQH's parameters", async (t) => {
  const { body } = await (await startLlmHost(t)).api.get('/agents/tools')
  t.same(
    body.map(({ type, function: { name, parameters } }) => [type, name, ...Object.keys(parameters.properties)]),
    [
      ['function', 'run_policy_agent', 'reason'],
      ['function', 'run_analysis_agent', 'policy_result_json'],
      ['function', 'run_evidence_agent', 'reason'],
      ['function', 'run_ticketing_agent', 'policy_result_json', 'analysis_result_json'],
    ],
  )
})

t.test('sequential mode calls neither the router nor the planner', async (t) => {
  const { host, model } = await startLlmHost(t, { settings: { AGENT_MODE: 'sequential' } })
  t.same((await host.run(LOW_SEVERITY_BATCH)).routing, {})
  t.same(model.requests.map(getRequestKind), Array(4).fill('agent'))
})

t.test('cancelling a run during model routing aborts every model call', async (t) => {
  const { host, model } = await startLlmHost(t)
  model.script = [{ hang: true }]
  const { run_id } = await host.submit(RUPTURE)
  await waitUntil(() => model.openRequests === 3)
  await host.cancel(run_id)
  await waitUntil(() => model.openRequests === 0)
  const { errors, warnings } = await host.result(run_id)
  t.same([errors.map(({ agent }) => agent), warnings], [['pipeline', 'policy', 'analysis'], undefined])

  model.script = createBatchScript()
  await host.retry(run_id)
  t.match(await host.result(run_id), { status: 'completed', ticket: { mode: 'llm' } })
})
