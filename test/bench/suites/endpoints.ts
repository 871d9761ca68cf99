import assert from 'node:assert/strict'
import { join } from 'node:path'
import { createUserClient } from '../../support/goals.ts'
import { startModelServer } from '../../support/model-server.ts'
import { startServe } from '../harness/child.ts'
import { createScope } from '../harness/scope.ts'
import type { Suite } from '../harness/suite.ts'
import { timeCommands } from './endpoints/commands.ts'
import { seedBatches, seedGoals, getModelReply } from './endpoints/history.ts'
import { timeTools } from './endpoints/mcp.ts'
import { multiplyRuns } from './endpoints/multiply.ts'
import { timePages } from './endpoints/pages.ts'
import { timeRoutes } from './endpoints/rest.ts'
import { createStopwatch } from './endpoints/stopwatch.ts'

const createTarget = (batchCount: number, goalCount: number, copyCount: number) => async (directory: string) => {
  const targetScope = createScope()
  const model = await startModelServer(targetScope, getModelReply)
  const env = {
    ...model.env,
    DATA_DIR: join(directory, 'data'),
    API_TOKEN: crypto.randomUUID(),
    // Retention deletes as many runs as the rounds add, so each store keeps its size.
    MAX_RETAINED_RUNS: batchCount * copyCount,
    MAX_RETAINED_GOALS: goalCount * copyCount,
    ROUTER_ENABLED: true,
    HELPDESK_AGENT_ENABLED: true,
    // This only enables the inspection stream. Nothing connects to the URL.
    STATELY_INSPECT_URL: model.env.LLM_BASE_URL,
  }
  await seedBatches(env.DATA_DIR, batchCount)
  await seedGoals(directory, env, model, goalCount)
  await multiplyRuns(env.DATA_DIR, copyCount)
  let roundCount = 0

  async function measure() {
    // Each round starts a new host, so the warm-up round is skipped.
    if (roundCount++ === 0) return {}
    const [hostScope, stopwatch] = [createScope(), createStopwatch()]
    const { url, mqtt, startMs } = await startServe(hostScope, directory, env)
    stopwatch.record('andon serve', startMs)
    const admin = createUserClient(url, env.API_TOKEN)
    assert.ok((await admin.get('/health')).body.run_count >= batchCount * copyCount)
    for (const timeEndpoints of [timeCommands, timePages, timeRoutes, timeTools]) {
      const scope = createScope()
      await timeEndpoints({ scope, url, mqtt, env, admin, stopwatch }).finally(scope.close)
    }
    await hostScope.close()
    return stopwatch.getMeasurements()
  }
  return { measure, close: targetScope.close }
}

export default {
  description:
    'the time of each command, console page, REST route and MCP tool, with a scripted model that replies immediately.\n' +
    'Beside its batch runs, a store has 10 or 10,000 each of goals, tasks, questions and watched files.\n' +
    'The large store is 50 copies of a smaller one, spread over 16 hours',
  rounds: 2,
  targets: { '10 retained': createTarget(10, 10, 1), '100,000 retained': createTarget(2000, 200, 50) },
} satisfies Suite
