import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio'
import t from 'tap'
import { parseJson } from '../../core/util/json.ts'
import { CLI_PATH, runAndon, startNode } from '../support/cli.ts'
import { createRegistryFile, RUPTURE, startHost } from '../support/host.ts'
import { BUILTINS, startLlmHost } from '../support/llm-host.ts'
import { getRequestKind } from '../support/model-server.ts'
import { reservePort } from '../support/ports.ts'
import { waitUntil } from '../support/wait-until.ts'

const BIG_ID = 1790000000123456789n
const rows = [
  { id: 1, label: 'Obstacle', confidence: 0.55 },
  { id: 2, label: 'Rupture', confidence: 0.93 },
  { id: BIG_ID, label: 'Disconnect', confidence: 0.9 },
]

const getCliEnv = ({ url, settings }) => ({ PORT: new URL(url).port, DATA_DIR: settings.DATA_DIR })
const TRANSPORTS = {
  HTTP: ({ url }) => new StreamableHTTPClientTransport(new URL('/mcp', url)),
  stdio: (running) =>
    new StdioClientTransport({ command: process.execPath, args: [CLI_PATH, 'mcp'], env: getCliEnv(running) }),
}

async function connectClient(t, clientTransport, mode = 'legacy') {
  const client = new Client({ name: 'test', version: '1' }, { versionNegotiation: { mode } })
  await client.connect(clientTransport)
  t.teardown(() => client.close())
  async function callTool(name, args, options) {
    const { content, isError } = await client.callTool({ name, arguments: args }, options)
    return isError ? { failed: content[0].text } : parseJson(content[0].text)
  }
  return { client, callTool }
}

for (const [name, createTransport] of Object.entries(TRANSPORTS)) {
  for (const mode of ['legacy', { pin: '2026-07-28' }]) {
    t.test(`a client lists and calls the agents over ${name}, on the ${mode.pin ?? 2025} protocol`, async (t) => {
      const running = await startHost(t, {
        rows,
        files: createRegistryFile([
          ...BUILTINS,
          { name: 'notify' },
          { name: 'after', module: 'builtin:generic', depends_on: ['notify'] },
        ]),
        modules: { notify: { permissions: { state: true }, run: () => Promise.reject(new Error('No line')) } },
      })
      const { client, callTool } = await connectClient(t, createTransport(running), mode)
      const { tools } = await client.listTools()
      t.same(Object.fromEntries(tools.map((tool) => [tool.name, tool.annotations.readOnlyHint])), {
        run_policy_agent: true,
        run_analysis_agent: true,
        run_evidence_agent: true,
        run_ticketing_agent: true,
        run_notify_agent: false,
        run_after_agent: false,
        start_run: false,
        get_run: true,
        list_runs: true,
      })

      t.match(await callTool('run_evidence_agent', { min_id: 0, max_id: 1 }), { unique_labels: ['Obstacle'] })
      const forged = { min_id: 0, max_id: 2, policy_result_json: '{"violations":[]}' }
      t.match(await callTool('run_ticketing_agent', forged), {
        priority: 'HIGH',
        summary: '2 detections found; 1 policy violations.',
      })
      t.match(await callTool('run_analysis_agent', { min_id: `${BIG_ID - 1n}`, max_id: `${BIG_ID}` }), {
        high_confidence: [{ id: BIG_ID }],
      })

      const { run_id, ticket } = await callTool('start_run', { ...RUPTURE, wait: true })
      t.same((await callTool('get_run', { run_id })).ticket, ticket)
      t.match(await callTool('list_runs', { limit: 1 }), [{ run_id }])

      t.match(await callTool('run_after_agent', {}), { failed: /No line/ })
      t.match(await callTool('run_policy_agent', { min_id: 2, max_id: 1 }), { failed: /min_id must be less/ })
      t.match(await callTool('run_policy_agent', { start_id: 1 }), { failed: /start_id is not a known key/ })
      t.match(await callTool('get_run', { run_id: 'none' }), { failed: 'Run not found' })
      t.match(await callTool('bogus', {}), { failed: /no tool named/ })
    })
  }
}

t.test(
  'in LLM mode a tool asks the model for its own agent only, and a client that cancels ends the run',
  async (t) => {
    const running = await startLlmHost(t)
    const { callTool } = await connectClient(t, TRANSPORTS.stdio(running))
    t.match(await callTool('run_policy_agent', RUPTURE), { mode: 'llm', policy: 'Some prose.' })
    t.same(running.model.requests.map(getRequestKind), ['agent'])

    running.model.script = [{ hang: true }]
    const controller = new AbortController()
    const cancelled = t.rejects(callTool('run_policy_agent', RUPTURE, { signal: controller.signal }))
    await waitUntil(() => running.model.openRequests === 1)
    controller.abort()
    await cancelled
    await waitUntil(async () => (await callTool('list_runs', { status: 'error' })).length === 1, 20_000)
  },
)

t.test('/mcp has the access rules of the REST API, and `andon mcp` finds the token', async (t) => {
  const authenticatedHost = await startHost(t, { settings: { API_AUTH: 'on' } })
  t.equal((await authenticatedHost.api.post('/mcp', {})).status, 401)
  t.equal((await authenticatedHost.api.get('/agents/tools')).status, 401)
  t.same(await (await connectClient(t, TRANSPORTS.stdio(authenticatedHost))).callTool('list_runs', {}), [])
  t.match(await runAndon(['mcp'], { env: { ...getCliEnv(authenticatedHost), API_TOKEN: 'wrong' } }), {
    code: 1,
    stderr: /API_TOKEN/,
  })

  const { api } = await startHost(t)
  t.equal((await api.post('/mcp', {}, { origin: 'https://example.com' })).status, 403)
  t.equal(
    (
      await api.post('/mcp', undefined, {
        'content-type': 'application/json',
        accept: 'application/json, text/event-stream',
      })
    ).status,
    400,
  )
})

t.test('`andon mcp` exits when stdin closes, and reports that no host is running', async (t) => {
  const running = await startHost(t, { settings: { PORT: await reservePort() } })
  const bridge = startNode([CLI_PATH, 'mcp'], { env: getCliEnv(running) })
  bridge.child.stdin.end()
  t.same(await bridge.exited, { code: 0, stdout: '', stderr: '' })
  await running.host.close()
  t.match(await runAndon(['mcp'], { env: getCliEnv(running) }), { code: 1, stderr: /start `andon serve`/ })
})
