import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { runAndon, spawnHost } from '../../../support/cli.ts'
import { RUPTURE, startHost } from '../../../support/host.ts'
import {
  createFaultyServerConfig,
  createMcpConfigFile,
  createReferenceServerConfig,
  isAlive,
  recordPids,
  startHttpMcpServer,
} from '../../../support/mcp-servers.ts'
import { createTempDirectory } from '../../../support/temp-directory.ts'
import { AGENTS, createAdminClient, createGoalClient, startToolHost, TOKEN } from '../../../support/tool-host.ts'
import { waitUntil } from '../../../support/wait-until.ts'

t.test('the reference servers work over both transports, and only their writing tools wait for approval', async (t) => {
  const REPORTS = createTempDirectory({ 'note.txt': 'Belt 2 squeaks' })
  process.env.LLM_API_KEY = 'not for servers'
  const web = await startHttpMcpServer(t)
  const files = createMcpConfigFile({
    files: createReferenceServerConfig('filesystem', ['${REPORTS}']),
    memory: createReferenceServerConfig('memory', [], { MEMORY_FILE_PATH: '${DATA_DIR}/memory.jsonl' }),
    local: {
      transport: 'stdio',
      command: process.execPath,
      args: ['dist/index.js'],
      cwd: '${APP_ROOT}/node_modules/@modelcontextprotocol/server-everything',
      env: { LINE: '${NOT_SET:-seven}' },
    },
    web: { url: web.url },
  })
  const { api, goals, settings, waitForServerStatus } = await startToolHost(t, {
    files,
    settings: { REPORTS, LLM_CONTEXT_TOKENS: 64_000 },
  })
  for (const name of ['files', 'memory', 'local', 'web']) await waitForServerStatus(name, 'connected')

  const read = await goals.run(
    ['files__read_text_file', { path: join(REPORTS, 'note.txt') }],
    ['web__get-sum', { a: 2, b: 3 }],
    ['local__get-sum', { a: 'two' }],
    ['files__read_text_file', { path: join(REPORTS, 'absent.txt') }],
    ['local__get-tiny-image', {}],
    ['local__get-env', {}],
  )
  t.match(read, [
    { status: 'ok', result: 'Belt 2 squeaks' },
    { status: 'ok', result: /is 5/ },
    { status: 'refused', result: /a must be a number/ },
    { status: 'error', result: /ENOENT/ },
    { status: 'ok', result: /\[image of type image\/png, not shown]/ },
    { status: 'ok', result: /"LINE": "seven"/ },
  ])
  t.notMatch(read[5].result, 'LLM_API_KEY', "a server does not get the host's environment")

  const entities = [{ name: 'belt', entityType: 'asset', observations: [] }]
  const runId = await goals.start(['memory__create_entities', { entities }])
  const approval = await goals.waitForApproval()
  t.notOk(existsSync(join(settings.DATA_DIR, 'memory.jsonl')))
  await goals.approve(approval)
  t.match(await goals.getHistory(runId), [{ status: 'ok' }])
  t.match(readFileSync(join(settings.DATA_DIR, 'memory.jsonl'), 'utf8'), '"belt"')

  const createLongCall = (duration, steps) => ['web__trigger-long-running-operation', { duration, steps }]
  t.match(await goals.run(createLongCall(0.4, 2)), [{ status: 'ok' }])
  // This call runs longer than the test, because progress that arrives together with the result is dropped.
  const longRunId = await goals.start(createLongCall(300, 1500))
  const listEntries = async () => (await api.get(`/api/logs?run_id=${longRunId}`)).body.entries
  const { detail } = await waitUntil(async () => (await listEntries()).find(({ state }) => state === 'tool.progress'))
  t.match(detail, { progress: 1, total: 1500 })
  await api.post(`/agents/runs/${longRunId}/cancel`)
})

