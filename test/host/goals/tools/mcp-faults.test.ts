import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { startHost } from '../../../support/host.ts'
import {
  createFaultyServerConfig,
  createMcpConfigFile,
  createReferenceServerConfig,
  isAlive,
  recordPids,
  startHttpMcpServer,
} from '../../../support/mcp-servers.ts'
import { createTempDirectory } from '../../../support/temp-directory.ts'
import { interceptTimeouts } from '../../../support/timeouts.ts'
import { createAdminClient, createGoalClient, startToolHost } from '../../../support/tool-host.ts'
import { waitUntil } from '../../../support/wait-until.ts'

const getStatuses = (history) => history.map(({ status }) => status)
const LONG_CALL = { duration: 120, steps: 1200 }
/** Healthy servers must also respond within this timeout. */
const MCP_ANSWER_SECONDS = 8

async function waitForProgress(api, runId) {
  await waitUntil(async () => (await api.get(`/api/logs?run_id=${runId}`)).text.includes('tool.progress'))
}

t.test('an invalid tool is skipped, and a failed server does not affect other servers', async (t) => {
  const BROKEN_WHILE = join(createTempDirectory({ broken: '' }), 'broken')
  const files = createMcpConfigFile({
    plant: createFaultyServerConfig(),
    absent: { command: join(createTempDirectory(), 'no-such-program') },
    crashing: createFaultyServerConfig({ BROKEN_WHILE, SERVICE_TOKEN: 'hunter2-hunter2' }),
    invalid: { args: 'not a list' },
  })
  const { goals, model, waitForServerStatus, logs } = await startToolHost(t, { files })
  const { tools, skipped_tools } = await waitForServerStatus('plant', 'connected')
  t.equal(tools.length, 9)
  t.match(skipped_tools, [/^bad_schema: /, /^not_an_object: /, /^Tool 12: /])
  t.match((await waitForServerStatus('absent', 'failed')).error, /could not be started .*ENOENT/)
  t.match((await waitForServerStatus('crashing', 'failed')).error, /exited with code 3.*refused the token \[secret]/)
  t.match((await waitForServerStatus('invalid', 'invalid')).error, /args must be a list/)
  t.notMatch(JSON.stringify(logs), 'hunter2')

  t.same(
    getStatuses(await goals.run(['plant__calm', {}], ['plant__fail', {}])),
    ['ok', 'error'],
    'only isError is failure',
  )
  const sanitizedName = model.requests[0].tools.find((tool) => tool.function.name.includes('long')).function.name
  t.match(await goals.run([sanitizedName, {}]), [{ status: 'ok', result: /^a\.long\/name / }])
})

t.test('a writing tool that a server adds is offered and requires approval', async (t) => {
  const { goals, api } = await startToolHost(t, { files: createMcpConfigFile({ plant: createFaultyServerConfig() }) })
  await goals.run(['plant__grow', {}])
  await waitUntil(async () => (await api.get('/api/available-tools')).text.includes('plant__grown'))
  const runId = await goals.start(['plant__grown', {}])
  await goals.approve(await goals.waitForApproval())
  t.match(await goals.getHistory(runId), [{ status: 'ok', result: 'grown is done' }])
})

t.test('a server that exits or sends an oversized message fails only the call in flight', async (t) => {
  const CALL_LOG = join(createTempDirectory(), 'calls')
  const { entry, listPids } = recordPids(createFaultyServerConfig({ CALL_LOG }))
  const { goals } = await startToolHost(t, { files: createMcpConfigFile({ plant: entry }) })
  t.match(await goals.run(['plant__die', {}], ['plant__calm', {}], ['plant__flood', {}], ['plant__calm', {}]), [
    { status: 'error', result: /may or may not have acted: The server exited with code 1/ },
    { status: 'ok' },
    { status: 'error', result: /over 32 MiB/ },
    { status: 'ok' },
  ])
  t.equal(readFileSync(CALL_LOG, 'utf8'), 'die {}\ncalm {}\nflood {}\ncalm {}\n', 'no call is repeated')
  t.same(listPids().map(isAlive), [false, false, true])
})

