import assert from 'node:assert/strict'
import { join } from 'node:path'
import { createScope } from '../harness/scope.ts'
import type { BenchmarkTarget, Suite } from '../harness/suite.ts'

const CALL_MS = 1000
const DETECTIONS = [{ label: 'Rupture', confidence: 0.93 }]
const MODEL_CALLS_PER_HOST = 16

interface Load {
  hosts: number
  runs: number
  inFlight: number
  slowModel?: boolean
  sqlite?: boolean
}

/** Spawns `hosts` processes, and submits runs to them round-robin over REST. */
const createClusterTarget =
  ({ hosts, runs, inFlight, slowModel, sqlite }: Load) =>
  async (directory: string): Promise<BenchmarkTarget> => {
    const [{ spawnHost }, { createBatchScript, startModelServer }, { startPostgres }, { request }] = await Promise.all([
      import('../../support/cli.ts'),
      import('../../support/model-server.ts'),
      import('../../support/postgres.ts'),
      import('undici'),
    ])
    const scope = createScope()
    const script = createBatchScript()
    const model = await startModelServer(scope, (body) => {
      const reply = script(body)
      return { ...(typeof reply === 'string' ? { content: reply } : reply), delayMs: CALL_MS }
    })
    const postgres = sqlite ? undefined : await startPostgres()
    const settings = {
      DATABASE_URL: await postgres?.newDatabase(),
      DATA_DIR: join(directory, 'data'),
      LOG_LEVEL: 'warn',
      ...(slowModel && { ...model.env, LLM_CONCURRENCY: MODEL_CALLS_PER_HOST, RUN_CONCURRENCY: MODEL_CALLS_PER_HOST }),
    }
    const members = await Promise.all(Array.from({ length: hosts }, () => spawnHost(scope, { settings })))
    const body = JSON.stringify({ detections: DETECTIONS })
    return {
      async measure() {
        model.requests.length = 0
        let startedCount = 0
        const runWorker = async () => {
          while (startedCount < runs) {
            const response = await request(`${members[startedCount++ % hosts].url}/agents/run?wait=true`, {
              method: 'POST',
              body,
            })
            const { status, warnings, ticket } = await response.body.json()
            assert.deepEqual([status, warnings, ticket.mode === 'llm'], ['completed', undefined, slowModel === true])
          }
        }
        const start = performance.now()
        await Promise.all(Array.from({ length: inFlight }, runWorker))
        return { 'runs/s': (runs * 1000) / (performance.now() - start) }
      },
      async close() {
        await scope.close()
        await postgres?.stop()
      },
    }
  }

// Each host gets the same number of runs, so that ramp-up and ramp-down have equal weight.
const createModelTarget = (hosts: number) =>
  createClusterTarget({ hosts, runs: hosts * 32, inFlight: hosts * 32, slowModel: true })

export default {
  description: `hosts on one PostgreSQL: with a simulated model that takes ${CALL_MS} ms a call, ${MODEL_CALLS_PER_HOST} calls a host; and with rules alone, which shows the maximum throughput`,
  targets: {
    'model, 1 host': createModelTarget(1),
    'model, 3 hosts': createModelTarget(3),
    'rules, 1 host': createClusterTarget({ hosts: 1, runs: 1500, inFlight: 256 }),
    'rules, 3 hosts': createClusterTarget({ hosts: 3, runs: 1500, inFlight: 256 }),
    'rules, SQLite': createClusterTarget({ hosts: 1, runs: 1500, inFlight: 256, sqlite: true }),
  },
  ratios: [
    { metric: 'runs/s', numerator: 'model, 3 hosts', denominator: 'model, 1 host', minimum: 2.7 },
    { metric: 'runs/s', numerator: 'rules, 1 host', denominator: 'rules, SQLite' },
  ],
  rounds: 3,
} satisfies Suite
