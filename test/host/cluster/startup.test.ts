import t from 'tap'
import { spawnHost } from '../../support/cli.ts'
import { needsPostgres, newDatabase } from '../../support/postgres.ts'

t.test('a host on PostgreSQL completes a run without a Node.js warning', needsPostgres, async (t) => {
  const settings = { DATABASE_URL: await newDatabase(), API_TOKEN: 'admin-token' }
  const { api, output, stop } = await spawnHost(t, { settings })
  t.equal((await api.run()).status, 'completed')
  await stop('SIGTERM')
  t.notMatch(output.stderr, /Warning: /)
})
