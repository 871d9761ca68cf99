import t from 'tap'
import { createRegistryFile, RUPTURE, startHost } from '../../support/host.ts'

t.test("the console's search pages through the runs of one status", async (t) => {
  let fails = false
  const modules = { shaky: { run: () => (fails ? Promise.reject(new Error('Broken')) : {}) } }
  const { api } = await startHost(t, { modules, files: createRegistryFile([{ name: 'shaky' }]) })
  const ids = []
  for (const device of ['left', 'left', 'right', 'right', 'left', 'left', 'left']) {
    fails = ids.length % 2 === 0
    ids.push((await api.run({ ...RUPTURE, device })).run_id)
  }
  async function found(query) {
    const { runs, next } = (await api.get(`/api/console/runs?${query}`)).body
    return [runs.map(({ run_id }) => ids.indexOf(run_id)), next]
  }
  const [first, next] = await found('status=error&limit=3')
  t.strictSame(first, [6, 4, 2])
  t.strictSame(await found(`status=error&limit=3&before=${next}`), [[0], undefined])
  t.strictSame(await found('status=completed&text=LEFT'), [[5, 1], undefined])
  t.strictSame(await found('status=queued'), [[], undefined])
})