t.test('the MCP server of another Andon host works with a bearer token and the newest protocol', async (t) => {
  const other = await startHost(t, { settings: { API_TOKEN: 'the-other-token', API_AUTH: 'on' } })
  const createEntry = (token) => ({ url: `${other.url}/mcp`, headers: { Authorization: `Bearer ${token}` } })
  const files = createMcpConfigFile({ line2: createEntry('${LINE2_TOKEN}'), wrong: createEntry('not-the-token') })
  const { goals, waitForServerStatus } = await startToolHost(t, { files, settings: { LINE2_TOKEN: 'the-other-token' } })
  t.match((await waitForServerStatus('wrong', 'failed')).error, /401/)
  t.match(await goals.run(['line2__run_policy_agent', RUPTURE]), [{ status: 'ok', result: /Rupture/ }])
})

t.test('server processes exit when the host is killed', async (t) => {
  const { entry, listPids } = recordPids(createReferenceServerConfig('memory'))
  const first = await startToolHost(t, { files: createMcpConfigFile({ memory: entry }) })
  await first.host.close()
  const running = await spawnHost(t, { settings: first.settings })
  const api = createAdminClient(running.url)
  await waitUntil(async () => (await api.get('/api/mcp-servers')).body.servers[0].status === 'connected')
  t.match(await createGoalClient(api).run(['memory__read_graph', {}]), [{ status: 'ok' }])
  await running.stop('SIGKILL')
  await waitUntil(() => !listPids().some(isAlive))
})

t.test(
  'concurrent refreshes keep one server process, a changed entry restarts it, and shutdown stops it',
  async (t) => {
    const { entry, listPids } = recordPids(createReferenceServerConfig('memory'))
    const { api, host, settings, waitForServerStatus } = await startToolHost(t, {
      files: createMcpConfigFile({ memory: entry }),
    })
    const writeConfig = (text) => writeFileSync(join(settings.USE_CASE_CONFIGS_DIR, 'mcp-config.json'), text)
    const refreshConcurrently = () => Promise.all(Array.from({ length: 5 }, () => api.post('/api/refresh-config')))
    await refreshConcurrently()
    await waitForServerStatus('memory', 'connected')
    t.same(listPids().map(isAlive), [true])

    const edited = JSON.stringify({ ...entry, env: { ...entry.env, EDITED: 1 } })
    writeConfig(`\uFEFF{\r\n  // As an editor on Windows saves it\r\n  "mcpServers": {"memory": ${edited},},\r\n}\r\n`)
    await refreshConcurrently()
    await waitForServerStatus('memory', 'connected')
    t.same(listPids().map(isAlive), [false, true])

    writeConfig('{\n  "mcpServers": {"memory": {"command" "node"}}}')
    t.match(await api.post('/api/refresh-config'), { status: 422, text: /mcp-config.json:2:39: it is not JSON/ })
    t.match((await api.get('/api/mcp-servers')).body, { error: /not JSON/, servers: [{ status: 'connected' }] })

    await host.close()
    t.same(listPids().map(isAlive), [false, false])
  },
)

t.test('servers that an admin adds persist across a restart, expose no secret and can be removed', async (t) => {
  const first = await startToolHost(t, { files: createMcpConfigFile({ fixed: { command: 'unused', disabled: true } }) })
  const { entry, listPids } = recordPids(createFaultyServerConfig({ SERVICE_TOKEN: 'hunter2-hunter2' }))
  const addServer = (body, api = first.api) => api.post('/api/mcp-servers', body)
  const added = await addServer({ name: 'plant', ...entry })
  t.match(added, { status: 201, body: { source: 'api', status: 'connected', env_names: ['SERVICE_TOKEN'] } })
  t.notMatch(added.text, 'hunter2')
  t.match(await first.goals.run(['plant__leak', {}]), [{ result: 'The token is [secret]' }])

  for (const [body, status, text] of [
    [{ name: 'plant', ...entry }, 409, /remove it first/],
    [{ name: 'fixed', ...entry }, 409, /remove it first/],
    [{ name: 'a__b', ...entry }, 422, /must have 1 to 64 characters/],
    [{ name: 'x' }, 422, /either a command or a url/],
    [{ name: 'x', command: '${NOT_SET}' }, 422, /needs the variable NOT_SET/],
    [{ name: 'x', url: 'not a url' }, 422, /must start with http/],
    [{ name: 'x', command: 'node', transport: 'sse' }, 422, /must be stdio or http/],
  ]) {
    t.match(await addServer(body), { status, text })
  }
  t.equal((await addServer({ name: 'x', ...entry }, await first.createOperator('olga'))).status, 403)
  t.match(await first.api.request('DELETE', '/api/mcp-servers/fixed'), { status: 409, text: /remove it there/ })

  await first.host.close()
  const api = createAdminClient((await startHost(t, { settings: first.settings })).url)
  t.match(await createGoalClient(api).run(['plant__calm', {}]), [{ status: 'ok' }])
  t.equal((await api.request('DELETE', '/api/mcp-servers/plant')).status, 204)
  t.same(listPids().map(isAlive), [false, false])
  t.match(await createGoalClient(api).run(['plant__calm', {}]), [{ status: 'refused' }])
  t.equal((await api.request('DELETE', '/api/mcp-servers/plant')).status, 404)
})

