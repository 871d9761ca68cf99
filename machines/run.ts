import { assign, enqueueActions, setup, type DoneActorEvent } from 'xstate'
import type { AgentEntry, Registry } from '../core/agents/registry.ts'
import type { PendingLlmRouting, Routing } from '../core/agents/route.ts'
import { Schedule } from '../core/agents/schedule.ts'
import type { RunError } from '../core/runs/run.ts'
import type { SerializedError } from '../core/util/errors.ts'
import type { JsonObject } from '../core/util/json.ts'
import { agentMachine, unblockedAgentMachine, type AgentMachineOutput } from './agent.ts'
import { PendingEffect, type Effect, type EffectEvent } from './effect.ts'
import { goalMachine, type LoopInput } from './goal.ts'

/** The result of routing: which agents run, and how each is called. */
export interface AgentPlan {
  registry: Registry
  /** Selects and orders the agents. Without this and `llmRouting`, every agent in `registry` runs. */
  routing?: Routing
  /** A routing that a model may still amend. */
  llmRouting?: PendingLlmRouting
  /** The router failed and `routing` is a fallback. The agents run, and the run ends in `error`. */
  routerError?: SerializedError
  /** The agents whose outputs are already stored. They do not run again. */
  completedAgents: { has(agent: string): boolean }
  concurrency: number
  getTimeoutMs(entry: AgentEntry): number | null
  callAgent(agent: string, abort: AbortController): Promise<void>
}

/** A run either routes to a graph of agents or executes a tool-calling loop. */
export type RunMachineInput = {
  onStateEntered: (agent: string | undefined, state: string, detail?: JsonObject) => void
  /** Ends the run as soon as it starts. */
  initialError?: RunError
} & ({ route: Effect<AgentPlan>; loop?: undefined } | { loop: LoopInput; route?: undefined })

export interface RunMachineOutput {
  routing?: Routing
  /** The errors of the run itself, then those of the agents in registry order. */
  errors: RunError[]
  retryable: boolean
}

interface RunContext {
  input: RunMachineInput
  effect: PendingEffect
  plan?: AgentPlan
  routing?: Routing
  schedule?: Schedule
  runErrors: RunError[]
  /** Mutated like `schedule`, because a copy for each agent would take quadratic time. */
  agentErrors: Map<string, RunError>
  retryable: boolean
}

type RunEvent =
  | { type: 'start' }
  | { type: 'cancel' }
  | { type: 'agent.waits'; agent: string; waiting: boolean }
  | EffectEvent<AgentPlan | boolean>
  | DoneActorEvent<AgentMachineOutput, string>

const CANCELLED: RunError = {
  agent: 'pipeline',
  status: 'failed',
  type: 'RunCancelled',
  message: 'The run was cancelled',
}

const getActorId = (agent: string): string => `agent:${agent}`
const journalState = (state: string) => ({ type: 'journalState', params: state }) as const
const getPlan = (event: RunEvent): AgentPlan | undefined =>
  event.type === 'effect.done' && typeof event.value === 'object' ? event.value : undefined

function toRunFailure(agent: string, { type, message, retryable }: SerializedError): Partial<RunContext> {
  return { retryable, runErrors: [{ agent, status: 'failed', type, message }] }
}

function schedulePlan(plan: AgentPlan): Partial<RunContext> {
  const { registry, llmRouting, routing = llmRouting?.routing, routerError, completedAgents, concurrency } = plan
  // Required agents start before the model answers, unless agents run one at a time and the model decides their order.
  const agents = llmRouting
    ? concurrency > 1
      ? llmRouting.requiredAgents
      : []
    : (routing?.route ?? [...registry.keys()])
  const schedule = new Schedule(agents, registry, completedAgents)
  return routerError ? { plan, routing, schedule, ...toRunFailure('router', routerError) } : { plan, routing, schedule }
}

function toOutput({ plan, routing, runErrors, agentErrors, retryable }: RunContext): RunMachineOutput {
  const ordered = agentErrors.size > 0 ? [...plan!.registry.keys()].flatMap((name) => agentErrors.get(name) ?? []) : []
  return { routing, errors: [...runErrors, ...ordered], retryable: retryable && !runErrors.includes(CANCELLED) }
}

/**
 * The lifecycle of a run of any kind: `queued`, `running`, then `completed` or `error`. It spawns an actor for each agent.
 *
 * @example
 * const actor = createActor(runMachine, { input }).start()
 * actor.send({ type: 'start' })
 * const { errors } = await toPromise(actor)
 */
