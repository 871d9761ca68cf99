import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { startGoals } from '../targets/andon-goals.ts'
import { startAndon } from '../targets/andon.ts'
import { measureLatency, measureThroughput } from '../harness/measure.ts'
import type { Suite } from '../harness/suite.ts'

const replyWithToolCall = () => ({
  role: 'assistant',
  content: '',
  toolCalls: [{ id: 'a', name: 'echo', arguments: { number: 1 } }],
})

const createTarget = (count: number, phase?: string) => async (directory: string) => {
  const { engine, goals, close: stop } = await startGoals(directory, replyWithToolCall, { readOnly: false })
  const stubs = await Promise.all(Array.from({ length: count }, () => goals.submit('bench', { query: 'Ask' })))
  for (const { run_id } of stubs) {
    while ((await engine.getProgress(await engine.getRun(run_id))).phase !== 'awaiting_approval') await sleep(10)
  }
  if (!phase) await Promise.all(stubs.map(({ run_id }) => engine.cancel(run_id)))
  await stop()

  const { host, run, close } = await startAndon(directory)
  async function measure() {
    const measurements = {
      ...(await measureThroughput(run, { inFlight: 64, seconds: 2 })),
      'ms alone': await measureLatency(run, 200),
    }
    for (const { run_id } of stubs) assert.equal((await host.status(run_id)).phase, phase)
    return measurements
  }
  return { measure, close }
}

export default {
  description: 'batch runs of four trivial agents, beside goals that wait for approval',
  // The ended goals separate the cost of the pause from the cost of having executed the goal loop's code.
  targets: {
    'no goals': createTarget(0),
    '1,000 ended': createTarget(1000),
    '1,000 paused': createTarget(1000, 'awaiting_approval'),
  },
  ratios: ['no goals', '1,000 ended'].flatMap((denominator) => [
    { metric: 'runs/s', numerator: '1,000 paused', denominator, minimum: 0.95 },
    { metric: 'CPU µs/run', numerator: '1,000 paused', denominator },
    { metric: 'ms alone', numerator: '1,000 paused', denominator },
  ]),
} satisfies Suite
