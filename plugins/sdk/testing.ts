import type { AgentContext } from '../../core/agents/agent.ts'
import type { CompletionRequest, FetchInit, FetchResponse, Model } from '../../core/agents/capabilities.ts'
import type { Detection } from '../../core/detections/detections.ts'
import { createInlineDetections } from '../../core/detections/inline-detections.ts'
import type { AgentsConfig } from '../../core/rules/rules-config.ts'
import { getOwnValue, parseJson, stringifyJson, type JsonObject } from '../../core/util/json.ts'

type PassedFields = 'agentName' | 'runId' | 'idempotencyKey' | 'minId' | 'maxId' | 'batch' | 'agentConfig' | 'signal'

export interface TestInput extends Partial<Pick<AgentContext, PassedFields | 'upstreamResults' | 'query' | 'tools'>> {
  detections?: readonly Detection[]
  config?: Partial<AgentsConfig>
  /** The prompt text by section name. */
  prompts?: Record<string, string>
  secrets?: Record<string, string>
  /** Values as JSON text. Give several contexts the same map to test across runs. */
  state?: Map<string, string>
  /** Mocks the model. Without it, `llm.available` is false. */
  complete?: (request: CompletionRequest) => unknown
  /** Mocks `fetch`. It can return a `Response`. */
  fetch?: (url: string, init?: FetchInit) => FetchResponse | Promise<FetchResponse>
}

export interface TestContext extends AgentContext {
  readonly logs: { level: string; message: string; fields?: object }[]
}

const DEFAULT_CONFIG: AgentsConfig = {
  use_case_id: 'test',
  analysis: { min_confidence: 0.5, max_detections_per_run: 500 },
  policy: { critical_classes: ['Rupture', 'Disconnect'], non_actionable_classes: [], alert_threshold: 0.7 },
  evidence: {},
  ticketing: { priority_rules: {} },
  fallback: { default_action: 'MONITOR' },
}

function throwMissingInput(inputName: string): never {
  throw new Error(`testContext was given no ${inputName}`)
}

/**
 * A context for unit tests, which accesses only the mocks in `input`. It has no sandbox and checks no permission:
 * `andon plugin test` does both.
 *
 * @example
 * const output = await run(testContext({ detections: [{ label: 'Rupture', confidence: 0.9 }] }))
 */
export function testContext(input: TestInput = {}): TestContext {
  const { agentName = 'test', runId = 'test-run', upstreamResults = {}, state = new Map<string, string>() } = input
  const { complete, fetch = () => throwMissingInput('fetch') } = input
  const config = { ...structuredClone(DEFAULT_CONFIG), ...input.config }
  const logs: TestContext['logs'] = []
  const createLog =
    (level: string) =>
    (first: string | object, message: string = ''): void =>
      void logs.push(typeof first === 'string' ? { level, message: first } : { level, message, fields: first })
  return {
    agentName,
    useCaseId: config.use_case_id,
    runId,
    idempotencyKey: input.idempotencyKey ?? `${runId}:${agentName}`,
    minId: input.minId ?? null,
    maxId: input.maxId ?? null,
    batch: input.batch ?? null,
    query: input.query ?? null,
    tools: input.tools ?? { call: async () => throwMissingInput('tools') },
    config,
    agentConfig: input.agentConfig ?? {},
    upstreamResults,
    upstream: (name): JsonObject | undefined => getOwnValue(upstreamResults, name),
    prompt: (section = agentName.toUpperCase()) =>
      getOwnValue(input.prompts, section) ?? throwMissingInput(`prompt ${section}`),
    logs,
    log: { debug: createLog('debug'), info: createLog('info'), warn: createLog('warn'), error: createLog('error') },
    signal: input.signal ?? new AbortController().signal,
    detections: createInlineDetections(input.detections ?? []),
    llm: {
      available: complete !== undefined,
      complete: async (request: CompletionRequest) => (complete ?? throwMissingInput('complete'))(request),
    } as Model,
    state: {
      get: async (key) => (state.has(key) ? parseJson(state.get(key)!) : undefined),
      async set(key, value) {
        if (value === undefined || value === null) state.delete(key)
        else state.set(key, stringifyJson(value))
      },
    },
    fetch: async (url, init) => fetch(url, init),
    secret: (name) => getOwnValue(input.secrets, name) ?? throwMissingInput(`secret ${name}`),
  }
}
