import t from 'tap'
import { SimulatedClock, toPromise, waitFor } from 'xstate'
import { getShortestPaths } from 'xstate/graph'
import { AndonError } from '../../core/util/errors.ts'
import { agentMachine } from '../../machines/agent.ts'
import { createCoverage, createPendingEffect } from './coverage.ts'

const coverage = createCoverage(agentMachine)
const ERROR = { type: 'FetchError', message: 'refused', retryable: true }
const INPUT = { name: 'drift', module: 'drift', blockedBy: [], retries: 0, timeoutMs: null, onStateEntered() {} }

function startAgent(input) {
  const [states, signals, clock] = [[], [], new SimulatedClock()]
  const onStateEntered = (_agent, state) => states.push(state)
  const actor = coverage.startActor(
    { ...INPUT, call: createPendingEffect(signals), onStateEntered, ...input },
    { clock },
  )
  return { actor, states, signals, clock }
}

t.test('every path without retries ends in a final state, and only `completed` has no error', async (t) => {
  const events = [
    { type: 'effect.done' },
    { type: 'effect.failed', error: ERROR },
    { type: 'timeout' },
    { type: 'cancel' },
  ]
  const options = { events, input: { ...INPUT, timeoutMs: 1000 }, serializeState: ({ value }) => value }
  const errorTypes = getShortestPaths(agentMachine, options)
    .filter(({ state }) => state.status === 'done')
    .map(({ state }) => [state.value, state.output.error?.type])
  t.strictSame(Object.fromEntries(errorTypes), {
    completed: undefined,
    failed: 'FetchError',
    timedOut: 'AgentTimeout',
    cancelled: 'RunCancelled',
  })
})

t.test('an agent with a failed dependency is skipped without a call', async (t) => {
  const { actor, states, signals } = startAgent({ blockedBy: ['policy'] })
  t.match((await toPromise(actor)).error, { status: 'skipped', dependencies: ['policy'] })
  t.strictSame([states, signals], [['skipped'], []])
})

t.test('a call that fails is repeated after a backoff, and its success clears the error', async (t) => {
  let callCount = 0
  const call = async () => (++callCount === 1 ? Promise.reject(new Error('first')) : undefined)
  const { actor, states, clock } = startAgent({ retries: 1, call })
  await waitFor(actor, (snapshot) => snapshot.matches('retrying'))
  clock.increment(249)
  t.equal(callCount, 1)
  clock.increment(1)
  t.strictSame(await toPromise(actor), { name: 'drift' })
  t.strictSame(states, ['running', 'retrying', 'running', 'completed'])
})

t.test('a call that fails with no retries left reports whether its error is retryable', async (t) => {
  const { actor } = startAgent({ call: () => Promise.reject(new AndonError('FetchError', 'refused', ERROR)) })
  const error = { agent: 'drift', status: 'failed', type: 'FetchError', message: 'refused' }
  t.strictSame(await toPromise(actor), { name: 'drift', error, retryable: true })
})

t.test('a timeout aborts the call, and ends the agent once its retries are used', async (t) => {
  const { actor, states, signals, clock } = startAgent({ retries: 1, timeoutMs: 1 })
  await waitFor(actor, (snapshot) => snapshot.matches('retrying'))
  clock.increment(250)
  t.equal((await toPromise(actor)).error.type, 'AgentTimeout')
  t.strictSame(states, ['running', 'retrying', 'running', 'timedOut'])
  t.strictSame(
    signals.map(({ aborted }) => aborted),
    [true, true],
  )
})

t.test('a paused timeout does not fire before that of an agent that started later', async (t) => {
  const paused = startAgent({ timeoutMs: 1 })
  paused.actor.send({ type: 'pauseTimeout' })
  await toPromise(startAgent({ timeoutMs: 5 }).actor)
  t.strictSame(paused.states, ['running'])
  paused.actor.send({ type: 'resumeTimeout' })
  t.equal((await toPromise(paused.actor)).error.type, 'AgentTimeout')
})

t.test('a cancellation ends an agent that is running or waiting to retry', async (t) => {
  const running = startAgent({})
  const retrying = startAgent({ retries: 1 })
  retrying.actor.send({ type: 'effect.failed', error: ERROR })
  for (const { actor } of [running, retrying]) actor.send({ type: 'cancel' })
  t.strictSame(running.states, ['running', 'cancelled'])
  t.strictSame(retrying.states, ['running', 'retrying', 'cancelled'])
  t.equal(running.signals[0].aborted, true)
})

t.test('the tests visit every state and transition of the agent machine', async (t) => {
  t.strictSame(coverage.listUnvisited(), [])
})
