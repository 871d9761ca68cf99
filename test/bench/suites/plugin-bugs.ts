import assert from 'node:assert/strict'
import { monitorEventLoopDelay } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { installBuggyPlugin, startBuggyHost } from '../../support/buggy-host.ts'
import { RUPTURE } from '../../support/host.ts'
import { createScope } from '../harness/scope.ts'
import type { Measurements, Suite } from '../harness/suite.ts'

const RESOLUTION_MS = 1

async function measureMaxDelay(callback: () => Promise<void>) {
  const delay = monitorEventLoopDelay({ resolution: RESOLUTION_MS })
  delay.enable()
  // The monitor only detects a delay between two of its ticks.
  await sleep(5 * RESOLUTION_MS)
  await callback()
  await sleep(5 * RESOLUTION_MS)
  delay.disable()
  return delay.max / 1e6
}

export default {
  description:
    "the longest pause of the host's event loop, in ms, over a plugin's bug and its next run (it should be under 100)",
  rounds: 3,
  targets: {
    async 'longest pause'() {
      const scope = createScope()
      const dataDir = await installBuggyPlugin(scope)
      async function measure() {
        const measurements: Measurements = {}
        for (const hangs of [true, false]) {
          const { host, bugs, runWith } = await startBuggyHost(scope, dataDir, hangs)
          await host.run(RUPTURE)
          for (const bug of bugs) {
            measurements[bug] = await measureMaxDelay(async () => {
              assert.equal((await runWith(bug)).errors.length, 1)
              assert.deepEqual((await host.run(RUPTURE)).extra_agents, { buggy: { fine: true } })
            })
          }
          await host.close()
        }
        return measurements
      }
      return { measure, close: scope.close }
    },
  },
} satisfies Suite
