export interface ComponentHealth {
  /** `unknown` until the component is first used; `off` if the settings disable it. */
  state: 'ok' | 'down' | 'unknown' | 'off'
  detail?: string
}

export interface Readiness {
  /** Whether the host accepts new runs. */
  ready: boolean
  store: ComponentHealth
  broker: ComponentHealth
  storage: ComponentHealth
  model: ComponentHealth
  /** `down` while the files on disk are not valid, and the last good configuration is in use. */
  config: ComponentHealth
  /** `down` while a periodic task, such as pruning, fails. */
  maintenance: ComponentHealth
}

export function toComponentHealth(error: string | undefined): ComponentHealth {
  return error === undefined ? { state: 'ok' } : { state: 'down', detail: error }
}

/** The shutdown order: sources of new work, the runs, clients that wait for runs, services that runs use, the store. */
const STAGES = ['intake', 'engine', 'answers', 'services', 'store'] as const

/** Closes the started components, stage by stage. A failure is rethrown after all components have been closed. */
export class Shutdown {
  readonly #components = new Map<(typeof STAGES)[number], Closable[]>()
  #completion: Promise<void> | undefined

  add<Component extends Closable>(stage: (typeof STAGES)[number], component: Component): Component {
    this.#components.getOrInsert(stage, []).push(component)
    return component
  }

  run(): Promise<void> {
    return (this.#completion ??= this.#closeAll())
  }

  async #closeAll(): Promise<void> {
    const outcomes: PromiseSettledResult<unknown>[] = []
    for (const stage of STAGES) {
      const closing = this.#components.get(stage)?.map((component) => component.close()) ?? []
      outcomes.push(...(await Promise.allSettled(closing)))
    }
    const failure = outcomes.find((outcome) => outcome.status === 'rejected')
    if (failure) throw failure.reason
  }
}

export interface Closable {
  close(): Promise<void>
}
