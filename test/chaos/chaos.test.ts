import t from 'tap'
import { runChaos } from './chaos.ts'
import { needsLinux } from './environment.ts'
import { FAULT_NAMES } from './faults.ts'

t.test('under every fault, each acknowledged event has exactly one correct result', needsLinux, async (t) => {
  const { checks, statistics } = await runChaos(t, {
    seed: 1,
    events: 900,
    rounds: 3,
    faultsInFirstRoundOnly: true,
    modelBudgetSeconds: 4,
  })
  t.same(Object.keys(statistics.faultCounts).toSorted(), FAULT_NAMES.toSorted())
  t.ok(
    statistics.results > 750 && statistics.requestCounts.model > 0 && statistics.requestCounts.storage > 0,
    JSON.stringify(statistics),
  )
  for (const [name, failure] of Object.entries(checks)) t.equal(failure, false, name)
})
