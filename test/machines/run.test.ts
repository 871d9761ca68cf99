import t from 'tap'
import { toPromise } from 'xstate'
import { runMachine } from '../../machines/run.ts'
import { waitUntil } from '../support/wait-until.ts'
import { createCoverage, createPendingEffect } from './coverage.ts'

const coverage = createCoverage(runMachine)
const GRAPH = { policy: [], analysis: [], ticketing: ['policy', 'analysis'] }
const registry = new Map(
  Object.entries(GRAPH).map(([name, dependsOn]) => [name, { name, module: name, dependsOn, retries: 0 }]),
)
const listErrors = ({ errors }) => errors.map(({ agent, type }) => `${agent}: ${type}`)

/** `planOverrides` changes the plan that routing returns. `states` collects the run's journal, without its agents'. */
function startRun(planOverrides = {}, input = {}, eventType = 'start') {
  const [states, calls] = [[], []]
  const callAgent = async (name) => void calls.push(name)
  const plan = {
    registry,
    completedAgents: new Set(),
    concurrency: 4,
    getTimeoutMs: () => null,
    callAgent,
    ...planOverrides,
  }
  const onStateEntered = (agent, state) => agent ?? states.push(state.replace('running.', ''))
  const actor = coverage.startActor({ route: async () => plan, onStateEntered, ...input })
  actor.send({ type: eventType })
  return { actor, states, calls, output: toPromise(actor) }
}

t.test('agents run in graph order, except those that completed in an earlier attempt', async (t) => {
  const { states, calls, output } = startRun({ completedAgents: new Set(['analysis']) })
  t.strictSame(await output, { routing: undefined, errors: [], retryable: false })
  t.strictSame(
    [states, calls],
    [
      ['routing', 'executing'],
      ['policy', 'ticketing'],
    ],
  )
})

t.test('a failed agent skips its dependents, and errors come in registry order', async (t) => {
  const { output } = startRun({ callAgent: async (name) => name === 'analysis' && Promise.reject(new TypeError('no')) })
  t.strictSame(listErrors(await output), ['analysis: TypeError', 'ticketing: dependency_failure'])
})

t.test('an initial error, or a cancellation while queued, ends the run without routing', async (t) => {
  const invalid = startRun({}, { initialError: { agent: 'pipeline', type: 'InvalidInput' } })
  const cancelled = startRun({}, {}, 'cancel')
  t.strictSame(listErrors(await invalid.output), ['pipeline: InvalidInput'])
  t.strictSame(listErrors(await cancelled.output), ['pipeline: RunCancelled'])
  t.strictSame([invalid.states, cancelled.states], [[], []])
})

t.test('a fallback routing runs its agents, and the run still ends with the router error', async (t) => {
  const routerError = { type: 'StorageConnectionError', message: 'refused', retryable: true }
  const { calls, output } = startRun({ routing: { route: ['policy'] }, routerError })
  t.strictSame(
    [listErrors(await output), (await output).retryable, calls],
    [['router: StorageConnectionError'], true, ['policy']],
  )
})

t.test('a routing that rejects ends the run without agents', async (t) => {
  const { calls, output } = startRun({}, { route: () => Promise.reject(new RangeError('no')) })
  t.strictSame([listErrors(await output), calls], [['router: RangeError'], []])
})

t.test('required agents run while the model routes and plans, and its route adds the rest', async (t) => {
  const [routeReply, planReply, analysisCall] = [0, 1, 2].map(() => Promise.withResolvers())
  const llmRouting = {
    requiredAgents: ['policy', 'analysis'],
    routing: { route: ['policy', 'analysis'] },
    route: () => routeReply.promise,
    plan: () => planReply.promise,
  }
  const calls = []
  const callAgent = async (name) => calls.push(name) && name === 'analysis' && analysisCall.promise
  const { actor, states, output } = startRun({ llmRouting, callAgent })
  const countAgentActors = () => Object.keys(actor.getSnapshot().children).length
  await waitUntil(() => calls.length === 2 && countAgentActors() === 1)
  routeReply.resolve(true)
  await waitUntil(() => states.includes('planning'))
  analysisCall.resolve()
  await waitUntil(() => countAgentActors() === 0)
  llmRouting.routing = { route: Object.keys(GRAPH) }
  planReply.resolve(true)
  t.strictSame(await output, { routing: llmRouting.routing, errors: [], retryable: false })
  t.strictSame([states, calls], [['routing', 'modelRouting', 'planning', 'executing'], Object.keys(GRAPH)])
})

t.test('an unusable reply of the model skips planning', async (t) => {
  const llmRouting = { requiredAgents: [], routing: { route: ['policy'] }, route: async () => false }
  const { states, calls, output } = startRun({ llmRouting })
  await output
  t.strictSame([states, calls], [['routing', 'modelRouting', 'executing'], ['policy']])
})

t.test('an agent that waits for the model has its timeout paused', async (t) => {
  const callAgent = (name, abort) => {
    if (name === 'policy') queueMicrotask(() => run.actor.send({ type: 'agent.waits', agent: name, waiting: true }))
    return createPendingEffect()(abort)
  }
  const run = startRun({
    callAgent,
    getTimeoutMs: ({ name }) => (name === 'policy' ? 1 : 5),
    routing: { route: ['policy', 'analysis'] },
  })
  await waitUntil(() => Object.keys(run.actor.getSnapshot().children).join() === 'agent:policy')
  run.actor.send({ type: 'cancel' })
  t.strictSame(listErrors(await run.output), [
    'pipeline: RunCancelled',
    'policy: RunCancelled',
    'analysis: AgentTimeout',
  ])
})

t.test('a cancellation aborts the agents in flight, and a second one adds no error', async (t) => {
  const signals = []
  const onStateEntered = (_agent, state) => state === 'running.cancelling' && actor.send({ type: 'cancel' })
  const { actor, output } = startRun(
    { callAgent: (_name, abort) => createPendingEffect(signals)(abort) },
    { onStateEntered },
  )
  await waitUntil(() => signals.length === 2)
  actor.send({ type: 'cancel' })
  t.strictSame(listErrors(await output), ['pipeline: RunCancelled', 'policy: RunCancelled', 'analysis: RunCancelled'])
  t.ok(signals.every(({ aborted }) => aborted))
})

t.test('a run with a loop ends as its loop does', async (t) => {
  const startLoopRun = (transcript) => {
    const loop = { goal: {}, transcript: { pendingSteps: [], ...transcript }, onStateEntered() {} }
    return startRun({}, { route: undefined, loop }).output
  }
  t.strictSame(listErrors(await startLoopRun({ conclusion: 'achieved' })), [])
  t.strictSame(listErrors(await startLoopRun({ isStuck: true })), ['pipeline: GoalStuck'])
})

t.test('the tests visit every state and transition of the run machine', async (t) => {
  t.strictSame(coverage.listUnvisited(), [])
})
