import { setImmediate as nextTurn } from 'node:timers/promises'
import { queryObjects, setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import t from 'tap'
import { startLlmHost } from '../../support/llm-host.ts'
import { waitUntil } from '../../support/wait-until.ts'

const RUN_COUNT = 30

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')

/** `fetch` releases its signals in finalizers, which takes several garbage collections. */
async function countLiveSignals() {
  for (let round = 0; round < 5; round++) await nextTurn().then(() => collectGarbage())
  return queryObjects(AbortSignal)
}

t.test('a model call leaks no AbortSignal', async (t) => {
  const { api, model } = await startLlmHost(t)
  await api.run()
  const initialCount = await countLiveSignals()
  for (let run = 0; run < RUN_COUNT; run++) await api.run()
  t.ok(model.requests.length > 2 * RUN_COUNT, 'each run makes several model calls')
  await t.resolves(waitUntil(async () => (await countLiveSignals()) - initialCount < RUN_COUNT / 2))
})
