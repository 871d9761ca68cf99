import { startAndon } from '../targets/andon.ts'
import { startLangGraph } from '../targets/langgraph.ts'
import { startMachines } from '../targets/machines.ts'
import { startMastra } from '../targets/mastra.ts'
import { createLoadTarget } from '../targets/workload.ts'
import type { Suite } from '../harness/suite.ts'

const peers = { 'LangGraph.js': startLangGraph, Mastra: startMastra }
const MACHINES = "Andon's machines alone, 64 in flight"
const THRESHOLDS = [
  [64, 8],
  [1, 1.5],
]

export default {
  description: 'four trivial agents; Andon fsyncs every run, and the peers store it without an fsync',
  targets: Object.fromEntries([
    [MACHINES, async () => createLoadTarget(await startMachines(), { inFlight: 64, seconds: 3 })],
    ...THRESHOLDS.flatMap(([inFlight]) =>
      Object.entries({ Andon: startAndon, ...peers }).map(([name, start]) => [
        `${name}, ${inFlight} in flight`,
        async (directory) => createLoadTarget(await start(directory), { inFlight, seconds: 3 }),
      ]),
    ),
  ]),
  ratios: [
    ...THRESHOLDS.flatMap(([inFlight, minimum]) =>
      Object.keys(peers).map((peer) => ({
        metric: 'runs/s',
        numerator: `Andon, ${inFlight} in flight`,
        denominator: `${peer}, ${inFlight} in flight`,
        minimum,
      })),
    ),
    { metric: 'runs/s', numerator: MACHINES, denominator: 'LangGraph.js, 64 in flight' },
  ],
} satisfies Suite
