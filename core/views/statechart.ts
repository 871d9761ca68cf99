import type { AnyStateMachine, AnyStateNode, AnyTransitionDefinition } from 'xstate'

export interface ChartState {
  /** The state's name in the journal, such as `running.routing`. */
  path: string
  name: string
  final: boolean
  /** The path of the child that is entered first. */
  initial?: string
  children: ChartState[]
}

export interface ChartTransition {
  from: string
  to: string
  /** Empty for a transition that needs no event. */
  event: string
  guard?: string
}

/** A machine's structure as plain data. */
export interface Statechart {
  id: string
  root: ChartState
  transitions: ChartTransition[]
}

const getStatePath = (node: AnyStateNode): string => node.path.join('.')

function toChartState(node: AnyStateNode): ChartState {
  const [initial] = node.type === 'compound' ? node.initial.target : []
  return {
    path: getStatePath(node),
    name: node.key,
    final: node.type === 'final',
    initial: initial && getStatePath(initial),
    children: Object.values(node.states).map(toChartState),
  }
}

function getGuardName({ guard }: AnyTransitionDefinition): string | undefined {
  return typeof guard === 'string' ? guard : (guard as { type?: string } | undefined)?.type
}

function listTransitions(node: AnyStateNode): ChartTransition[] {
  const own = [...[...node.transitions.values()].flat(), ...(node.always ?? [])].flatMap((transition) =>
    (transition.target ?? []).map((target) => ({
      from: getStatePath(node),
      to: getStatePath(target),
      event: transition.eventType,
      guard: getGuardName(transition),
    })),
  )
  return [...own, ...Object.values(node.states).flatMap(listTransitions)]
}

export function toStatechart({ id, root }: AnyStateMachine): Statechart {
  return { id, root: toChartState(root), transitions: listTransitions(root) }
}

/** Lists `machine` and the machines that it spawns, transitively. Only the first machine with each id is kept. */
export function listMachines(machine: AnyStateMachine): AnyStateMachine[] {
  const spawned = Object.values(machine.implementations.actors).filter((logic) => 'root' in logic)
  const all = [machine, ...(spawned as AnyStateMachine[]).flatMap(listMachines)]
  return all.filter(({ id }, index) => all.findIndex((other) => other.id === id) === index)
}

/** Lists the descendants in pre-order. */
export function listDescendantStates({ children }: ChartState): ChartState[] {
  return children.flatMap((child) => [child, ...listDescendantStates(child)])
}

/** Lists one arrow per pair of states, with a label for each transition between them. */
export function listArrows({ transitions }: Statechart): { from: string; to: string; labels: string[] }[] {
  const arrows = new Map<string, { from: string; to: string; labels: string[] }>()
  for (const { from, to, event, guard } of transitions) {
    const arrow = arrows.get(`${from} ${to}`) ?? { from, to, labels: [] }
    const eventLabel = event.replace(/^xstate\.after\.([^.]+)\..*/, 'after $1').replace(/^xstate\./, '')
    const label = [eventLabel, guard && `[${guard}]`].filter(Boolean).join(' ')
    if (label) arrow.labels.push(label)
    arrows.set(`${from} ${to}`, arrow)
  }
  return [...arrows.values()]
}
