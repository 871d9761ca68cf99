import type { Detections } from '../detections/detections.ts'
import type { JsonObject } from '../util/json.ts'
import type { ToolResult } from './tool.ts'

export const permissionsSchema = {
  type: 'object',
  additionalProperties: false,
  properties: {
    detections: { type: 'boolean' },
    llm: { type: 'boolean' },
    state: { type: 'boolean' },
    http: { type: 'array', items: { type: 'string' } },
    secrets: { type: 'array', items: { type: 'string' } },
  },
} as const

/** The permissions of an agent. An absent permission is denied. */
export interface Permissions {
  detections?: boolean
  llm?: boolean
  state?: boolean
  /** The `host:port` endpoints that `fetch` may connect to. */
  http?: string[]
  /** The names of the environment variables that `secret` may read. */
  secrets?: string[]
}

export interface CompletionRequest {
  prompt: string
  /** Sent as JSON, apart from the instructions. Long lists and texts are shortened to fit the model's context. */
  data?: unknown
  /** The maximum length of the reply. Defaults to `LLM_MAX_TOKENS`. */
  maxTokens?: number
  /** A JSON Schema. With it, the reply is a matching object; without it, text. */
  schema?: JsonObject
}

export interface Model {
  /** False in fallback mode. */
  readonly available: boolean
  complete(request: CompletionRequest & { schema: JsonObject }): Promise<JsonObject>
  complete(request: CompletionRequest): Promise<string>
}

/** An agent's own durable key-value store. Values are JSON, and null deletes a key. */
export interface AgentState {
  get(key: string): Promise<unknown>
  set(key: string, value: unknown): Promise<void>
}

export interface FetchInit {
  method?: string
  headers?: Record<string, string>
  body?: string
  signal?: AbortSignal
}

export interface FetchResponse {
  readonly ok: boolean
  readonly status: number
  readonly url: string
  readonly headers: { get(name: string): string | null } & Iterable<[name: string, value: string]>
  text(): Promise<string>
  json(): Promise<unknown>
}

/** Each member needs the permission of its name; `fetch` needs `http`, and `secret` needs `secrets`. */
export interface Capabilities {
  readonly detections: Detections
  readonly llm: Model
  readonly state: AgentState
  fetch(url: string, init?: FetchInit): Promise<FetchResponse>
  secret(name: string): string
  /** A domain's agent can call the `tools` of its entry. A failed call resolves to a result with `isError`. */
  readonly tools: { call(name: string, args?: JsonObject): Promise<ToolResult> }
}
