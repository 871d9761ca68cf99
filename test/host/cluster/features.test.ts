import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { createHost } from '../../../host/index.ts'
import { runAndon } from '../../support/cli.ts'
import { createClusterSettings, isLeader, joinCluster } from '../../support/cluster.ts'
import { openEventStream } from '../../support/event-stream.ts'
import { createUserClient } from '../../support/goals.ts'
import { createRegistryFile, RUPTURE } from '../../support/host.ts'
import { getMetric } from '../../support/mqtt.ts'
import { createPluginPackage } from '../../support/plugins.ts'
import { needsPostgres, runQuery } from '../../support/postgres.ts'
import { createAgentsFile, startReceiver, waitForEmptyOutbox } from '../../support/receiver.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

const startPair = (t, settings) => Promise.all([joinCluster(t, settings), joinCluster(t, settings)])

/** Starts two hosts with an agent `gate` that blocks until the test resolves its call. */
async function startBlockingPair(t, settings = {}) {
  const shared = await createClusterSettings(t, { files: createRegistryFile([{ name: 'gate' }]), settings })
  const calls = []
  const createBlockingAgent = (hostIndex) => ({
    run: ({ signal }) => new Promise((resolve) => calls.push({ hostIndex, signal, resolve })),
  })
  const hosts = await Promise.all(
    [0, 1].map((hostIndex) => joinCluster(t, shared, { gate: createBlockingAgent(hostIndex) })),
  )
  async function startRun() {
    const count = calls.length
    const { run_id } = await hosts[0].host.submit(RUPTURE)
    const call = await waitUntil(() => calls[count])
    return { run_id, call, runner: hosts[call.hostIndex], other: hosts[1 - call.hostIndex] }
  }
  return { calls, startRun, settings: shared }
}

t.test('a host reports the status, result and events of a run that another host executes', needsPostgres, async (t) => {
  const { run_id, call, runner, other } = await (await startBlockingPair(t)).startRun()
  const stream = await openEventStream(t, `${other.url}/api/events?after=0`)
  const { phase } = await runner.host.status(run_id)
  await waitUntil(async () => (await other.host.status(run_id)).phase === phase)
  t.equal(await getMetric(other.api, 'aqh_agent_runs_running'), 1)

  const pendingResult = other.host.result(run_id)
  call.resolve({ seen: true })
  t.hasStrict(await pendingResult, { status: 'completed', extra_agents: { gate: { seen: true } } })
  t.same(await other.api.waitForResult(run_id), await runner.api.waitForResult(run_id))
  t.same(
    await Promise.all(['running', 'completed'].map((name) => getMetric(other.api, `aqh_agent_runs_${name}`))),
    [0, 1],
  )
  await waitUntil(() => stream.events.at(-1)?.data.entries.at(-1).state === 'completed')
  const file = join(other.host.settings.OUTPUT_DIR, 'gate.json')
  await waitUntil(() => existsSync(file) && readFileSync(file, 'utf8').includes(run_id))
})

t.test('a cancellation reaches the host that executes the run', needsPostgres, async (t) => {
  const { run_id, call, runner, other } = await (await startBlockingPair(t)).startRun()
  const pendingResult = runner.host.result(run_id)
  t.match(await other.host.cancel(run_id), { status: 'error' })
  t.match(await pendingResult, { errors: [{ type: 'RunCancelled' }] })
  await waitUntil(() => call.signal.aborted)
})

t.test('another host resumes the run of a stopped host, even if its job is lost', needsPostgres, async (t) => {
  const { calls, startRun, settings } = await startBlockingPair(t)
  const { run_id, runner, other } = await startRun()
  const closing = runner.host.close()
  await runQuery(settings.DATABASE_URL, "DELETE FROM bullmq.job WHERE queue = 'andon-batch'")
  ;(await waitUntil(() => calls[1])).resolve({ second: true })
  await closing
  t.hasStrict(await other.host.result(run_id), { status: 'completed', extra_agents: { gate: { second: true } } })
})

