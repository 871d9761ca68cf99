import assert from 'node:assert/strict'
import { mkdtempSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { request } from 'undici'
import { startAndon } from '../targets/andon.ts'
import { measureLatency, measureThroughput } from '../harness/measure.ts'
import type { Suite } from '../harness/suite.ts'

const RETAINED = 100_000
const ROUND = { inFlight: 64, runs: 10_000 }

/** Every target starts a new host for each round, so that all have equally warm code. */
async function measureHost(directory: string, retained: number, limit: number) {
  const { host, run, close } = await startAndon(directory, { MAX_RETAINED_RUNS: limit })
  try {
    const { url } = await host.listen()
    const getRunCount = async () => (await (await request(`${url}/health`)).body.json()).run_count
    // Wait until the previous round's excess runs are pruned.
    for (let attempt = 0; attempt < 600 && (await getRunCount()) > retained; attempt++) await sleep(50)
    const health = await measureLatency(async () => assert.equal(await getRunCount(), retained), 3000)
    return { ...(await measureThroughput(run, ROUND)), '/health ms': health }
  } finally {
    await close()
  }
}

const createFilledTarget = (limit: number) => async (directory: string) => {
  const { run, close } = await startAndon(directory)
  await measureThroughput(run, { ...ROUND, runs: RETAINED }).finally(close)
  let roundCount = 0
  return { measure: () => measureHost(directory, Math.min(limit, RETAINED + ROUND.runs * roundCount++), limit) }
}

export default {
  description: `${ROUND.runs} runs and /health, on an empty store, a large one, and one that prunes a run for each new one`,
  targets: {
    '0 retained': async (directory) => ({
      measure: () => measureHost(mkdtempSync(join(directory, 'round-')), 0, RETAINED),
    }),
    '100,000 and growing': createFilledTarget(100 * RETAINED),
    '100,000 and pruning': createFilledTarget(RETAINED),
  },
  ratios: ['100,000 and growing', '100,000 and pruning'].flatMap((numerator) =>
    ['CPU µs/run', 'runs/s', '/health ms'].map((metric) => ({ metric, numerator, denominator: '0 retained' })),
  ),
} satisfies Suite
