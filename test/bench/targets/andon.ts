import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { checkOutputs, DETECTIONS, GRAPH, createTrivialOutput } from './workload.ts'

const trivialAgent = {
  run: ({ runId, upstreamResults }) => createTrivialOutput(runId, Object.values(upstreamResults)),
}

/**
 * Runs the graph through `createHost` with the default store, which fsyncs a run when it is accepted and when it ends.
 */
export async function startAndon(directory: string, settings: object = {}, graph = GRAPH) {
  const { createHost } = await import('../../../host/index.ts')
  const registry = Object.entries(graph).map(([name, depends_on]) => ({ name, module: 'trivial', depends_on }))
  const configPath = join(directory, 'agents.yaml')
  writeFileSync(configPath, JSON.stringify({ use_case_id: 'bench', agent_registry: registry }))
  const host = await createHost({
    settings: {
      DATA_DIR: join(directory, 'data'),
      AGENTS_CONFIG_PATH: configPath,
      PORT: 0,
      MQTT_DISABLED: true,
      LOG_LEVEL: 'warn',
      ...settings,
    },
    modules: { trivial: trivialAgent },
  })

  async function run() {
    const { run_id, status, error, policy, analysis, evidence, ticket, extra_agents } = await host.run({
      detections: DETECTIONS,
    })
    assert.equal(status, 'completed', error ?? undefined)
    checkOutputs(run_id, { policy, analysis, evidence, ticketing: ticket, ...extra_agents }, graph)
  }

  return { host, run, close: () => host.close() }
}