t.test('an incident is opened and delivered once, and any host can retry the outbox', needsPostgres, async (t) => {
  const receiver = await startReceiver(t, () => [503, { 'retry-after': '3600' }])
  const webhooks = [{ name: 'mes', url: receiver.url, events: ['incident.opened', 'run.completed'] }]
  const hosts = await startPair(t, await createClusterSettings(t, { files: createAgentsFile({ webhooks }) }))
  await Promise.all(Array.from({ length: 40 }, (_, index) => hosts[index % 2].host.run(RUPTURE)))
  t.match((await hosts[1].api.get('/incidents')).body, [{ occurrences: 40 }])

  const sender = await waitUntil(() => hosts.find(({ logs }) => isLeader(logs, 'outbox')))
  const other = hosts.find((host) => host !== sender)
  const admin = createUserClient(other.url, 'admin-token')
  await waitUntil(async () => (await admin.get('/outbox')).body[0].state === 'failing')
  receiver.requests.length = 0
  receiver.answer = () => 204
  t.ok((await admin.post('/outbox/webhook-mes/retry')).status < 300)
  await waitForEmptyOutbox(other.api)
  await sender.host.close()
  await other.host.run(RUPTURE)
  await waitForEmptyOutbox(other.api)
  t.same(
    receiver.getEventTypes().toSorted((a, b) => a.localeCompare(b)),
    ['incident.opened', ...Array(41).fill('run.completed')],
  )
})

t.test('a plugin installed on one host is used by the next run on every host', needsPostgres, async (t) => {
  const settings = await createClusterSettings(t, { settings: { RUN_CONCURRENCY: 1 } })
  const hosts = await startPair(t, settings)
  const createSource = (version) => `export const run = () => ({ version: ${version} })`
  const listPluginVersions = async () => {
    const results = await Promise.all(Array.from({ length: 12 }, () => hosts[0].host.run(RUPTURE)))
    return [...new Set(results.map(({ extra_agents }) => extra_agents?.probe.version))]
  }
  const admin = createUserClient(hosts[0].url, 'admin-token')
  t.equal(
    (await admin.post('/api/plugins', { spec: createPluginPackage('probe', createSource(1)), approve: true })).status,
    201,
  )
  t.same(await listPluginVersions(), [1])

  await hosts.shift().host.close()
  t.same(await listPluginVersions(), [1], 'the other host also has the plugin')
  const env = { ...settings, DATA_DIR: createTempDirectory() }
  const added = await runAndon(
    ['plugin', 'add', '--yes', createPluginPackage('probe', createSource(2), { version: '2.0.0' })],
    { env },
  )
  t.match(added, { code: 0, stdout: /Every host on postgres:\/\/127/ })
  t.same(await listPluginVersions(), [2])
})

t.test('settings that are invalid in a cluster fail startup with the reason', needsPostgres, async (t) => {
  const settings = await createClusterSettings(t)
  const joinWithSettings = (changes) => joinCluster(t, { ...settings, ...changes })
  await t.rejects(joinWithSettings({ MQTT_DISABLED: false }), /needs MQTT_HOST or MQTT_DISABLED/)
  await t.rejects(joinWithSettings({ API_AUTH: 'on', API_TOKEN: '' }), /same API_TOKEN on every host/)
  await t.rejects(
    joinWithSettings({ DATABASE_URL: 'mysql://andon:hidden@127.0.0.1/andon' }),
    /^(?!.*hidden).*must be a URL that starts with postgres/s,
  )
  const missingDatabaseUrl = `${settings.DATABASE_URL.replace('andon@', 'andon:hidden@')}_absent`
  await t.rejects(
    joinWithSettings({ DATABASE_URL: missingDatabaseUrl }),
    /^(?!.*hidden).*Cannot open the store postgres:.*does not exist/s,
  )

  const model = { LLM_MODE: 'llm', LLM_BASE_URL: settings.STORAGE_SERVICE_URL, LLM_MODEL_NAME: 'unused' }
  const first = await joinCluster(t, { ...settings, ...model })
  await t.rejects(joinWithSettings(model), /mount one volume as DATA_DIR/)
  await (await createHost({ settings: { ...first.settings, LOG_LEVEL: 'silent' } })).close()

  await runQuery(settings.DATABASE_URL, 'UPDATE andon.format SET version = 9999')
  await t.rejects(joinWithSettings({}), /format 9999.*upgrade Andon/)
})
