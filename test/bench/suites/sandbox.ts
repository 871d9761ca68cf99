import { startLangGraph } from '../targets/langgraph.ts'
import { startEcho, startSandboxedGraph } from '../targets/sandboxed.ts'
import { createLoadTarget } from '../targets/workload.ts'
import { measureLatency, measureThroughput } from '../harness/measure.ts'
import type { Suite } from '../harness/suite.ts'

const createGraphTarget = (start) => async (directory) =>
  createLoadTarget(await start(directory), { inFlight: 64, seconds: 3 })

const createCallTarget = (fresh, count) => async (directory) => {
  const { call, close } = await startEcho(directory, fresh)
  const measure = async () => ({
    'median µs/call': 1000 * (await measureLatency(call, count)),
    'calls/s, 32 in flight': (await measureThroughput(call, { inFlight: 32, seconds: 1 }))['runs/s'],
  })
  return { measure, close }
}

async function createFirstCallTarget(directory) {
  async function measure() {
    const { call, close } = await startEcho(directory)
    const milliseconds = await measureLatency(call, 1)
    await close()
    return { 'median µs/call': 1000 * milliseconds }
  }
  return { measure, close() {} }
}

export default {
  description:
    'calls with 1 KB in and out (warm: 250 µs at most, 5,000 a second at least), and the four-agent graph with one agent sandboxed',
  targets: {
    'Warm call': createCallTarget(false, 3000),
    'Call with isolation: run': createCallTarget(true, 300),
    'First call, which starts a process': createFirstCallTarget,
    'Andon, one agent sandboxed': createGraphTarget(startSandboxedGraph),
    'LangGraph.js, no sandbox': createGraphTarget(startLangGraph),
  },
  ratios: [
    { metric: 'runs/s', numerator: 'Andon, one agent sandboxed', denominator: 'LangGraph.js, no sandbox', minimum: 3 },
  ],
} satisfies Suite
