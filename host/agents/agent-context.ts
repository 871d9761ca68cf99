import type { AgentContext, LoadedAgent } from '../../core/agents/agent.ts'
import type { AgentState, FetchInit, FetchResponse, Model, Permissions } from '../../core/agents/capabilities.ts'
import type { ToolRequest, ToolResult } from '../../core/agents/tool.ts'
import type { Batch } from '../../core/batches/batch.ts'
import type { Config } from '../../core/config/config.ts'
import type { BatchMetadata, Detections } from '../../core/detections/detections.ts'
import type { AgentsConfig } from '../../core/rules/rules-config.ts'
import type { Outputs, Run } from '../../core/runs/run.ts'
import { AndonError, InvalidInput } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import type { Logger } from '../../core/util/logger.ts'
import { createValidator, prefixIssuePaths } from '../../core/util/schema.ts'
import { createAgentLog } from './agent-log.ts'

/** The state that all agents of one run share. */
export interface RunScope {
  readonly run: Run
  /** The id range and metadata of a batch run. */
  readonly batch?: Pick<Batch, 'minId' | 'maxId' | 'metadata'>
  /** The text of a question. */
  readonly query?: string
  readonly config: Config
  readonly detections: Detections
  readonly outputs: Outputs
  readonly logger: Logger
  /** Present in LLM mode. */
  readonly modelAccess?: { getAgentModel(call: AgentCall): Model }
  /** Present in a question. */
  callTool?(call: AgentCall, request: ToolRequest): Promise<ToolResult>
  /** Adds to the result's `warnings`. */
  warn(message: string): void
  appendJournalEntry(agent: string | undefined, state: string, detail?: JsonObject): void
}

/** One call of one agent. */
export interface AgentCall {
  readonly scope: RunScope
  readonly entry: LoadedAgent
  readonly permissions: Permissions
  readonly abort: AbortController
}

/** The capabilities that other components implement. Each is called only for an agent that has the permission. */
export interface Providers {
  llm(call: AgentCall): Model
  prompt(call: AgentCall, section: string): string
  state(call: AgentCall): AgentState
  /** Must restrict each request, redirects included, to `call.permissions.http`. */
  fetch(call: AgentCall, url: string, init?: FetchInit): Promise<FetchResponse>
  secret(call: AgentCall, name: string): string
}

const validateFilter = createValidator({
  type: 'object',
  additionalProperties: false,
  properties: { label: { type: 'string' }, minConfidence: { type: 'number' }, limit: { type: 'integer', minimum: 0 } },
})

/** Checks every permission. Capabilities are created on access, since most agents use few of them. */
export class PermissionCheckedContext implements AgentContext {
  readonly agentName: string
  readonly useCaseId: string
  readonly runId: string
  readonly idempotencyKey: string
  readonly minId: string | null
  readonly maxId: string | null
  readonly batch: BatchMetadata | null
  readonly config: AgentsConfig
  readonly agentConfig: JsonObject
  readonly #call: AgentCall
  readonly #providers: Providers
  #log: AgentContext['log'] | undefined

  constructor(call: AgentCall, providers: Providers) {
    const { scope, entry } = call
    const { id, input } = scope.run
    this.agentName = entry.name
    this.useCaseId = scope.config.shared.use_case_id
    this.runId = id
    this.idempotencyKey = `${input.key}:${entry.name}`
    this.minId = scope.batch?.minId?.toString() ?? null
    this.maxId = scope.batch?.maxId?.toString() ?? null
    this.batch = scope.batch?.metadata ?? null
    this.config = scope.config.shared
    this.agentConfig = entry.agentConfig
    this.#call = call
    this.#providers = providers
  }

  get query(): string | null {
    return this.#call.scope.query ?? null
  }

  get signal(): AbortSignal {
    return this.#call.abort.signal
  }

  get log(): AgentContext['log'] {
    const { scope } = this.#call
    return (this.#log ??= createAgentLog(scope.logger.child({ run_id: this.runId, agent: this.agentName }), (line) =>
      scope.appendJournalEntry(this.agentName, 'agent.log', line),
    ))
  }

  get upstreamResults(): Record<string, JsonObject> {
    const { entry, scope } = this.#call
    return Object.fromEntries(entry.dependsOn.map((name) => [name, scope.outputs.get(name) ?? {}]))
  }

  get upstream(): AgentContext['upstream'] {
    const { entry, scope } = this.#call
    return (name) => (entry.dependsOn.includes(name) ? scope.outputs.get(name) : undefined)
  }

  get prompt(): AgentContext['prompt'] {
    return (section = this.#call.entry.promptSection) => this.#providers.prompt(this.#call, section)
  }

  get detections(): Detections {
    const getPermitted = (): Detections => this.#requirePermission('detections').scope.detections
    return {
      summary: async () => getPermitted().summary(),
      list: async (filter = {}) => {
        const issues = validateFilter(filter)
        if (issues.length > 0) throw new InvalidInput(prefixIssuePaths(['filter'], issues))
        return getPermitted().list(filter)
      },
    }
  }

  get llm(): Model {
    if (this.#call.permissions.llm) return this.#providers.llm(this.#call)
    const complete = (): Promise<never> => Promise.reject(this.#createPermissionError('the "llm" permission'))
    return { available: false, complete }
  }

  get state(): AgentState {
    const getPermitted = (): AgentState => this.#providers.state(this.#requirePermission('state'))
    return { get: async (key) => getPermitted().get(key), set: async (key, value) => getPermitted().set(key, value) }
  }

  get fetch(): AgentContext['fetch'] {
    return async (url, init) => {
      if (!this.#call.permissions.http?.length) throw this.#createPermissionError('the "http" permission')
      return this.#providers.fetch(this.#call, url, init)
    }
  }

  get secret(): AgentContext['secret'] {
    return (name) => {
      if (this.#call.permissions.secrets?.includes(name)) return this.#providers.secret(this.#call, name)
      throw this.#createPermissionError(`the "secrets" permission for ${JSON.stringify(name)}`)
    }
  }

  get tools(): AgentContext['tools'] {
    const { scope, entry } = this.#call
    return {
      call: async (name, args = {}) => {
        if (scope.callTool && entry.tools?.includes(name)) return scope.callTool(this.#call, { name, arguments: args })
        const message = `The agent "${entry.name}" may not call ${JSON.stringify(name)}; a domain's entry lists its tools`
        throw new AndonError('PermissionDenied', message)
      },
    }
  }

  #requirePermission(permission: 'detections' | 'state'): AgentCall {
    if (this.#call.permissions[permission]) return this.#call
    throw this.#createPermissionError(`the "${permission}" permission`)
  }

  #createPermissionError(missingPermission: string): AndonError {
    const message = `The agent "${this.agentName}" lacks ${missingPermission}; add it to the permissions in its package.json or, if it has them, in its entry of agents.yaml`
    return new AndonError('PermissionDenied', message)
  }
}
