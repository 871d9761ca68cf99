import { startAndon } from '../targets/andon.ts'
import { GRAPH } from '../targets/workload.ts'
import { measureThroughput } from '../harness/measure.ts'
import type { Suite } from '../harness/suite.ts'

const names = Array.from({ length: 400 }, (_, index) => `agent_${index}`)
const chain = Object.fromEntries(names.map((name, index) => [name, index > 0 ? [names[index - 1]] : []]))
const fan = Object.fromEntries(names.map((name, index) => [name, index > 0 ? [names[0]] : []]))

const createTarget = (graph) => async (directory: string) => {
  const { run, close } = await startAndon(directory, {}, graph)
  return {
    async measure() {
      const measurements = await measureThroughput(run, { inFlight: 16, seconds: 3 })
      return {
        'runs/s': measurements['runs/s'],
        'CPU µs/agent': measurements['CPU µs/run'] / Object.keys(graph).length,
      }
    },
    close,
  }
}

export default {
  description: 'the cost of a trivial agent in small and large graphs, 16 runs in flight',
  targets: { '4 agents': createTarget(GRAPH), 'chain of 400': createTarget(chain), 'fan of 400': createTarget(fan) },
  ratios: ['chain of 400', 'fan of 400'].map((numerator) => ({
    metric: 'CPU µs/agent',
    numerator,
    denominator: '4 agents',
    maximum: 2,
  })),
} satisfies Suite
