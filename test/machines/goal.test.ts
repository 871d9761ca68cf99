import t from 'tap'
import { toPromise, waitFor } from 'xstate'
import { MAX_TURNS } from '../../core/goals/goal.ts'
import { goalMachine } from '../../machines/goal.ts'
import { createCoverage, createPendingEffect } from './coverage.ts'

const coverage = createCoverage(goalMachine)

/** By default the model asks for one tool call, which is allowed, and then concludes. */
function startLoop({ goal = {}, transcript: initial = {}, ...effects } = {}) {
  const transcript = { pendingSteps: [], turnCount: 0, ...initial }
  const states = []
  const actor = coverage.startActor({
    goal: { agentType: 'analysis', ...goal },
    transcript,
    callTimeoutMs: 60_000,
    async requestModelTurn() {
      if (transcript.turnCount++ === 0) transcript.pendingSteps.push('call')
      else transcript.conclusion = 'achieved'
    },
    checkToolCall: async () => 'run',
    executeToolCall: async () => transcript.pendingSteps.pop(),
    recordCallTimeout: () => states.push(`${transcript.pendingSteps.pop()} timed out`),
    saveTranscript: async () => {},
    onStateEntered: (state) => states.push(state),
    ...effects,
  })
  return { actor, states, transcript }
}

t.test('a tool call is checked, executed and saved before the next model turn', async (t) => {
  const { actor, states } = startLoop()
  t.strictSame(await toPromise(actor), { error: undefined })
  t.strictSame(states, ['thinking', 'checking', 'calling', 'saving', 'thinking'])
})

t.test('a tool call that its check settles is not executed', async (t) => {
  const loop = startLoop({ checkToolCall: async () => loop.transcript.pendingSteps.pop() && 'settled' })
  await toPromise(loop.actor)
  t.strictSame(loop.states, ['thinking', 'checking', 'thinking'])
})

t.test('a resumed loop starts at its pending call, and stops if that needs approval', async (t) => {
  const { actor, states } = startLoop({ transcript: { pendingSteps: ['call'] }, checkToolCall: async () => 'wait' })
  await waitFor(actor, (snapshot) => snapshot.matches('awaitingApproval'))
  t.strictSame(states, ['checking', 'awaitingApproval'])
})

for (const effect of ['checkToolCall', 'executeToolCall']) {
  t.test(`a timeout in ${effect} aborts it and becomes the call's result`, async (t) => {
    const signals = []
    const { actor, states } = startLoop({ callTimeoutMs: 1, [effect]: createPendingEffect(signals) })
    t.strictSame(await toPromise(actor), { error: undefined })
    t.strictSame(states.slice(-3), ['call timed out', 'saving', 'thinking'])
    t.equal(signals[0].aborted, true)
  })
}

const FAILED_TURN = { steps: [{ result: { text: 'no such tool' } }] }
for (const [title, type, options] of [
  ['a failed effect', 'RangeError', { requestModelTurn: () => Promise.reject(new RangeError('no')) }],
  ['a task without a conclusion', 'TaskFailed', { goal: { call: {} }, transcript: { turns: [FAILED_TURN] } }],
  ['a model that repeats itself', 'GoalStuck', { transcript: { isStuck: true } }],
  ['the turn limit', 'IterationLimit', { transcript: { turnCount: MAX_TURNS.analysis } }],
] as const) {
  t.test(`${title} ends the loop with ${type}`, async (t) => {
    t.match((await toPromise(startLoop(options).actor)).error, { type, retryable: false })
  })
}

t.test('a helpdesk goal takes another turn when its model repeats itself', async (t) => {
  const { actor, states } = startLoop({ goal: { helpdesk: {} }, transcript: { isStuck: true, turnCount: 1 } })
  t.strictSame(await toPromise(actor), { error: undefined })
  t.strictSame(states, ['thinking'])
})

t.test('the tests visit every state and transition of the goal machine', async (t) => {
  t.strictSame(coverage.listUnvisited(), [])
})
