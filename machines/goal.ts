import { assign, setup } from 'xstate'
import { MAX_TURNS, type Goal } from '../core/goals/goal.ts'
import type { Transcript } from '../core/goals/transcript.ts'
import type { SerializedError } from '../core/util/errors.ts'
import { PendingEffect, type Effect, type EffectEvent } from './effect.ts'

/** `run`: the next tool call may execute. `wait`: it needs approval. `settled`: it has a result without executing. */
export type ToolCallDecision = 'run' | 'wait' | 'settled'

/** The effects append to `transcript`, and the machine's guards read it. */
export interface LoopInput {
  goal: Goal
  transcript: Transcript
  callTimeoutMs: number
  requestModelTurn: Effect<void>
  checkToolCall: Effect<ToolCallDecision>
  executeToolCall: Effect<void>
  /** Records a timeout as the result of the next tool call. */
  recordCallTimeout(): void
  /** Resolves once the transcript is on disk. */
  saveTranscript: Effect<void>
  onStateEntered(state: string): void
}

export interface LoopContext {
  input: LoopInput
  effect: PendingEffect
  error?: SerializedError
}

type EffectName = 'requestModelTurn' | 'checkToolCall' | 'executeToolCall' | 'saveTranscript'

const createPermanentError = (type: string, message: string): SerializedError => ({ type, message, retryable: false })
const journalState = (state: string) => ({ type: 'journalState', params: state }) as const
const beginEffect = (name: EffectName) => ({ type: 'beginEffect', params: name }) as const

/**
 * The tool-calling loop of a goal or a task, within the run's `running` state. It starts by reading the transcript, so
 * a new actor resumes where the last one stopped, after an approval or a crash.
 */
export const goalMachine = setup({
  types: {
    input: {} as LoopInput,
    context: {} as LoopContext,
    events: {} as EffectEvent<unknown> | { type: 'timeout' },
    output: {} as { error?: SerializedError },
  },
  actions: {
    journalState: ({ context }, state: string) => context.input.onStateEntered(state),
    beginEffect: ({ context: { effect, input } }, name: EffectName) =>
      effect.begin(input[name], name === 'checkToolCall' || name === 'executeToolCall' ? input.callTimeoutMs : null),
    endEffect: ({ context }) => context.effect.end(),
    recordCallTimeout: ({ context }) => context.input.recordCallTimeout(),
    recordError: assign({ error: ({ event }) => (event.type === 'effect.failed' ? event.error : undefined) }),
    recordCallError: assign({
      error: ({ context }) =>
        createPermanentError('TaskFailed', context.input.transcript.turns[0]!.steps[0]!.result!.text),
    }),
    recordStuck: assign({
      error: createPermanentError(
        'GoalStuck',
        'The model kept making the same calls with the same results; reword the goal',
      ),
    }),
    recordTurnLimit: assign({
      error: ({ context: { input } }) =>
        createPermanentError(
          'IterationLimit',
          `The goal was not met in ${input.transcript.turnCount} turns; go on with another`,
        ),
    }),
  },
  guards: {
    hasOpenCall: ({ context }) => context.input.transcript.pendingSteps.length > 0,
    hasConclusion: ({ context }) => context.input.transcript.conclusion !== undefined,
    isTask: ({ context }) => context.input.goal.call !== undefined,
    // A helpdesk goal continues without its model instead.
    isRepeating: ({ context: { input } }) => !input.goal.helpdesk && input.transcript.isStuck,
    hasReachedMaxTurns: ({ context: { input } }) => input.transcript.turnCount >= MAX_TURNS[input.goal.agentType],
    canExecute: ({ event }) => event.type === 'effect.done' && event.value === 'run',
    needsApproval: ({ event }) => event.type === 'effect.done' && event.value === 'wait',
  },
}).createMachine({
  id: 'goal',
  context: ({ input, self }) => ({ input, effect: new PendingEffect(self) }),
  output: ({ context }) => ({ error: context.error }),
  initial: 'deciding',
  on: { 'effect.failed': { target: '.failed', actions: 'recordError' } },
  states: {
    deciding: {
      always: [
        { guard: 'hasOpenCall', target: 'checking' },
        { guard: 'hasConclusion', target: 'concluded' },
        { guard: 'isTask', target: 'failed', actions: 'recordCallError' },
        { guard: 'isRepeating', target: 'stuck', actions: 'recordStuck' },
        { guard: 'hasReachedMaxTurns', target: 'outOfTurns', actions: 'recordTurnLimit' },
        'thinking',
      ],
    },
    thinking: {
      entry: [journalState('thinking'), beginEffect('requestModelTurn')],
      exit: 'endEffect',
      on: { 'effect.done': 'deciding' },
    },
    checking: {
      entry: [journalState('checking'), beginEffect('checkToolCall')],
      exit: 'endEffect',
      on: {
        timeout: { target: 'saving', actions: 'recordCallTimeout' },
        'effect.done': [
          { guard: 'canExecute', target: 'calling' },
          { guard: 'needsApproval', target: 'awaitingApproval' },
          'deciding',
        ],
      },
    },
    // The host stops the actor in this state, and starts a new one after the decision.
    awaitingApproval: { entry: journalState('awaitingApproval') },
    calling: {
      entry: [journalState('calling'), beginEffect('executeToolCall')],
      exit: 'endEffect',
      on: { timeout: { target: 'saving', actions: 'recordCallTimeout' }, 'effect.done': 'saving' },
    },
    saving: {
      entry: [journalState('saving'), beginEffect('saveTranscript')],
      exit: 'endEffect',
      on: { 'effect.done': 'deciding' },
    },
    concluded: { type: 'final' },
    stuck: { type: 'final' },
    outOfTurns: { type: 'final' },
    failed: { type: 'final' },
  },
})
