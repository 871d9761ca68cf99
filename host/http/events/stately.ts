import type { AnyStateMachine, StateValue } from 'xstate'
import type { JournalEntry } from '../../../core/runs/run.ts'
import type { JournalEvent } from '../../../core/views/run-views.ts'
import {
  toStatechart,
  listDescendantStates,
  type ChartState,
  type ChartTransition,
} from '../../../core/views/statechart.ts'
import { agentMachine } from '../../../machines/agent.ts'
import { runMachine } from '../../../machines/run.ts'

/** The version of `@statelyai/inspect` whose format this is. */
const FORMAT_VERSION = '0.7.2'
// Beyond this, the oldest unfinished run is evicted, and registered again at its next transition.
const MAX_TRACKED_RUNS = 10_000

interface MachineDescription {
  id: string
  definition: string
  initial: string
  states: Map<string, ChartState>
  transitions: ChartTransition[]
}

function describeMachine(machine: AnyStateMachine): MachineDescription {
  const { id, root, transitions } = toStatechart(machine)
  const replaceFunction = (_key: string, value: unknown): unknown =>
    typeof value === 'function' ? { type: value.name } : value
  const states = new Map(listDescendantStates(root).map((state) => [state.path, state]))
  const definition = JSON.stringify(machine.config, replaceFunction)
  return { id, definition, initial: root.initial!, states, transitions }
}

const isWithin = (path: string, ancestor: string): boolean => `${path}.`.startsWith(`${ancestor}.`)

/** The journal stores states, not events, so this returns '' unless exactly one event type causes the transition. */
function findEventType({ transitions }: MachineDescription, from: string, to: string): string {
  const candidates = transitions.filter((each) => isWithin(from, each.from) && isWithin(to, each.to))
  const events = new Set(candidates.map(({ event }) => event))
  return events.size === 1 ? [...events][0]! : ''
}

function createSnapshot(description: MachineDescription, path: string, context: object = {}): object {
  const value = (path.split('.') as StateValue[]).reduceRight((inner, key) => ({ [key as string]: inner }))
  return { status: description.states.get(path)!.final ? 'done' : 'active', value, context }
}

/** Makes a translator from journal rows to Stately's inspection events, for one stream. */
export function createStatelyTranslator(): (event: JournalEvent) => object[] {
  const machines = { run: describeMachine(runMachine), agent: describeMachine(agentMachine) }
  /** The state of each actor that the stream has registered, by run id and then by session id. */
  const statesByRun = new Map<string, Map<string, string>>()

  function translate(runId: string, { at, agent, state, detail }: JournalEntry): object[] {
    const description = agent === undefined ? machines.run : machines.agent
    if (!description.states.has(state)) return []
    const rootId = JSON.stringify([runId])
    const sessionId = agent === undefined ? rootId : JSON.stringify([runId, agent])
    const common = { _version: FORMAT_VERSION, id: null, createdAt: String(at), rootId }
    const actors = statesByRun.getOrInsertComputed(runId, () => new Map<string, string>())
    const events: object[] = []
    const registerActor = (session: string, machine: MachineDescription, name: string, parentId?: string): void => {
      if (actors.has(session)) return
      actors.set(session, machine.initial)
      const snapshot = createSnapshot(machine, machine.initial)
      const actor = { name, parentId, definition: machine.definition, snapshot }
      events.push({ type: '@xstate.actor', ...common, sessionId: session, ...actor })
    }
    registerActor(rootId, machines.run, runId)
    if (agent !== undefined) registerActor(sessionId, description, agent, rootId)

    const event = { type: findEventType(description, actors.get(sessionId)!, state) }
    if (event.type) events.push({ type: '@xstate.event', ...common, sessionId, event })
    const snapshot = createSnapshot(description, state, detail)
    events.push({ type: '@xstate.snapshot', ...common, sessionId, event, snapshot })
    actors.set(sessionId, state)
    if (agent === undefined && description.states.get(state)!.final) statesByRun.delete(runId)
    if (statesByRun.size > MAX_TRACKED_RUNS) statesByRun.delete(statesByRun.keys().next().value!)
    return events
  }

  return ({ runId, kind, entries }) =>
    kind === 'batch' ? (JSON.parse(entries) as JournalEntry[]).flatMap((entry) => translate(runId, entry)) : []
}
