import type { BatchMetadata } from '../detections/detections.ts'
import type { AgentsConfig } from '../rules/rules-config.ts'
import type { JsonObject } from '../util/json.ts'
import type { Logger } from '../util/logger.ts'
import type { Capabilities, Permissions } from './capabilities.ts'
import type { AgentEntry } from './registry.ts'

/** The input and the capabilities of one agent call. */
export interface AgentContext extends Capabilities {
  /** The name that this agent is registered under. */
  readonly agentName: string
  readonly useCaseId: string
  readonly runId: string
  /** The same each time this agent is called for this run, also after a restart. Pass it on with side effects. */
  readonly idempotencyKey: string
  /** The run covers `minId < id <= maxId`. Decimal strings, since ids can be too large for a number. */
  readonly minId: string | null
  readonly maxId: string | null
  readonly batch: BatchMetadata | null
  /** The question if this is a domain's agent, and otherwise null. */
  readonly query: string | null
  readonly config: AgentsConfig
  /** The block of `agents.yaml` that is named after this agent, with the defaults of a plugin's `configSchema`. */
  readonly agentConfig: JsonObject
  /** The outputs of this agent's declared dependencies, by name. */
  readonly upstreamResults: Readonly<Record<string, JsonObject>>
  upstream(name: string): JsonObject | undefined
  /** A section of the use case's prompt file; by default this agent's `prompt_section`. */
  prompt(section?: string): string
  readonly log: Omit<Logger, 'child'>
  /** Aborted when the call times out or its run is cancelled. */
  readonly signal: AbortSignal
}

/**
 * @example
 * const counter: Agent = {
 *   permissions: { detections: true },
 *   run: async (context) => ({ rows: (await context.detections.list()).length }),
 * }
 */
export interface Agent {
  run(context: AgentContext): JsonObject | Promise<JsonObject>
  readonly description?: string
  /** The agent's permissions. `permissions` in its registry entry replaces them. */
  readonly permissions?: Permissions
  /** The timeout unless the registry entry sets one; default 30. Null if each operation has its own timeout. */
  readonly timeoutSeconds?: number | null
}

/** Loads the agents of one kind of `module`. */
export interface AgentSource {
  /** Resolves to undefined if `entry.module` is of another kind. Throws if the module fails to load. */
  load(entry: AgentEntry, agentConfig: JsonObject): Promise<Agent | undefined>
}

export interface LoadedAgent extends AgentEntry {
  agent: Agent
  /** The agent's block of `agents.yaml`. */
  agentConfig: JsonObject
}
