import t from 'tap'
import { createClusterSettings } from '../../support/cluster.ts'
import { createRegistryFile, startHost } from '../../support/host.ts'
import { needsPostgres } from '../../support/postgres.ts'

const detections = Array.from({ length: 100_001 }, (_, id) => ({ id, label: `Riß "${id % 3}"`, confidence: 0.5 }))
const files = createRegistryFile([{ name: 'count' }])

for (const [name, options, createSettings] of [
  ['SQLite', {}, () => undefined],
  ['PostgreSQL', needsPostgres, (t) => createClusterSettings(t, { files })],
] as const) {
  t.test(`${name}: a retry reads back all 100,001 inline detections`, options, async (t) => {
    let attemptCount = 0
    const count = {
      permissions: { detections: true },
      run: async (context) => (attemptCount++ === 0 ? Promise.reject(new Error('Once')) : context.detections.summary()),
    }
    const { host } = await startHost(t, { files, modules: { count }, settings: await createSettings(t) })
    const { run_id } = await host.run({ detections })
    await host.retry(run_id)
    t.same(
      (await host.result(run_id)).extra_agents.count.by_class.map((entry) => entry.count),
      [33_334, 33_334, 33_333],
    )
  })
}
