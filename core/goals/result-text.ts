import { fitPromptData } from '../llm/prompt-data.ts'
import { parseJson } from '../util/json.ts'
import { truncateText } from '../util/text.ts'

export const MAX_RESULT_LENGTH = 32_000
const MAX_PARSED_LENGTH = 4 * 1024 * 1024

/** Returns a quarter of `promptTokens`, converted to characters at three per token. */
export function getMaxResultLength(promptTokens: number): number {
  return Math.min(Math.max(Math.floor(promptTokens * 0.75), 400), MAX_RESULT_LENGTH)
}

export function truncateWithNotice(text: string, maxLength: number): string {
  return text.length > maxLength ? `${truncateText(text, maxLength)} [cut; ${text.length} characters in all]` : text
}

/** Truncates `text` to about `maxLength`. In JSON it shortens the arrays, so that the last keys are kept. */
export function truncateResult(text: string, maxLength: number): string {
  if (text.length <= maxLength || text.length > MAX_PARSED_LENGTH || !/^\s*[[{]/.test(text))
    return truncateWithNotice(text, maxLength)
  try {
    return fitPromptData(parseJson(text), maxLength / 3)
  } catch {
    return truncateWithNotice(text, maxLength)
  }
}