t.test('a disabled MCP tool is hidden and refused for that user only, also after a restart', async (t) => {
  const first = await startToolHost(t, { files: createMcpConfigFile({ plant: createFaultyServerConfig() }) })
  await first.waitForServerStatus('plant', 'connected')
  const olga = await first.createOperator('olga')
  const isOffered = () => first.model.requests.at(-1).tools.some((tool) => tool.function.name === 'plant__calm')
  t.equal((await first.api.post('/api/disable-tool', { tool_name: 'plant__calm' })).status, 200)
  t.equal((await first.api.post('/api/disable-tool', { tool_name: 'plant__clam' })).status, 404)
  t.match(await createGoalClient(olga).run(['plant__calm', {}]), [{ status: 'ok' }])
  t.ok(isOffered())

  await first.host.close()
  const api = createAdminClient((await startHost(t, { settings: first.settings })).url)
  const history = await createGoalClient(api).run(['plant__calm', {}], ['queue_task', { tool: 'plant__calm' }])
  t.match(history, [{ status: 'refused' }, { status: 'refused' }])
  t.notOk(isOffered())
  const { tools } = (await api.get('/api/available-tools')).body
  t.match(
    tools.filter(({ enabled }) => !enabled),
    [{ name: 'plant__calm', read_only: true }],
  )
  await api.post('/api/enable-tool', { tool_name: 'plant__calm' })
  t.match(await createGoalClient(api).run(['plant__calm', {}]), [{ status: 'ok' }])
})

t.test('without a model no server starts, and the routes return 503 with the required setting', async (t) => {
  const { entry, listPids } = recordPids(createFaultyServerConfig())
  const files = { 'agents.yaml': 'use_case_id: test', ...createMcpConfigFile({ plant: entry }) }
  const api = createAdminClient((await startHost(t, { files, settings: { API_TOKEN: TOKEN } })).url)
  for (const path of ['mcp-servers', 'skills', 'watched-directories']) {
    t.match(await api.get(`/api/${path}`), { status: 503, text: /set LLM_MODE=llm/ })
  }
  t.same(listPids(), [])
})

t.test('andon check names each entry that is not valid', async (t) => {
  const runCheck = (servers) => {
    const USE_CASE_CONFIGS_DIR = createTempDirectory({ ...AGENTS, ...createMcpConfigFile(servers) })
    return runAndon(['check'], {
      env: {
        DATA_DIR: createTempDirectory(),
        USE_CASE_CONFIGS_DIR,
        LLM_MODE: 'llm',
        LLM_BASE_URL: 'http://127.0.0.1:9/v1',
        LLM_MODEL_NAME: 'unused',
      },
    })
  }
  t.equal((await runCheck({ good: createFaultyServerConfig(), off: { disabled: true } })).code, 0)
  const { code, stderr } = await runCheck({ one: { command: '${NOT_SET}' }, two: {} })
  t.not(code, 0)
  t.match(stderr, /server one: needs the variable NOT_SET.*\n.*server two: needs either a command or a url/)
})
