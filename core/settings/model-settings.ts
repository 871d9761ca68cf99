import { isJsonObject, type JsonObject } from '../util/json.ts'
import { choice, httpUrl, integer, number, text, type Setting, type SettingValues } from './setting-parsers.ts'

const RESERVED_BODY_KEYS = 'model messages tools response_format stream max_tokens max_completion_tokens'.split(' ')

const parseExtraBody: Setting<JsonObject> = (rawValue = '{}') => {
  try {
    const body: unknown = JSON.parse(rawValue)
    if (isJsonObject(body) && !RESERVED_BODY_KEYS.some((key) => key in body)) return body
  } catch {
    // Invalid JSON gets the same error as any other invalid value.
  }
  throw new Error(`a JSON object without the keys that Andon sets itself (${RESERVED_BODY_KEYS.join(', ')})`)
}

export const MODEL_SETTINGS = {
  LLM_BASE_URL: httpUrl(undefined),
  LLM_MODEL_NAME: text(undefined),
  LLM_API_KEY: text(undefined),
  LLM_PLANNER: choice(['structured', 'tools']),
  LLM_MAX_TOKENS: integer(1024, 1, 1_000_000),
  LLM_CONTEXT_TOKENS: integer(4096, 512, 10_000_000),
  LLM_AGENT_TOKEN_BUDGET: integer(32_768, 1, 100_000_000),
  LLM_TIMEOUT_SECONDS: number(60, 0.001, 86_400),
  LLM_RUN_BUDGET_SECONDS: number(120, 0.001, 86_400),
  LLM_CONCURRENCY: integer(4, 1, 1000),
  LLM_EXTRA_BODY: parseExtraBody,
}

export type ModelSettings = SettingValues<typeof MODEL_SETTINGS>

/** Returns an error message for each setting that `LLM_MODE=llm` cannot use. */
export function listModelConflicts(settings: ModelSettings): string[] {
  const { LLM_BASE_URL: url, LLM_MODEL_NAME: name, LLM_API_KEY: key } = settings
  const hasCredentials = url && (new URL(url).username || new URL(url).password)
  return [
    !url && 'LLM_MODE=llm needs LLM_BASE_URL, such as http://127.0.0.1:8000/v3 or http://127.0.0.1:11434/v1',
    !name && 'LLM_MODE=llm needs LLM_MODEL_NAME, the name that the server knows the model by',
    hasCredentials && 'LLM_BASE_URL must not contain credentials; use LLM_API_KEY',
    key && /[^ -~]/.test(key) && 'LLM_API_KEY must be one line of ASCII characters',
  ].flatMap((message) => message || [])
}
