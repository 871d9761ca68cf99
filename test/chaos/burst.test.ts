import t from 'tap'
import { runBurst } from './burst.ts'

t.test('the embedded broker delivers a burst of 10,000 results to its subscribers', async (t) => {
  for (const [name, failure] of Object.entries(await runBurst(t, 10_000))) t.equal(failure, false, name)
})
