import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { join } from 'node:path'
import { checkOutputs, DETECTIONS, GRAPH, createTrivialOutput, type Engine } from './workload.ts'

export async function createSqliteCheckpointer(directory: string) {
  const { SqliteSaver } = await import('@langchain/langgraph-checkpoint-sqlite')
  const checkpointer = SqliteSaver.fromConnString(join(directory, 'checkpoints.db'))
  return { checkpointer, close: () => checkpointer.db.close() }
}

/**
 * Runs the graph in LangGraph.js, compiled once, with one thread per run and no tracing. The checkpointer has its
 * defaults (WAL, asynchronous writes, no fsync per commit), which need less disk I/O than Andon's store.
 */
export async function startLangGraph(directory: string): Promise<Engine> {
  const { Annotation, END, START, StateGraph } = await import('@langchain/langgraph')
  const { checkpointer, close } = await createSqliteCheckpointer(directory)

  const outputs = Annotation({
    reducer: (current: object, update: object) => ({ ...current, ...update }),
    default: () => ({}),
  })
  const builder = new StateGraph(Annotation.Root({ detections: Annotation(), outputs }))
  for (const [name, dependencies] of Object.entries(GRAPH)) {
    builder.addNode(name, (state, { configurable }) => {
      const upstream = dependencies.map((dependency) => state.outputs[dependency])
      return { outputs: { [name]: createTrivialOutput(configurable.thread_id, upstream) } }
    })
    builder.addEdge(dependencies.length > 0 ? dependencies : START, name)
  }
  builder.addEdge('evidence', END).addEdge('ticketing', END)
  const graph = builder.compile({ checkpointer })

  async function run() {
    const thread = { configurable: { thread_id: randomUUID() } }
    const state = await graph.invoke({ detections: DETECTIONS }, thread)
    checkOutputs(thread.configurable.thread_id, state.outputs)
    return thread
  }

  assert.ok((await graph.getState(await run())).values.outputs.ticketing, 'the checkpointer stores each run')
  return { run, close }
}