export const runMachine = setup({
  types: {
    input: {} as RunMachineInput,
    context: {} as RunContext,
    events: {} as RunEvent,
    output: {} as RunMachineOutput,
  },
  actors: { agent: agentMachine, unblockedAgent: unblockedAgentMachine, loop: goalMachine },
  actions: {
    journalState: ({ context }, state: string) => context.input.onStateEntered(undefined, state),
    beginRouting: ({ context: { effect, input } }) => effect.begin(input.route!),
    beginModelRequest: ({ context: { effect, plan } }, step: 'route' | 'plan') =>
      effect.begin(({ signal }) => plan!.llmRouting![step](signal)),
    endEffect: ({ context }) => context.effect.end(),
    recordInitialError: assign({ runErrors: ({ context }) => [context.input.initialError!] }),
    recordLoopError: assign((_args, error: SerializedError) => toRunFailure('pipeline', error)),
    recordRouterError: assign((_args, error: SerializedError) => toRunFailure('router', error)),
    recordCancellation: assign({ runErrors: ({ context }) => [...context.runErrors, CANCELLED] }),
    schedulePlan: assign(({ event }) => schedulePlan(getPlan(event)!)),
    applyLlmRouting: assign(({ context: { plan, schedule } }) => {
      const { routing } = plan!.llmRouting!
      schedule!.setRoute(routing.route)
      return { routing }
    }),
    forwardModelWait: enqueueActions(({ context, event, enqueue }) => {
      if (event.type !== 'agent.waits' || !context.schedule?.active.has(event.agent)) return
      enqueue.sendTo(getActorId(event.agent), { type: event.waiting ? 'pauseTimeout' : 'resumeTimeout' })
    }),
    spawnReadyAgents: enqueueActions(({ context: { input, plan, schedule }, enqueue }) => {
      if (!plan) return
      for (const { entry, blockedBy } of schedule!.takeReady(plan.concurrency)) {
        const { name, module, retries } = entry
        const call: Effect<void> = (abort) => plan.callAgent(name, abort)
        const timeoutMs = plan.getTimeoutMs(entry)
        enqueue.spawnChild(blockedBy.length > 0 ? 'agent' : 'unblockedAgent', {
          id: getActorId(name),
          input: {
            name,
            module,
            retries,
            blockedBy,
            timeoutMs,
            call,
            onStateEntered: input.onStateEntered,
          },
        })
      }
    }),
    settleAgent: enqueueActions(({ context, event, enqueue }) => {
      const { name, error, retryable } = (event as DoneActorEvent<AgentMachineOutput>).output
      context.schedule!.settle(name, !error)
      if (error) context.agentErrors.set(name, error)
      if (retryable) enqueue.assign({ retryable })
      // Each spawn copies the map of children, so ended actors must be removed from it.
      enqueue.stopChild(getActorId(name))
    }),
    cancelAgents: enqueueActions(({ context, enqueue }) => {
      for (const name of context.schedule?.active ?? []) enqueue.sendTo(getActorId(name), { type: 'cancel' })
    }),
  },
  guards: {
    hasInitialError: ({ context }) => context.input.initialError !== undefined,
    hasLoop: ({ context }) => context.input.loop !== undefined,
    hasLlmRouting: ({ event }) => getPlan(event)?.llmRouting !== undefined,
    isReplyUsable: ({ event }) => event.type === 'effect.done' && event.value === true,
    allCompleted: ({ context }) =>
      context.runErrors.length + context.agentErrors.size === 0 && context.schedule!.finished,
    allEnded: ({ context }) => context.schedule?.finished ?? true,
    noneActive: ({ context }) => !context.schedule?.active.size,
  },
}).createMachine({
  id: 'run',
  context: ({ input, self }) => ({
    input,
    effect: new PendingEffect(self),
    runErrors: [],
    agentErrors: new Map(),
    retryable: false,
  }),
  output: ({ context }) => toOutput(context),
  initial: 'queued',
  states: {
    // The store journals this state, because a queued run has no actor.
    queued: {
      on: {
        start: [
          { guard: 'hasInitialError', target: 'error', actions: 'recordInitialError' },
          { guard: 'hasLoop', target: 'running.looping' },
          'running',
        ],
        cancel: { target: 'error', actions: 'recordCancellation' },
      },
    },
    running: {
      initial: 'routing',
      on: {
        cancel: { target: '.cancelling', actions: 'recordCancellation' },
        'agent.waits': { actions: 'forwardModelWait' },
      },
      states: {
        routing: {
          entry: [journalState('running.routing'), 'beginRouting'],
          exit: 'endEffect',
          on: {
            'effect.done': [
              { guard: 'hasLlmRouting', target: 'modelRouting', actions: 'schedulePlan' },
              { target: 'executing', actions: 'schedulePlan' },
            ],
            'effect.failed': {
              target: 'executing',
              actions: { type: 'recordRouterError', params: ({ event }) => event.error },
            },
          },
        },
        modelRouting: {
          entry: [
            journalState('running.modelRouting'),
            { type: 'beginModelRequest', params: 'route' },
            'spawnReadyAgents',
          ],
          exit: 'endEffect',
          on: {
            'xstate.done.actor.*': { actions: ['settleAgent', 'spawnReadyAgents'] },
            'effect.*': [
              { guard: 'isReplyUsable', target: 'planning' },
              { target: 'executing', actions: 'applyLlmRouting' },
            ],
          },
        },
        planning: {
          entry: [journalState('running.planning'), { type: 'beginModelRequest', params: 'plan' }],
          exit: 'endEffect',
          on: {
            'xstate.done.actor.*': { actions: ['settleAgent', 'spawnReadyAgents'] },
            'effect.*': { target: 'executing', actions: 'applyLlmRouting' },
          },
        },
        executing: {
          entry: [journalState('running.executing'), 'spawnReadyAgents'],
          on: { 'xstate.done.actor.*': { actions: ['settleAgent', 'spawnReadyAgents'] } },
          always: [
            { guard: 'allCompleted', target: '#run.completed' },
            { guard: 'allEnded', target: '#run.error' },
          ],
        },
        looping: {
          invoke: {
            id: 'loop',
            src: 'loop',
            input: ({ context }: { context: RunContext }) => context.input.loop!,
            onDone: [
              { guard: ({ event }) => event.output.error === undefined, target: '#run.completed' },
              {
                target: '#run.error',
                actions: { type: 'recordLoopError', params: ({ event }) => event.output.error! },
              },
            ],
          },
        },
        cancelling: {
          entry: [journalState('running.cancelling'), 'cancelAgents'],
          on: { 'xstate.done.actor.*': { actions: 'settleAgent' }, cancel: {} },
          always: { guard: 'noneActive', target: '#run.error' },
        },
      },
    },
    // These states are journalled with the run's outcome, in one write.
    completed: { type: 'final' },
    error: { type: 'final' },
  },
})
