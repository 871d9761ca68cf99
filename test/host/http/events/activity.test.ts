import t from 'tap'
import { RUPTURE, startHost } from '../../../support/host.ts'

t.test('after a start, each chart counts the runs of its time once', async (t) => {
  const now = Date.now
  t.teardown(() => (Date.now = now))
  const { host, settings } = await startHost(t, { settings: { MAX_RETAINED_RUNS: 5000 } })
  const run = (count) => Promise.all(Array.from({ length: count }, () => host.run(RUPTURE)))
  Date.now = () => now() - 1_800_000
  for (let round = 0; round < 15; round++) await run(100)
  Date.now = now
  await run(3)
  await host.close()

  const { api } = await startHost(t, { settings })
  const counted = async (span) =>
    (await api.get(`/api/console/activity?span=${span}`)).body.steps.reduce((sum, { completed }) => sum + completed, 0)
  t.strictSame(await Promise.all(['5m', '1h', '5m', '24h'].map(counted)), [3, 1503, 3, 1503])
  await api.run()
  t.strictSame(await Promise.all(['5m', '1h'].map(counted)), [4, 1504])
})
