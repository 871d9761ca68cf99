import assert from 'node:assert/strict'
import { measureSandboxMemory, startEcho, startIdlePlugins } from '../targets/sandboxed.ts'
import { measureThroughput } from '../harness/measure.ts'
import type { Suite } from '../harness/suite.ts'

const measureHostMemory = () => process.memoryUsage.rss() / 2 ** 20

export default {
  description: 'resident memory before and after 100,000 more calls to one sandbox, and the cost of idle plugins',
  rounds: 1,
  targets: {
    async '100,000 calls'(directory) {
      const { call, close } = await startEcho(directory)
      await call()
      async function measure() {
        const before = { 'host MiB before': measureHostMemory(), 'sandbox MiB before': measureSandboxMemory()[0] }
        await measureThroughput(call, { inFlight: 32, runs: 100_000 })
        assert.equal(measureSandboxMemory().length, 1)
        return { ...before, 'host MiB after': measureHostMemory(), 'sandbox MiB after': measureSandboxMemory()[0] }
      }
      return { measure, close }
    },
    async '20 idle plugins'(directory) {
      const host = await startIdlePlugins(directory, 20)
      return { measure: async () => ({ processes: measureSandboxMemory().length }), close: () => host.close() }
    },
  },
} satisfies Suite