t.test('a server that hangs fails only the call in flight, and is restarted', async (t) => {
  const CALL_LOG = join(createTempDirectory({ calls: '' }), 'calls')
  const { entry, listPids } = recordPids(createFaultyServerConfig({ CALL_LOG }))
  const settings = { TOOL_TIMEOUT_SECONDS: 77, MCP_ANSWER_SECONDS }
  const deadlines = interceptTimeouts(t, settings.TOOL_TIMEOUT_SECONDS)
  const { goals, waitForServerStatus } = await startToolHost(t, {
    files: createMcpConfigFile({ plant: entry }),
    settings,
  })
  await waitForServerStatus('plant', 'connected')
  const runId = await goals.start(['plant__freeze', {}], ['plant__calm', {}])
  await waitUntil(() => readFileSync(CALL_LOG, 'utf8').includes('freeze'))
  deadlines.expire()
  t.match(await goals.getHistory(runId), [{ status: 'error', result: /TOOL_TIMEOUT_SECONDS/ }, { status: 'ok' }])
  t.notOk(isAlive(listPids()[0]))
})

t.test('a reference server that is killed or stopped between calls fails no call', async (t) => {
  const { entry, listPids } = recordPids(createReferenceServerConfig('everything'))
  const { api, goals, waitForServerStatus } = await startToolHost(t, {
    files: createMcpConfigFile({ all: entry }),
    settings: { MCP_ANSWER_SECONDS },
  })
  const sum = ['all__get-sum', { a: 1, b: 2 }]
  for (const signal of ['SIGKILL', 'SIGSTOP']) {
    await waitForServerStatus('all', 'connected')
    process.kill(listPids().at(-1), signal)
    t.same(getStatuses(await goals.run(sum)), ['ok'], signal)
  }
  const runId = await goals.start(['all__trigger-long-running-operation', LONG_CALL], sum)
  await waitForProgress(api, runId)
  process.kill(listPids().at(-1), 'SIGKILL')
  t.same(getStatuses(await goals.getHistory(runId)), ['error', 'ok'])
  t.equal(listPids().filter(isAlive).length, 1)
})

t.test('an HTTP server that restarts fails only the call in flight', async (t) => {
  let web = await startHttpMcpServer(t)
  const { api, goals } = await startToolHost(t, { files: createMcpConfigFile({ web: { url: web.url } }) })
  const restart = async () => {
    await web.stop('SIGKILL')
    web = await startHttpMcpServer(t, web.port)
  }
  const sum = ['web__get-sum', { a: 1, b: 2 }]
  const runId = await goals.start(['web__trigger-long-running-operation', LONG_CALL])
  await waitForProgress(api, runId)
  await restart()
  t.match(await goals.getHistory(runId), [{ status: 'error', result: /may or may not have acted/ }])
  t.same(getStatuses(await goals.run(sum)), ['ok'])
  await restart()
  t.same(getStatuses(await goals.run(sum)), ['ok'])
})

t.test('an approval keeps its schema, and the approved call waits for its server', async (t) => {
  const directory = createTempDirectory()
  const [BROKEN_WHILE, CALL_LOG] = [join(directory, 'broken'), join(directory, 'calls')]
  const first = await startToolHost(t, {
    files: createMcpConfigFile({ plant: createFaultyServerConfig({ BROKEN_WHILE, CALL_LOG }) }),
  })
  const runId = await first.goals.start(['plant__write', { line: 'one' }])
  const { approval_id } = await first.goals.waitForApproval()
  await first.host.close()

  writeFileSync(BROKEN_WHILE, '')
  const api = createAdminClient((await startHost(t, { settings: first.settings })).url)
  await waitUntil(async () => (await api.get('/api/mcp-servers')).body.servers[0].status === 'failed')
  t.equal((await api.post('/api/confirm-tool', { approval_id, arguments: { line: 2 } })).status, 422)
  t.equal((await api.post('/api/confirm-tool', { approval_id, arguments: { line: 'two' } })).status, 200)
  await waitUntil(async () => (await api.get(`/agents/status/${runId}`)).body.phase === 'checking')
  rmSync(BROKEN_WHILE)
  t.same(getStatuses(await createGoalClient(api).getHistory(runId)), ['ok'])
  t.equal(readFileSync(CALL_LOG, 'utf8'), 'write {"line":"two"}\n')
})
