import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { runAndon } from '../../support/cli.ts'
import { openEventStream } from '../../support/event-stream.ts'
import { RUPTURE } from '../../support/host.ts'
import { createPluginPackage } from '../../support/plugins.ts'
import { COVERED_QUESTION, createEchoSpec, startAskHost } from '../../support/questions.ts'
import { createAgentsFile } from '../../support/receiver.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

const SOURCE = 'export const run = ({ query }) => ({ answer: `echo: ${query}` })'
const { name, domain, description, keywords } = createEchoSpec()
const writeDomainConfig = ({ settings }, domain_agents) =>
  writeFileSync(join(settings.USE_CASE_CONFIGS_DIR, 'agents.yaml'), createAgentsFile({ domain_agents })['agents.yaml'])
const installPlugin = ({ admin }, spec, approve = true) => admin.post('/api/plugins', { spec, approve })

const REGISTRATION_METHODS = {
  configuration: {
    add: (running) => writeDomainConfig(running, [createEchoSpec({ module: 'echo.js' })]),
    remove: (running) => writeDomainConfig(running, []),
  },
  'an installed plugin': {
    add: (running) =>
      installPlugin(running, createPluginPackage(name, SOURCE, { andon: { domain, description, keywords } })),
    remove: ({ admin }) => admin.request('DELETE', '/api/plugins/echo'),
  },
  'the library': {
    add: ({ host }) => host.registerAgent(createEchoSpec()),
    remove: ({ host }) => host.unregisterAgent('echo'),
  },
}

for (const [method, { add, remove }] of Object.entries(REGISTRATION_METHODS)) {
  t.test(`a domain can be added by ${method}, and removed`, async (t) => {
    const running = await startAskHost(t, { files: { ...createAgentsFile(), 'echo.js': SOURCE } })
    const { api, ask, route, host } = running
    const listDomains = async () => (await api.get('/agents/domains')).body
    const routeDefaultQueries = () => Promise.all([COVERED_QUESTION, 'Please open a ticket'].map(route))
    const [before, routedBefore] = [await listDomains(), await routeDefaultQueries()]
    t.match(routedBefore, [{ domain: 'kb_answer' }, { domain: 'helpdesk' }])

    await add(running)
    t.strictSame(await listDomains(), [...before, { domain, name, description, enabled: true }])
    t.strictSame(await route('Echo this'), { domain, confidence: 0.7, reason: 'keyword "echo"' })
    const expected = { answer: 'echo: Say it back!', kb_resolved: null, escalate: false }
    const result = await ask('Say it back!')
    t.hasStrict(result, { ...expected, status: 'completed', router_decision: { confidence: 0.9 } })
    t.strictSame(result.sources, [])
    t.strictSame(await routeDefaultQueries(), routedBefore)
    t.notOk((await host.run(RUPTURE)).extra_agents, 'a domain agent does not run in batches')

    await remove(running)
    t.strictSame(await listDomains(), before)
    t.has(await ask('Say it back!'), { answered_by: 'kb_answer' })
  })
}

t.test("andon plugin test asks a domain's plugin a question", async (t) => {
  const directory = createPluginPackage(name, SOURCE, { andon: { domain } })
  const testPlugin = (...args) =>
    runAndon(['plugin', 'test', directory, ...args], { env: { DATA_DIR: createTempDirectory() } })
  t.match(await testPlugin(), { code: 1, stderr: /needs --query/ })
  t.equal(JSON.parse((await testPlugin('--query', 'Hello')).stdout).answer, 'echo: Hello')
})

