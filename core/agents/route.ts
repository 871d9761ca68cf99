import { isSeverityAtLeast, type Severity } from '../rules/severity.ts'
import type { AgentEntry, Registry } from './registry.ts'
import { Schedule } from './schedule.ts'

export interface Routing {
  severity: Severity
  reason: string
  route: readonly string[]
  /** In LLM mode, the severity that the rules computed. */
  rule_severity?: Severity
}

/** A rule-based routing that the model can still amend. Neither method rejects when the model fails. */
export interface PendingLlmRouting {
  /** The agents that run whatever the model answers. */
  readonly requiredAgents: readonly string[]
  /** The current routing. */
  readonly routing: Routing
  /** Calls the severity router. Resolves to false if its reply is unusable, in which case there is nothing to plan. */
  route(signal: AbortSignal): Promise<boolean>
  plan(signal: AbortSignal): Promise<boolean>
}

/** Returns `names`, followed by their transitive dependencies. */
function addDependencies(names: Iterable<string>, registry: Registry): Set<string> {
  const closure = new Set(names)
  // A Set's iterator also visits the elements that are added during iteration.
  for (const name of closure) for (const dependency of registry.get(name)!.dependsOn) closure.add(dependency)
  return closure
}

/** Returns the agents that the rules select at `severity`, in registry order. */
export function computeRoute(severity: Severity, registry: Registry): string[] {
  const isSelected = (entry: AgentEntry): boolean => entry.required || isSeverityAtLeast(severity, entry.minSeverity)
  const selectedNames = [...registry.values()].filter(isSelected).map(({ name }) => name)
  const routed = addDependencies(selectedNames, registry)
  return [...registry.keys()].filter((name) => routed.has(name))
}

/**
 * Converts `requestedNames` to a valid route: drops unknown and duplicate names, adds dependencies, and at each step
 * takes the earliest-listed agent whose dependencies are already in the route.
 * @example
 * normalizeRoute(['ticketing', 'bogus', 'policy'], registry) // ['policy', 'analysis', 'ticketing']
 */
export function normalizeRoute(requestedNames: readonly string[], registry: Registry): string[] {
  const knownNames = requestedNames.filter((name) => registry.has(name))
  const schedule = new Schedule([...addDependencies(knownNames, registry)], registry, new Set())
  const route: string[] = []
  while (!schedule.finished) {
    const { name } = schedule.takeReady(1)[0]!.entry
    schedule.settle(name, true)
    route.push(name)
  }
  return route
}
