import type { ChatMessage } from '../llm/chat.ts'
import { estimateTokens, createPromptTooLongError } from '../llm/prompt-data.ts'
import { isJsonObject, stringifyJson } from '../util/json.ts'
import type { GoalRun } from './goal.ts'
import { isLoopTool } from './tools.ts'
import { truncateWithNotice } from './result-text.ts'
import type { Turn } from './transcript.ts'

const MAX_SUMMARY_LENGTH = 200
const MAX_HISTORY_TEXT_LENGTH = 2000
const MAX_HISTORY_CALLS = 12
const LAST_TURN_FRACTION = 0.8

/** Messages that are included or omitted together, so that a tool call is never sent without its result. */
export interface MessageGroup {
  messages: ChatMessage[]
  tokens: number
}

function createGroup(messages: ChatMessage[]): MessageGroup {
  return { messages, tokens: estimateTokens(stringifyJson(messages)) }
}

/** Model servers parse a special token such as `<|im_end|>` in `text` as the end of the message. */
export const escapeSpecialTokens = (text: string): string => text.replaceAll('<|', '<\u200B|')

function truncateArguments(args: unknown, maxLength: number): unknown {
  if (maxLength === Infinity || !isJsonObject(args)) return args
  const truncateValue = (value: unknown): unknown => {
    const text = typeof value === 'string' ? value : stringifyJson(value)
    return text.length > maxLength ? truncateWithNotice(text, maxLength) : value
  }
  return Object.fromEntries(Object.entries(args).map(([key, value]) => [key, truncateValue(value)]))
}

function toTurnMessages({ content, steps }: Turn, maxLength: number): ChatMessage[] {
  const toolCalls = steps.map(({ call }) => ({ ...call, arguments: truncateArguments(call.arguments, maxLength) }))
  const results = steps.map(({ call, result }): ChatMessage => {
    const text = escapeSpecialTokens(truncateWithNotice(result!.text, maxLength))
    return { role: 'tool', callId: call.id, content: result!.status === 'error' ? `The call failed: ${text}` : text }
  })
  return [{ role: 'assistant', content: truncateWithNotice(content, maxLength), toolCalls }, ...results]
}

const fullGroups = new WeakMap<Turn, MessageGroup>()
const summaryGroups = new WeakMap<Turn, MessageGroup>()

const getFullGroup = (turn: Turn): MessageGroup =>
  fullGroups.getOrInsertComputed(turn, () => createGroup(toTurnMessages(turn, Infinity)))
const getSummaryGroup = (turn: Turn): MessageGroup =>
  summaryGroups.getOrInsertComputed(turn, () => createGroup(toTurnMessages(turn, MAX_SUMMARY_LENGTH)))

function fitTurn(turn: Turn, tokenBudget: number): MessageGroup {
  let group = getFullGroup(turn)
  for (let length = tokenBudget * 3; group.tokens > tokenBudget && length >= 10; length = Math.floor(length * 0.7)) {
    group = createGroup(toTurnMessages(turn, length))
  }
  return group
}

/** Returns the query, the last tool calls with truncated results, and the answer of an ended goal. */
export function summarizeEarlierGoal({ input, outcome }: GoalRun, index: number): MessageGroup {
  const report = outcome!.report!
  const calls = report.execution_history.filter(({ tool_name }) => !isLoopTool(tool_name)).slice(-MAX_HISTORY_CALLS)
  const steps = calls.map(({ tool_name: name, arguments: args, status, result }, callIndex) => ({
    call: { id: `past${String(index * MAX_HISTORY_CALLS + callIndex).padStart(5, '0')}`, name, arguments: args },
    result: { status, text: result || `No result (${status})` },
  }))
  const answer = outcome!.errors[0] ? `(Not finished: ${outcome!.errors[0].message})` : report.answer!
  return createGroup([
    { role: 'user', content: escapeSpecialTokens(truncateWithNotice(input.goal.query, MAX_HISTORY_TEXT_LENGTH)) },
    ...(steps.length > 0 ? toTurnMessages({ content: '', steps }, MAX_SUMMARY_LENGTH) : []),
    { role: 'assistant', content: truncateWithNotice(answer, MAX_HISTORY_TEXT_LENGTH), toolCalls: [] },
  ])
}

/**
 * Returns as much of the conversation as fits in `tokenBudget`. The budget goes first to the last turn, then to
 * summaries of earlier turns and `earlierGoals`. The remainder restores the newest turns in full.
 */
export function buildConversation(
  earlierGoals: readonly MessageGroup[],
  firstMessage: string,
  turns: readonly Turn[],
  tokenBudget: number,
): ChatMessage[] {
  let remainingTokens = tokenBudget - estimateTokens(firstMessage)
  const newestFirst = turns.toReversed()
  const turnGroups: MessageGroup[] = []
  const goalGroups: MessageGroup[] = []
  const addIfFits = (list: MessageGroup[], group: MessageGroup): boolean => {
    if (group.tokens > remainingTokens) return false
    remainingTokens -= group.tokens
    return list.push(group) > 0
  }
  const [lastTurn, ...earlierTurns] = newestFirst
  if (remainingTokens < 0) throw createPromptTooLongError()
  if (lastTurn && !addIfFits(turnGroups, fitTurn(lastTurn, remainingTokens * LAST_TURN_FRACTION)))
    throw createPromptTooLongError()
  const turnTokens = earlierTurns.reduce((sum, turn) => sum + getFullGroup(turn).tokens, 0)
  const allFit = turnTokens + (earlierGoals.at(-1)?.tokens ?? 0) <= remainingTokens
  if (earlierTurns.every((turn) => addIfFits(turnGroups, allFit ? getFullGroup(turn) : getSummaryGroup(turn)))) {
    for (const group of earlierGoals.toReversed()) if (!addIfFits(goalGroups, group)) break
  }
  for (let index = 1; index < turnGroups.length; index++) {
    const group = getFullGroup(newestFirst[index]!)
    const extraTokens = group.tokens - turnGroups[index]!.tokens
    if (extraTokens > remainingTokens) break
    remainingTokens -= extraTokens
    turnGroups[index] = group
  }
  const toMessages = (groups: MessageGroup[]): ChatMessage[] => groups.toReversed().flatMap(({ messages }) => messages)
  return [...toMessages(goalGroups), { role: 'user', content: firstMessage }, ...toMessages(turnGroups)]
}
