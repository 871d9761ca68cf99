import { serializePromptData, estimateTokens, createPromptTooLongError } from '../llm/prompt-data.ts'
import { stringifyJson, type JsonObject } from '../util/json.ts'
import { truncateText } from '../util/text.ts'
import { isLoopTool, SET_OBJECTIVE, UPDATE_NOTES } from './tools.ts'
import { truncateWithNotice } from './result-text.ts'
import type { Step, Turn } from './transcript.ts'

const DECREASING_LIMITS = [
  { entryCount: 20, textLength: 1000, resultLength: Infinity },
  { entryCount: 20, textLength: 300, resultLength: 4000 },
  { entryCount: 12, textLength: 200, resultLength: 1500 },
  { entryCount: 8, textLength: 120, resultLength: 600 },
  { entryCount: 4, textLength: 80, resultLength: 200 },
  { entryCount: 2, textLength: 40, resultLength: 40 },
] as const
type StateLimits = (typeof DECREASING_LIMITS)[number]

const toText = (value: unknown): string => (typeof value === 'string' ? value : stringifyJson(value))
const getArguments = ({ call, started }: Step): JsonObject => started?.arguments ?? (call.arguments as JsonObject)

function buildState(task: string, steps: readonly Step[], { entryCount, textLength }: StateLimits): JsonObject {
  const succeeded = steps.filter(({ result }) => result!.status === 'ok')
  const facts = new Map<string, string>()
  for (const { key, value } of succeeded.filter(({ call }) => call.name === UPDATE_NOTES).map(getArguments)) {
    const name = truncateText(toText(key), 100)
    // Only the newest facts are kept, so an updated key moves to the end.
    facts.delete(name)
    facts.set(name, truncateText(toText(value), textLength))
  }
  const objective = succeeded.findLast(({ call }) => call.name === SET_OBJECTIVE)
  const formatCall = (step: Step): string =>
    truncateText(`${step.call.name} ${toText(getArguments(step))}`, Math.min(textLength, 160))
  return {
    task,
    completed_steps: steps
      .filter(({ call }) => !isLoopTool(call.name))
      .slice(-entryCount)
      .map((step) => `${formatCall(step)}: ${step.result!.status}`),
    current_objective: objective ? truncateText(toText(getArguments(objective).objective), textLength) : null,
    artifacts: succeeded
      .filter(({ started }) => !started!.read_only)
      .slice(-entryCount)
      .map(({ call, result }) => truncateText(`${call.name}: ${result!.text}`, Math.min(textLength, 200))),
    important_facts: Object.fromEntries([...facts].slice(-2 * entryCount)),
  }
}

/** Returns the only user message of a stateless goal's turn, in at most `tokenBudget` tokens. */
export function buildStatelessMessage(
  task: string,
  session: JsonObject | undefined,
  turns: readonly Turn[],
  tokenBudget: number,
): string {
  const steps = turns.flatMap((turn) => turn.steps)
  // After a turn that calls only loop tools, the model still needs the results of the turn before.
  const lastToolTurn = turns.findLast((turn) => turn.steps.some(({ call }) => !isLoopTool(call.name)))
  const lastSteps = [...new Set([lastToolTurn, turns.at(-1)])].flatMap((turn) => turn?.steps ?? [])
  for (const limits of DECREASING_LIMITS) {
    const results = lastSteps.map(({ call, result }) => ({
      tool: truncateText(call.name, 200),
      status: result!.status,
      result: truncateWithNotice(result!.text, limits.resultLength),
    }))
    const message = serializePromptData({ state: buildState(task, steps, limits), session, last_results: results })
    if (estimateTokens(message) <= tokenBudget) return message
  }
  throw createPromptTooLongError()
}
