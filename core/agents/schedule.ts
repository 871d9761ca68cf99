import type { AgentEntry, Registry } from './registry.ts'

export interface ReadyAgent {
  entry: AgentEntry
  /** The dependencies that did not complete. If there are any, the agent is skipped. */
  blockedBy: string[]
}

interface PendingAgent {
  entry: AgentEntry
  routeIndex: number
  pendingDependencyCount: number
}

/**
 * Tracks which agents of a run can start. It is mutable, and each step costs time proportional to one agent's edges.
 * Copying it at each step would take quadratic time on large graphs.
 */
export class Schedule {
  readonly #registry: Registry
  readonly #done: { has(name: string): boolean }
  readonly #active = new Set<string>()
  /** The agents that have ended, and whether each completed. */
  readonly #ended = new Map<string, boolean>()
  #ready!: PendingAgent[]
  #dependents!: Map<string, PendingAgent[]>

  /** `route` must hold the dependencies of its agents, unless those are `done` already. */
  constructor(route: readonly string[], registry: Registry, done: { has(name: string): boolean }) {
    this.#registry = registry
    this.#done = done
    this.setRoute(route)
  }

  /** Changes the route. Agents that have started or ended are left as they are. */
  setRoute(route: readonly string[]): void {
    this.#ready = []
    this.#dependents = new Map()
    route.forEach((name, routeIndex) => {
      if (this.#active.has(name) || this.#hasEnded(name)) return
      const pending: PendingAgent = { entry: this.#registry.get(name)!, routeIndex, pendingDependencyCount: 0 }
      for (const dependency of pending.entry.dependsOn) {
        if (this.#hasEnded(dependency)) continue
        pending.pendingDependencyCount += 1
        this.#dependents.getOrInsertComputed(dependency, () => []).push(pending)
      }
      if (pending.pendingDependencyCount === 0) this.#ready.push(pending)
    })
  }

  #hasEnded(name: string): boolean {
    return this.#ended.has(name) || (this.#done.has(name) && !this.#active.has(name))
  }

  get active(): ReadonlySet<string> {
    return this.#active
  }

  get finished(): boolean {
    return this.#active.size === 0 && this.#ready.length === 0
  }

  /** Marks ready agents as active and returns them in route order, so that at most `concurrency` are active. */
  takeReady(concurrency: number): ReadyAgent[] {
    return this.#ready.splice(0, concurrency - this.#active.size).map(({ entry }) => {
      this.#active.add(entry.name)
      return { entry, blockedBy: entry.dependsOn.filter((name) => this.#ended.get(name) === false) }
    })
  }

  settle(name: string, completed: boolean): void {
    this.#active.delete(name)
    this.#ended.set(name, completed)
    for (const pending of this.#dependents.get(name) ?? []) {
      if (--pending.pendingDependencyCount > 0) continue
      this.#ready.splice(this.#ready.findLastIndex(({ routeIndex }) => routeIndex < pending.routeIndex) + 1, 0, pending)
    }
  }
}
