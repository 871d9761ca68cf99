import { join } from 'node:path'
import { DatabaseSync } from 'node:sqlite'
import t from 'tap'
import { runAndon, startNode } from '../../support/cli.ts'
import {
  createLabelledCall,
  createUserClient,
  getStepStatuses,
  replyWithCalls,
  scriptTurns,
  startGoalHost,
  WRITE_TOOL,
} from '../../support/goals.ts'
import { createRegistryFile, createTestSettings, RUPTURE } from '../../support/host.ts'
import { BUILTINS } from '../../support/llm-host.ts'
import { getMetric } from '../../support/mqtt.ts'
import { createPluginPackage } from '../../support/plugins.ts'
import { needsPostgres, newDatabase, runQuery } from '../../support/postgres.ts'
import { startReceiver, waitForEmptyOutbox } from '../../support/receiver.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'

t.test('andon migrate copies every table, and pending work resumes on PostgreSQL', needsPostgres, async (t) => {
  const receiver = await startReceiver(t, () => 503)
  const files = createRegistryFile([...BUILTINS, { name: 'write' }], { webhooks: [{ name: 'mes', url: receiver.url }] })
  const script = scriptTurns(replyWithCalls(createLabelledCall(WRITE_TOOL, 'approved')), 'Done.')
  const running = await startGoalHost(t, script, { files, settings: { DATABASE_URL: undefined } })
  await running.admin.post('/api/plugins', {
    spec: createPluginPackage('probe', 'export const run = () => ({})'),
    approve: true,
  })
  const operator = await running.createOperator('olga')
  const goal = await operator.startGoal()
  const [approval] = await operator.waitForApprovals()
  await running.restart({ LLM_MODE: 'fallback' })
  const devices = Array.from({ length: 600 }, (_, index) => `Kamera Süd\0${index % 2}`)
  const [result] = await Promise.all(devices.map((device) => running.host.run({ ...RUPTURE, device })))
  const fetchResponses = () =>
    Promise.all(
      ['/agents/runs', '/incidents', `/agents/results/${result.run_id}`, '/agents/outputs/ticket'].map(
        async (path) => (await running.admin.get(path)).text,
      ),
    )
  const before = await fetchResponses()

  const DATABASE_URL = await newDatabase()
  const env = { DATA_DIR: running.settings.DATA_DIR, DATABASE_URL }
  t.match(await runAndon(['migrate'], { env }), { code: 1, stderr: /another Andon process is using it/ })
  await running.host.close()
  t.match(await runAndon(['migrate'], { env }), { code: 0, stdout: /601 {2}runs.*1 {2}plugins/s })
  t.match(await runAndon(['migrate'], { env }), { code: 1, stderr: /holds data already/ })

  const source = new DatabaseSync(join(env.DATA_DIR, 'andon.db'))
  t.teardown(() => source.close())
  for (const { name: table } of source
    .prepare("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    .all()) {
    const [{ count }] = await runQuery(DATABASE_URL, `SELECT count(*)::int FROM andon.${String(table)}`)
    t.equal(count, source.prepare(`SELECT count(*) AS count FROM ${String(table)}`).get().count, table)
  }

  receiver.requests.length = 0
  receiver.answer = () => 204
  await running.restart({ DATABASE_URL, DATA_DIR: createTempDirectory(), LLM_MODE: 'llm' })
  t.same(await fetchResponses(), before)
  t.equal(await getMetric(running.admin, 'aqh_agent_runs_completed'), 600)
  t.match((await running.admin.get('/api/plugins')).text, 'andon-plugin-probe')
  await waitForEmptyOutbox(running.admin)
  t.same(receiver.getEventTypes(), ['incident.opened', 'incident.opened'])
  const loggedIn = createUserClient(running.url, operator.headers.authorization.slice('Bearer '.length))
  await loggedIn.approve(approval)
  t.same(getStepStatuses(await loggedIn.waitForResult(goal.run_id)), ['ok'])
})

t.test('andon migrate reports a missing DATABASE_URL and a missing store', async (t) => {
  t.match(await runAndon(['migrate'], { env: { DATA_DIR: createTempDirectory() } }), {
    code: 1,
    stderr: /DATABASE_URL must name/,
  })
  const env = { DATA_DIR: createTempDirectory(), DATABASE_URL: 'postgres://127.0.0.1/unused' }
  t.match(await runAndon(['migrate'], { env }), { code: 1, stderr: /There is no store at/ })
})

t.test('only a host on PostgreSQL loads pg and BullMQ', needsPostgres, async (t) => {
  const program = `
    import { createRequire } from 'node:module'
    import { createHost } from 'andon'
    const host = await createHost()
    await host.listen()
    await host.run({ detections: [] })
    await host.close()
    const files = Object.keys(createRequire(import.meta.url).cache)
    console.log(['pg', 'bullmq'].filter((name) => files.some((file) => file.includes('node_modules/' + name + '/'))).join())`
  const runProgram = async (settings) => {
    const env = (await createTestSettings(t, { settings })).settings
    return startNode(['--input-type=module', '-e', program], { env }).exited
  }
  t.hasStrict(await runProgram({ DATABASE_URL: undefined, MQTT_DISABLED: false }), { code: 0, stdout: '\n' })
  t.hasStrict(await runProgram({ DATABASE_URL: await newDatabase() }), { code: 0, stdout: 'pg,bullmq\n' })
})
