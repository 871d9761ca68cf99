import { join } from 'node:path'
import { DatabaseSync } from 'node:sqlite'
import { setTimeout as sleep } from 'node:timers/promises'
import t from 'tap'
import { createHost } from '../../../host/index.ts'
import { spawnHost } from '../../support/cli.ts'
import { createRegistryFile, RUPTURE, startHost } from '../../support/host.ts'
import { waitUntil } from '../../support/wait-until.ts'

t.test('an interrupted run resumes without repeating a stored agent', async (t) => {
  const calls = []
  const files = createRegistryFile([
    { name: 'first' },
    { name: 'ticketing', module: 'builtin:ticketing' },
    { name: 'second', depends_on: ['first', 'ticketing'] },
  ])
  const first = { run: () => ({ call: calls.push('first') }) }
  const before = await startHost(t, { files, modules: { first, second: { run: () => new Promise(() => {}) } } })
  const waiting = before.api.post('/agents/run?wait=true', RUPTURE)
  const { run_id } = await waitUntil(async () => (await before.api.get('/agents/runs')).body[0])
  const { ticket_id } = await waitUntil(async () => (await before.host.status(run_id)).ticket)
  await before.host.close()
  t.match(await waiting, { status: 202, body: { run_id } }, 'a waiting caller learns the id')

  const second = {
    permissions: { detections: true },
    run: async (context) => ({ got: context.upstream('first'), rows: await context.detections.list() }),
  }
  const { api } = await startHost(t, { settings: before.settings, modules: { first, second } })
  const result = await api.waitForResult(run_id)
  t.match(result, { status: 'completed', ticket: { ticket_id } })
  t.strictSame(result.extra_agents.second, { got: { call: 1 }, rows: RUPTURE.detections })
  t.strictSame(calls, ['first'])
})

t.test('SIGTERM stops a host whose storage hangs, and the next start finishes its runs', async (t) => {
  const before = await spawnHost(t, {
    rows: [{ id: 1, label: 'Rupture', confidence: 0.9 }],
    settings: { RUN_CONCURRENCY: 2 },
  })
  before.storage.intercept = () => true
  const stubs = await Promise.all(
    Array.from({ length: 5 }, () => before.api.post('/agents/run', { min_id: 0, max_id: 1 })),
  )
  t.equal((await before.stop()).code, 0)

  before.storage.intercept = undefined
  const { api } = await spawnHost(t, { settings: before.settings })
  for (const { body } of stubs)
    t.match(await api.waitForResult(body.run_id), { status: 'completed', ticket: { priority: 'HIGH' } })
})

t.test('one process owns a data directory', async (t) => {
  const { settings, api } = await startHost(t)
  await t.rejects(createHost({ settings }), /another Andon process is using it/)
  t.equal((await api.run()).status, 'completed')
})

t.test('a store from a later version is refused, untouched', async (t) => {
  const { settings, host } = await startHost(t)
  await host.close()
  const database = new DatabaseSync(join(settings.DATA_DIR, 'andon.db'))
  database.exec('PRAGMA user_version = 9999')
  await t.rejects(createHost({ settings }), /format 9999.*upgrade Andon/)
  t.equal(database.prepare('PRAGMA user_version').get().user_version, 9999)
})

t.test('retention removes the oldest ended runs, but none that waits for a retry', async (t) => {
  const { api, storage } = await startHost(t, { settings: { MAX_RETAINED_RUNS: 3 } })
  storage.fail = { '/detections/summary': 503 }
  const waiting = await api.run({ min_id: 0, max_id: 1 })
  const ids = []
  for (let count = 0; count < 5; count++) ids.push((await api.run()).run_id)
  await waitUntil(async () => (await api.get('/health')).body.run_count === 3)
  t.strictSame(
    (await api.get('/agents/runs')).body.map(({ run_id }) => run_id),
    [waiting.run_id, ...ids.slice(3)],
  )
})

t.test('retention by age empties the store', async (t) => {
  const { api, host, settings } = await startHost(t, { settings: { RUN_RETENTION_SECONDS: 0.1 } })
  const { run_id } = await api.run()
  await waitUntil(async () => (await api.get(`/agents/status/${run_id}`)).status === 404)
  await host.close()
  const database = new DatabaseSync(join(settings.DATA_DIR, 'andon.db'))
  for (const table of ['runs', 'outputs', 'journal', 'inline_rows']) {
    t.equal(database.prepare(`SELECT count(*) AS count FROM ${table}`).get().count, 0, table)
  }
})

t.test("a run's end is journalled with its result, also when the store lags", async (t) => {
  let database
  const steps = ['first', 'second', 'third']
  const files = createRegistryFile(steps.map((name, index) => ({ name, depends_on: steps.slice(0, index) })))
  // Each pause outlasts the wait before a checkpoint, so one is under way and another waits when the run ends.
  const modules = {
    first: { run: () => (database.exec('BEGIN IMMEDIATE'), sleep(50, {})) },
    second: { run: () => sleep(50, {}) },
    third: { run: () => (setTimeout(() => database.exec('COMMIT'), 50), {}) },
  }
  const { api, settings } = await startHost(t, { files, modules })
  database = new DatabaseSync(join(settings.DATA_DIR, 'andon.db'))
  database.exec(`
    CREATE TABLE seen (status TEXT);
    CREATE TRIGGER on_end AFTER INSERT ON journal BEGIN
      INSERT INTO seen SELECT status FROM runs, json_each(NEW.entries)
      WHERE seq = NEW.run_seq AND value ->> 'agent' IS NULL AND value ->> 'state' = 'completed';
    END`)
  await api.run()
  t.strictSame(
    database
      .prepare('SELECT status FROM seen')
      .all()
      .map(({ status }) => status),
    ['completed'],
  )
})
