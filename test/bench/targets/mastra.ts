import assert from 'node:assert/strict'
import { join } from 'node:path'
import { checkOutputs, DETECTIONS, GRAPH, createTrivialOutput, type Engine } from './workload.ts'

/** The graph as a Mastra workflow on its libsql store, which keeps its defaults: WAL, and no fsync for a commit. */
export async function startMastra(directory: string): Promise<Engine> {
  process.env.MASTRA_TELEMETRY_DISABLED = '1'
  const { Mastra } = await import('@mastra/core')
  const { createStep, createWorkflow } = await import('@mastra/core/workflows')
  const { LibSQLStore } = await import('@mastra/libsql')
  const { z } = await import('zod')

  const schemas = { inputSchema: z.any(), outputSchema: z.any() }
  const createAgentStep = (id: string) =>
    createStep({
      id,
      ...schemas,
      execute: async (call) =>
        createTrivialOutput(
          call.runId,
          GRAPH[id].map((name) => call.getStepResult(name)),
        ),
    })
  const graph = createWorkflow({ id: 'graph', ...schemas })
    .parallel(['policy', 'analysis', 'evidence'].map(createAgentStep))
    .then(createAgentStep('ticketing'))
    .commit()
  const storage = new LibSQLStore({ id: 'bench', url: `file:${join(directory, 'mastra.db')}` })
  const workflow = new Mastra({ workflows: { graph }, storage, logger: false }).getWorkflow('graph')

  async function run() {
    const started = await workflow.createRun()
    const { steps } = await started.start({ inputData: { detections: DETECTIONS } })
    checkOutputs(started.runId, Object.fromEntries(Object.keys(GRAPH).map((name) => [name, steps[name].output])))
    return started.runId
  }

  assert.equal((await workflow.getWorkflowRunById(await run())).status, 'success', 'the store keeps each run')
  return { run, close() {} }
}
