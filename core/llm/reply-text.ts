import { exceedsDepth, parseJson } from '../util/json.ts'

const REASONING_START = /<think>|<thought>|\[THINK\]/
const REASONING_END = /<\/think>|<\/thought>|\[\/THINK\]/

/** Splits a reply at the end of its reasoning. Some chat templates open the block themselves, in the prompt. */
function splitReasoning(content: string): { answer: string; unclosed: string } {
  const rest = content.split(REASONING_END).at(-1)!
  const startOffset = rest.search(REASONING_START)
  if (startOffset < 0) return { answer: rest, unclosed: '' }
  return { answer: rest.slice(0, startOffset), unclosed: rest.slice(startOffset) }
}

export function stripReasoning(content: string): string {
  return splitReasoning(content).answer.trim()
}

/** Returns undefined if `text` is not valid JSON or is nested too deeply. */
export function tryParseJson(text: string): unknown {
  try {
    const value = parseJson(text)
    return exceedsDepth(value) ? undefined : value
  } catch {
    return undefined
  }
}

/** Parses a reply that is one JSON object or array, with or without a code fence. Otherwise returns undefined. */
export function parseJsonReply(text: string): unknown {
  const value = tryParseJson(text.trim().replace(/^```[a-z]*|```$/gi, ''))
  return typeof value === 'object' && value !== null ? value : undefined
}

/** Returns the offset of the bracket that closes the one at `start`, or -1. */
function findClosingBracket(text: string, start: number): number {
  let depth = 0
  let inString = false
  for (let offset = start; offset < text.length; offset++) {
    const char = text[offset]
    if (inString) {
      if (char === '\\') offset++
      else inString = char !== '"'
    } else if (char === '"') inString = true
    else if (char === '{' || char === '[') depth++
    else if ((char === '}' || char === ']') && --depth === 0) return offset
  }
  return -1
}

// Each attempt can scan to the end of the text, so this bounds the total time.
const MAX_SCAN_ATTEMPTS = 100

function findEmbeddedJson(text: string): unknown[] {
  const values: unknown[] = []
  const opening = /\{\s*["}]|\[\s*["{]/g
  for (let attempt = 0, match; attempt < MAX_SCAN_ATTEMPTS && (match = opening.exec(text)); attempt++) {
    const end = findClosingBracket(text, match.index)
    const value = end < 0 ? undefined : tryParseJson(text.slice(match.index, end + 1))
    if (value !== undefined) values.push(value)
    opening.lastIndex = value === undefined ? match.index + 1 : end + 1
  }
  return values
}

/**
 * Returns the JSON values in a reply, last first, because a model quotes its input or drafts before it answers. The
 * reasoning is searched only if its block is unclosed or the answer is empty.
 */
export function listJsonCandidates(content: string, reasoning: string = ''): unknown[] {
  const { answer, unclosed } = splitReasoning(content)
  const value = tryParseJson(content) ?? tryParseJson(answer) ?? parseJsonReply(answer)
  if (value !== undefined) return [value]
  return findEmbeddedJson(answer.trim() ? answer + unclosed : unclosed || reasoning).toReversed()
}
