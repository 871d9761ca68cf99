import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { startGoals } from '../targets/andon-goals.ts'
import { createSqliteCheckpointer } from '../targets/langgraph.ts'
import { measureThroughput } from '../harness/measure.ts'
import type { Suite } from '../harness/suite.ts'

const STEPS = 19
const SUM = (STEPS * (STEPS - 1)) / 2

/** The model of both targets: it calls the tool STEPS times, then replies with the sum of the results. */
function getModelReply(messages) {
  const results = messages.filter(({ role }) => role === 'tool')
  const isDone = results.length === STEPS
  return {
    role: 'assistant',
    content: isDone ? String(results.reduce((sum, { content }) => sum + Number(content), 0)) : '',
    toolCalls: isDone ? [] : [{ id: `call${results.length}`, name: 'echo', arguments: { number: results.length } }],
  }
}

async function startAndonLoop(directory: string) {
  const { goals, close } = await startGoals(directory, getModelReply, { readOnly: true })
  const run = async () => (await goals.waitForResult((await goals.submit('bench', { query: 'Add' })).run_id)).answer
  return { run, close }
}

/** Two bare nodes over plain messages, which is less work than LangGraph's own agent and message classes do. */
async function startLangGraphLoop(directory: string) {
  const { Annotation, END, START, StateGraph } = await import('@langchain/langgraph')
  const { checkpointer, close } = await createSqliteCheckpointer(directory)
  const messages = Annotation({
    reducer: (current: object[], update: object[]) => current.concat(update),
    default: () => [],
  })
  const toToolResult = ({ id, arguments: args }) => ({ role: 'tool', callId: id, content: String(args.number) })
  const graph = new StateGraph(Annotation.Root({ messages }))
    .addNode('model', (state) => ({ messages: [getModelReply(state.messages)] }))
    .addNode('tools', (state) => ({ messages: state.messages.at(-1).toolCalls.map(toToolResult) }))
    .addEdge(START, 'model')
    .addConditionalEdges('model', (state) => (state.messages.at(-1).toolCalls.length > 0 ? 'tools' : END))
    .addEdge('tools', 'model')
    .compile({ checkpointer })
  async function run() {
    const thread = { configurable: { thread_id: randomUUID() }, recursionLimit: 100 }
    return (await graph.invoke({ messages: [{ role: 'user', content: 'Add' }] }, thread)).messages.at(-1).content
  }
  return { run, close }
}

const createTarget = (start, inFlight) => async (directory) => {
  const { run, close } = await start(directory)
  async function measure() {
    const measurements = await measureThroughput(async () => assert.equal(await run(), String(SUM)), {
      inFlight,
      seconds: 2,
    })
    return { 'µs/step': 1e6 / measurements['runs/s'] / STEPS, 'CPU µs/step': measurements['CPU µs/run'] / STEPS }
  }
  return { measure, close }
}

export default {
  description: `goals of ${STEPS} steps, each an instant model turn and tool call; Andon fsyncs every step, and LangGraph.js does not`,
  targets: {
    'Andon, 16 in flight': createTarget(startAndonLoop, 16),
    'LangGraph.js, 16 in flight': createTarget(startLangGraphLoop, 16),
    'Andon, 1 in flight': createTarget(startAndonLoop, 1),
    'LangGraph.js, 1 in flight': createTarget(startLangGraphLoop, 1),
  },
  ratios: [16, 1].flatMap((count) =>
    ['µs/step', 'CPU µs/step'].map((metric) => ({
      metric,
      numerator: `Andon, ${count} in flight`,
      denominator: `LangGraph.js, ${count} in flight`,
      maximum: 0.5,
    })),
  ),
} satisfies Suite
