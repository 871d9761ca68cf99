import { assign, createMachine, setup } from 'xstate'
import { getPluginPackageName } from '../core/agents/registry.ts'
import type { RunError } from '../core/runs/run.ts'
import { computeBackoffMs, type RetryPolicy } from '../core/util/backoff.ts'
import type { SerializedError } from '../core/util/errors.ts'
import type { JsonObject } from '../core/util/json.ts'
import { PendingEffect, type Effect, type EffectEvent } from './effect.ts'

const RETRY_POLICY: RetryPolicy = { initialDelayMs: 250, maxDelayMs: 5000 }

export interface AgentInput {
  name: string
  module: string
  /** The dependencies that did not complete. If there are any, the agent is skipped. */
  blockedBy: readonly string[]
  retries: number
  timeoutMs: number | null
  call: Effect<void>
  onStateEntered(agent: string, state: string, detail?: JsonObject): void
}

/** `error` is absent if the agent completed. */
export interface AgentMachineOutput {
  name: string
  error?: RunError
  retryable?: boolean
}

export interface AgentMachineContext {
  input: AgentInput
  attempt: number
  error?: SerializedError
  call: PendingEffect
}

const CANCELLED: SerializedError = { type: 'RunCancelled', message: 'The run was cancelled', retryable: false }

function createTimeoutError({ name, module, timeoutMs }: AgentInput): SerializedError {
  const message = `The agent "${name}" did not finish within ${timeoutMs! / 1000} s; raise its timeout_seconds if it needs longer`
  const plugin = getPluginPackageName(module)
  const pluginHint = plugin ? `, or have the plugin ${plugin} checked for an endless loop or wait` : ''
  return { type: 'AgentTimeout', message: message + pluginHint, retryable: false }
}

function toOutput({ input: { name, blockedBy }, error }: AgentMachineContext): AgentMachineOutput {
  if (blockedBy.length > 0) {
    const message = `Skipped because ${blockedBy.join(', ')} did not complete`
    return {
      name,
      error: { agent: name, status: 'skipped', type: 'dependency_failure', message, dependencies: blockedBy },
    }
  }
  if (!error) return { name }
  return {
    name,
    error: { agent: name, status: 'failed', type: error.type, message: error.message },
    retryable: error.retryable,
  }
}

const journalState = (state: string) => ({ type: 'journalState', params: state }) as const

/** Calls one agent, with its timeout and retries. A run spawns one actor for each agent, so this is on the hot path. */
export const agentMachine = setup({
  types: {
    input: {} as AgentInput,
    context: {} as AgentMachineContext,
    events: {} as EffectEvent<void> | { type: 'cancel' | 'timeout' | 'pauseTimeout' | 'resumeTimeout' },
    output: {} as AgentMachineOutput,
  },
  actions: {
    journalState: ({ context: { input, error } }, state: string) =>
      input.onStateEntered(input.name, state, error && { type: error.type, message: error.message }),
    beginCall: ({ context: { call, input } }) => call.begin(input.call, input.timeoutMs),
    endCall: ({ context }) => context.call.end(),
    pauseTimeout: ({ context }) => context.call.pauseTimeout(),
    resumeTimeout: ({ context }) => context.call.resumeTimeout(),
    recordError: assign({ error: ({ event }) => (event.type === 'effect.failed' ? event.error : CANCELLED) }),
    recordTimeout: assign({ error: ({ context }) => createTimeoutError(context.input) }),
    incrementAttempt: assign({ attempt: ({ context }) => context.attempt + 1, error: undefined }),
  },
  guards: {
    isBlocked: ({ context }) => context.input.blockedBy.length > 0,
    canRetry: ({ context }) => context.attempt < context.input.retries,
  },
  delays: { backoff: ({ context }) => computeBackoffMs(RETRY_POLICY, context.attempt) },
}).createMachine({
  id: 'agent',
  context: ({ input, self }) => ({ input, attempt: 0, call: new PendingEffect(self) }),
  output: ({ context }) => toOutput(context),
  initial: 'ready',
  states: {
    ready: { always: [{ guard: 'isBlocked', target: 'skipped' }, 'running'] },
    running: {
      entry: [journalState('running'), 'beginCall'],
      exit: 'endCall',
      on: {
        'effect.done': 'completed',
        'effect.failed': [
          { guard: 'canRetry', target: 'retrying', actions: 'recordError' },
          { target: 'failed', actions: 'recordError' },
        ],
        timeout: [
          { guard: 'canRetry', target: 'retrying', actions: 'recordTimeout' },
          { target: 'timedOut', actions: 'recordTimeout' },
        ],
        cancel: { target: 'cancelled', actions: 'recordError' },
        // Time spent waiting for a model slot does not count towards the agent's timeout.
        pauseTimeout: { actions: 'pauseTimeout' },
        resumeTimeout: { actions: 'resumeTimeout' },
      },
    },
    retrying: {
      entry: journalState('retrying'),
      after: { backoff: { target: 'running', actions: 'incrementAttempt' } },
      on: { cancel: { target: 'cancelled', actions: 'recordError' } },
    },
    completed: { type: 'final', entry: journalState('completed') },
    failed: { type: 'final', entry: journalState('failed') },
    timedOut: { type: 'final', entry: journalState('timedOut') },
    skipped: { type: 'final', entry: journalState('skipped') },
    cancelled: { type: 'final', entry: journalState('cancelled') },
  },
})

/**
 * `agentMachine` for an agent with an empty `blockedBy`. It starts in `running`, which saves a tenth of a run's CPU
 * time.
 */
export const unblockedAgentMachine = createMachine(
  { ...agentMachine.config, initial: 'running' } as never,
  agentMachine.implementations as never,
) as unknown as typeof agentMachine
