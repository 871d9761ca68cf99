import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { spawnHost } from '../../../support/cli.ts'
import { createFaultyServerConfig } from '../../../support/mcp-servers.ts'
import { startModelServer } from '../../../support/model-server.ts'
import { needsPostgres, newDatabase } from '../../../support/postgres.ts'
import { createAdminClient, TOKEN } from '../../../support/tool-host.ts'
import { waitUntil } from '../../../support/wait-until.ts'
import { addWatcher, FAST_WATCH_SETTINGS, replyWithFileReport } from '../../../support/watchers.ts'

t.test('two hosts on PostgreSQL share watchers and servers, and handle each file once', needsPostgres, async (t) => {
  const model = await startModelServer(t, replyWithFileReport)
  const GOAL_CONCURRENCY = 3
  const shared = {
    ...FAST_WATCH_SETTINGS,
    ...model.env,
    GOAL_CONCURRENCY,
    API_TOKEN: TOKEN,
    DATABASE_URL: await newDatabase(),
  }
  const first = await spawnHost(t, { settings: shared })
  const second = await spawnHost(t, { settings: first.settings })
  const [firstApi, secondApi] = [createAdminClient(first.url), createAdminClient(second.url)]

  await firstApi.post('/api/mcp-servers', { name: 'plant', ...createFaultyServerConfig() })
  await waitUntil(async () => (await secondApi.get('/api/available-tools')).text.includes('plant__calm'))

  const inbox = await addWatcher(firstApi)
  const names = Array.from({ length: 60 }, (_, index) => `${100 + index}.csv`)
  const writeInputFile = (name) => writeFileSync(join(inbox.path, name), name)
  names.forEach(writeInputFile)
  t.same(
    await inbox.waitForReports(names.length),
    names.map((name) => `Report: ${name}`),
  )
  // A host that stalls loses its active runs, and the other host may repeat the two turns of each.
  const repeatedTurnCount = model.requests.length - 2 * names.length
  t.ok(
    repeatedTurnCount >= 0 && repeatedTurnCount <= 2 * 2 * GOAL_CONCURRENCY,
    `${repeatedTurnCount} turns were repeated`,
  )

  await first.stop()
  writeInputFile('last.csv')
  t.equal((await inbox.waitForReports(names.length + 1)).at(-1), 'Report: last.csv')
  t.equal((await secondApi.get('/agents/runs?kind=goal')).body.length, names.length + 1)
})
