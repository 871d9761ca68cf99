import { AndonError } from '../util/errors.ts'
import { isJsonObject, stringifyJson } from '../util/json.ts'
import { truncateText } from '../util/text.ts'

/** Estimates without a tokenizer: prose has about four bytes per token, and JSON with numbers about three. */
export function estimateTokens(text: string): number {
  return Math.ceil(Buffer.byteLength(text) / 3)
}

/** Returns JSON with `<` escaped, since servers read a label such as `<|im_end|>` as the end of the message. */
export function serializePromptData(data: unknown): string {
  return stringifyJson(data).replaceAll('<', '\\u003c')
}

const TRUNCATION_STEPS = [
  { items: 50, keys: 200, text: 4000 },
  { items: 20, keys: 100, text: 1000 },
  { items: 10, keys: 50, text: 400 },
  { items: 5, keys: 30, text: 200 },
  { items: 2, keys: 20, text: 100 },
  { items: 1, keys: 12, text: 40 },
] as const
type TruncationLimits = (typeof TRUNCATION_STEPS)[number]

function truncateValue(value: unknown, limits: TruncationLimits): unknown {
  if (typeof value === 'string') return truncateText(value, limits.text)
  if (Array.isArray(value)) {
    const kept = value.slice(0, limits.items).map((item) => truncateValue(item, limits))
    return value.length > kept.length ? [...kept, `… ${value.length - kept.length} more`] : kept
  }
  if (!isJsonObject(value)) return value
  const keys = Object.keys(value)
  const kept = keys.slice(0, limits.keys).map((key) => [truncateText(key, 100), truncateValue(value[key], limits)])
  if (keys.length > kept.length) kept.push(['…', `${keys.length - kept.length} more`])
  return Object.fromEntries(kept)
}

export function createPromptTooLongError(): AndonError {
  const hint = 'shorten it, or raise LLM_CONTEXT_TOKENS to the context that the server has'
  return new AndonError('ModelBudgetExceeded', `The prompt does not fit the model's context; ${hint}`)
}

/** Serializes `data` within `maxTokens`. Lists and strings are truncated, with a marker, only as far as needed. */
export function fitPromptData(data: unknown, maxTokens: number): string {
  let text = serializePromptData(data)
  for (let step = 0; estimateTokens(text) > maxTokens; step++) {
    const limits = TRUNCATION_STEPS[step]
    if (!limits) throw createPromptTooLongError()
    text = serializePromptData(truncateValue(data, limits))
  }
  return text
}
