import { createActor } from 'xstate'
import { toDirectedGraph } from 'xstate/graph'

function describeTransition({ source, eventType, guard, target = [] }) {
  const guardName = typeof guard === 'function' ? '(inline)' : (guard ?? '')
  return `${source.id} on "${eventType}" [${guardName}] -> ${target.map(({ id }) => id).join()}`
}

function listNodes(node) {
  return [node, ...node.children.flatMap(listNodes)]
}

/** Records the transitions that actors of `machine` take, for comparison with the machine's graph. */
export function createCoverage(machine) {
  const nodes = listNodes(toDirectedGraph(machine)).map(({ stateNode }) => stateNode)
  const transitions = nodes.flatMap((node) => [...node.transitions.values(), node.always ?? []].flat())
  const unvisited = new Set([...nodes.map(({ id }) => id), ...transitions.map(describeTransition)])

  function inspect({ type, snapshot, _transitions: taken }) {
    if (type !== '@xstate.microstep' && type !== '@xstate.snapshot') return
    for (const transition of taken ?? []) unvisited.delete(describeTransition(transition))
    for (const { id } of [...snapshot._nodes, ...(taken ?? []).map(({ source }) => source)]) unvisited.delete(id)
  }

  return {
    startActor: (input, options = {}) => createActor(machine, { input, inspect, ...options }).start(),
    /** Returns the states and transitions that no actor has visited. */
    listUnvisited: () => [...unvisited],
  }
}

/** An effect that stays pending. It records its abort signal in `signals`. */
export const createPendingEffect =
  (signals = []) =>
  ({ signal }) =>
    new Promise(() => signals.push(signal))