t.test('only domains.ts contains the names of the default domains', async (t) => {
  const matchingPaths = ['core', 'host', 'machines', 'plugins']
    .flatMap((layer) => readdirSync(layer, { recursive: true }).map((file) => join(layer, String(file))))
    .filter((path) => /\.tsx?$/.test(path) && /(['"`])(?:kb_answer|helpdesk)\1/.test(readFileSync(path, 'utf8')))
  t.strictSame(matchingPaths, ['core/questions/domains.ts'])
})

t.test("a domain's module is loaded on first use, and never while its enabled_flag is false", async (t) => {
  const loads = []
  const modules = {
    get lazy() {
      loads.push('lazy')
      return createEchoSpec().module()
    },
  }
  const files = createAgentsFile({ domain_agents: [createEchoSpec({ module: 'lazy', enabled_flag: 'ECHO_ENABLED' })] })
  const { host, settings } = await startAskHost(t, { files, modules })
  t.has((await host.domains()).at(-1), { domain, enabled: false })
  t.has(await host.ask('echo'), { answered_by: 'kb_answer' })
  settings.ECHO_ENABLED = 'yes'
  t.has(await host.route('echo'), { domain })
  t.strictSame(loads, [])
  for (const query of ['echo 1', 'echo 2']) t.has(await host.ask(query), { answer: `echo: ${query}` })
  t.strictSame(loads, ['lazy'])
  settings.ECHO_ENABLED = 'off'
  t.has(await host.ask('echo'), { answered_by: 'kb_answer' })
})

t.test('registerAgent replaces a domain, unregisterAgent restores it, and domains() returns a snapshot', async (t) => {
  const { host } = await startAskHost(t)
  const listing = await host.domains()
  for (const answer of ['first', 'second']) {
    host.registerAgent({ name: answer, domain: 'kb_answer', module: () => ({ run: () => ({ answer }) }) })
  }
  t.equal(listing[0].name, 'kb_answer')
  for (const answer of ['second', 'first']) {
    t.equal((await host.ask(COVERED_QUESTION)).answer, answer)
    host.unregisterAgent('kb_answer')
  }
  t.strictSame(await host.domains(), listing)
  t.throws(() => host.unregisterAgent('kb_answer'), /replaced, but not removed/)
  t.throws(() => host.registerAgent(createEchoSpec({ domain: 'Not snake' })), /domain must match/)
  t.throws(() => host.registerAgent(createEchoSpec({ module: 'echo.js' })), /module must be a function/)
})

t.test('an agent from a factory is closed once, whether its question succeeds, fails or times out', async (t) => {
  const { host } = await startAskHost(t)
  const cases = {
    'echo well': [() => ({ answer: 'Fine', extra: 1, escalate: true }), undefined],
    'echo throw': [() => Promise.reject(new RangeError('No')), 'RangeError'],
    'echo hang': [() => new Promise(() => {}), 'AgentTimeout'],
    'echo nothing': [() => ({}), 'AgentOutputError'],
  }
  let openCount = 0
  const module = () => {
    openCount += 1
    return { run: ({ query }) => cases[query][0](), close: () => (openCount -= 1) }
  }
  for (const [query, [, type]] of Object.entries(cases)) {
    host.registerAgent(createEchoSpec({ module, timeout_seconds: type === 'AgentTimeout' ? 1 : 120 }))
    const result = await host.ask(query)
    t.strictSame([result.errors[0]?.type, openCount], [type, 0], query)
    t.has(result, type ? { status: 'error', answer: null, escalate: true } : { extra: 1, escalate: false })
  }
})

t.test('a plugin calls only the tools that were granted to it', async (t) => {
  const running = await startAskHost(t)
  const source = `export const run = async ({ query, tools }) =>
    ({ answer: (await tools.call(query.split(' ')[1], { query: 'gearbox oil' })).text })`
  const directory = createPluginPackage(name, source, {
    andon: { domain, keywords: ['echo file'].concat(keywords), tools: ['search_manuals', 'file_ticket'] },
  })
  const { grants } = (await installPlugin(running, directory, false)).body
  t.match(grants.join(), /questions that are routed to the domain echo,call the tool "search_manuals"/)
  await installPlugin(running, directory)
  t.match((await running.ask('echo search_manuals')).answer, '"heading":"Lubrication"')
  t.has((await running.ask('echo list_incidents')).errors, [{ type: 'PermissionDenied' }])
  t.match((await running.ask('echo file_ticket')).answer, 'There is no tool named "file_ticket"')
  t.has((await running.api.get('/api/plugins')).body[0].agents, [{ name, calls: 3 }])
})

t.test("large arguments of a plugin's tool calls are truncated in the journal", async (t) => {
  const running = await startAskHost(t)
  const source = `export const run = async ({ tools }) => {
    await tools.call('search_manuals', { query: 'oil' })
    await tools.call('search_manuals', { query: 'oil', padding: 'x'.repeat(2 ** 20) })
    return { answer: 'Done' }
  }`
  await installPlugin(
    running,
    createPluginPackage(name, source, { andon: { domain, keywords, tools: ['search_manuals'] } }),
  )
  const { run_id } = await running.ask('echo')
  const { body, text } = await running.api.get(`/api/console/run?run_id=${run_id}`)
  const storedArguments = body.journal.flatMap(({ state, detail }) => (state === 'tool.call' ? [detail.arguments] : []))
  t.match(storedArguments, [{ query: 'oil' }, /\[cut; \d+ characters in all]$/])
  t.ok(text.length < 10_000)
})

t.test(
  'a question does not repeat a writing tool call after a restart, and has no such tool under REQUIRE_CONFIRMATION=always',
  async (t) => {
    let writes = 0
    const files = createAgentsFile({
      agent_registry: [{ name: 'write', module: 'write' }],
      domain_agents: [createEchoSpec({ module: 'asker', tools: ['run_write_agent'] })],
    })
    const callTools = async ({ tools }) => {
      const { isError, text } = await tools.call('run_write_agent', { detections: [] })
      return isError ? { answer: text } : new Promise(() => {})
    }
    const modules = {
      write: { permissions: { state: true }, run: () => ({ writes: ++writes }) },
      asker: { run: callTools },
    }
    const first = await startAskHost(t, { files, modules, settings: { AUTONOMOUS_TOOLS: 'run_write_agent' } })
    const pendingAnswer = first.ask('echo', first.admin)
    await waitUntil(() => writes)
    const [{ run_id }] = (await first.admin.get('/agents/runs?kind=question')).body
    await first.host.close()
    t.match(await pendingAnswer, { detail: /shutting down/ })
    const second = await startAskHost(t, { modules, settings: first.settings })
    t.has((await second.admin.waitForResult(run_id)).errors, [{ type: 'RunCancelled' }])
    await second.host.close()
    const strict = await startAskHost(t, { modules, settings: { ...first.settings, REQUIRE_CONFIRMATION: 'always' } })
    t.match((await strict.ask('echo', strict.admin)).answer, 'There is no tool named')
    t.equal(writes, 1)
  },
)

t.test('a question has only the tools that require no approval, and no writing tool without a token', async (t) => {
  const tools = ['search_manuals', 'list_incidents', 'run_write_agent']
  const args = [{ query: 'oil' }, {}, { detections: [] }]
  const files = createAgentsFile({
    agent_registry: [{ name: 'write', module: 'write' }],
    domain_agents: [createEchoSpec({ module: 'asker', tools })],
  })
  const callTools = async (context) => {
    const results = await Promise.all(tools.map((tool, index) => context.tools.call(tool, args[index])))
    return { answer: String(results.filter(({ isError }) => !isError).length) }
  }
  const modules = { write: { permissions: { state: true }, run: () => ({}) }, asker: { run: callTools } }
  const cases = [
    [{}, ['2', '2']],
    [{ AUTONOMOUS_TOOLS: 'run_write_agent' }, ['2', '3']],
    [{ REQUIRE_CONFIRMATION: 'never' }, ['2', '3']],
    [{ REQUIRE_CONFIRMATION: 'always', AUTONOMOUS_TOOLS: 'run_write_agent' }, ['1', '1']],
  ]
  for (const [settings, expectedCallCounts] of cases) {
    const { ask, api, admin } = await startAskHost(t, { files, modules, settings })
    t.strictSame(
      [(await ask('echo', api)).answer, (await ask('echo', admin)).answer],
      expectedCallCounts,
      JSON.stringify(settings),
    )
  }
})

t.test('a domain configuration error names the key or variable', async (t) => {
  const startWithDomain = (item, settings?) =>
    startAskHost(t, {
      settings,
      files: createAgentsFile({ domain_agents: [createEchoSpec({ module: 'echo.js', ...item })] }),
    })
  await t.rejects(startWithDomain({ name: 'policy' }), /domain_agents.*name "policy" is taken/)
  await t.rejects(startWithDomain({ domain: 'kb_answer', enabled_flag: 'X' }), /enabled_flag cannot be set/)
  await t.rejects(startWithDomain({}, { ROUTER_ECHO_FLOOR: '60' }), /ROUTER_ECHO_FLOOR must be a number from 0 to 1/)
  await t.rejects(
    startWithDomain({}, { HELPDESK_AGENT_ENABLED: 'maybe' }),
    /HELPDESK_AGENT_ENABLED must be true or false/,
  )
  t.match((await (await startWithDomain({})).ask('echo')).error, /"echo.js" of "echo" does not load: there is no/)
})

t.test('a question and its escalation are visible only to their owner and to admins', async (t) => {
  const running = await startAskHost(t)
  const { url, api, admin, ask, escalate, host } = running
  const [owner, other] = [await running.createOperator('owner'), await running.createOperator('other')]
  const streams = await Promise.all(
    [owner, other, {}].map((user) => openEventStream(t, `${url}/api/events`, user.headers)),
  )
  const question = await ask('Why is my payslip wrong?', owner)
  const goal = (await escalate(question, undefined, owner)).body
  await owner.waitForApprovals()
  const batch = await host.run(RUPTURE)
  const listRunIds = (stream) => [...new Set(stream.events.map(({ data }) => data.run_id))]
  await waitUntil(() => streams.every((stream) => listRunIds(stream).includes(batch.run_id)))
  t.strictSame(streams.map(listRunIds), [[question.run_id, goal.run_id, batch.run_id], [batch.run_id], [batch.run_id]])

  for (const { run_id: id } of [question, goal]) {
    for (const path of [
      `/agents/status/${id}`,
      `/api/console/run?run_id=${id}`,
      `/api/console/output?run_id=${id}&agent=kb_answer`,
    ]) {
      const responses = await Promise.all([owner, admin, other, api].map((user) => user.get(path)))
      t.strictSame(
        responses.map(({ status }) => status),
        [200, 200, 404, 404],
        path,
      )
    }
  }
  t.equal((await escalate(question, undefined, other)).status, 404)
  t.strictSame((await other.get('/agents/runs?kind=question')).body, [])
  t.has((await owner.get('/agents/runs?kind=question')).body, [{ run_id: question.run_id }])
  t.strictSame(
    (await other.get('/api/console/runs')).body.runs.map(({ run_id }) => run_id),
    [batch.run_id],
  )
})

t.test('questions are pruned after GOAL_RETENTION_SECONDS', async (t) => {
  const first = await startAskHost(t)
  const { run_id } = await first.ask(COVERED_QUESTION)
  await first.host.close()
  const { api } = await startAskHost(t, { settings: { ...first.settings, GOAL_RETENTION_SECONDS: 0 } })
  await t.resolves(waitUntil(async () => (await api.get(`/agents/results/${run_id}`)).status === 404))
})
