import { hash } from 'node:crypto'
import type { ToolRequest } from '../agents/tool.ts'
import type { ToolCall } from '../llm/chat.ts'
import type { JournalEntry } from '../runs/run.ts'
import { isJsonObject, stringifyJson, type JsonObject } from '../util/json.ts'
import { truncateText } from '../util/text.ts'
import type { CallStatus, Goal, GoalOutcome, GoalReport, HistoryEntry } from './goal.ts'
import { GOAL_ACHIEVED, isLoopTool, NEED_MORE_INFO, QUEUE_TASK } from './tools.ts'

const STUCK_REPEAT_COUNT = 3
const MAX_REPORTED_RESULT_LENGTH = 2000

export type ApprovalDecision = {
  decision: 'approved' | 'denied' | 'expired' | 'withdrawn'
  by: string | null
  /** Replaces the model's arguments. */
  arguments?: JsonObject
  reason?: string
}

/** A tool call that the model requested, and its progress. */
export interface Step {
  readonly call: ToolCall
  /** `decision` is absent while the approval is pending. */
  approval?: { id: string; decision?: ApprovalDecision }
  started?: { arguments: JsonObject; read_only: boolean }
  result?: { status: CallStatus; text: string }
}

export interface Turn {
  readonly content: string
  readonly steps: readonly Step[]
}

function sortKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(sortKeys)
  if (!isJsonObject(value)) return value
  const keys = Object.keys(value).toSorted()
  return Object.fromEntries(keys.map((key) => [key, sortKeys(value[key])]))
}

/** Returns the inner call of a `queue_task` call, and any other call unchanged. */
export function unwrapTaskCall(call: ToolRequest): ToolRequest {
  if (call.name !== QUEUE_TASK || !isJsonObject(call.arguments)) return call
  return { name: String(call.arguments.tool), arguments: call.arguments.arguments ?? {} }
}

function getCallSignature(call: ToolRequest): string {
  const { name, arguments: args } = unwrapTaskCall(call)
  return stringifyJson([name, sortKeys(args)])
}

/** A goal's state, derived from its journal. A resumed run replays the entries that a live run applies. */
export class Transcript {
  readonly turns: Turn[] = []
  /** Includes turns without a usable reply. */
  turnCount = 0
  consecutiveUnusableReplies = 0
  readonly #goal: Goal
  readonly #steps = new Map<string, Step>()
  readonly #digests: string[] = []

  constructor(goal: Goal, journal: readonly JournalEntry[]) {
    this.#goal = goal
    if (goal.call) this.#addTurn('', [{ id: 'task', ...goal.call }])
    for (const entry of journal) this.apply(entry)
  }

  apply({ state, detail = {} }: JournalEntry): void {
    const step = this.#steps.get(detail.call_id as string)
    if (state === 'model.reply') this.#addTurn(detail.content as string, detail.tool_calls as ToolCall[])
    if (state === 'model.unusable') this.#countTurn(this.consecutiveUnusableReplies + 1)
    if (state === 'queued') this.consecutiveUnusableReplies = 0
    if (!step) return
    if (state === 'approval.requested') step.approval = { id: detail.approval_id as string }
    if (state === 'approval.decided') step.approval!.decision = detail as ApprovalDecision
    if (state === 'tool.started') step.started = detail as Step['started']
    if (state === 'tool.result') step.result = detail as Step['result']
  }

  /** The calls that have no result yet, in the order in which they run. */
  get pendingSteps(): Step[] {
    return this.turns.at(-1)?.steps.filter(({ result }) => !result) ?? []
  }

  /** Whether the next call is blocked by a pending approval. */
  get awaitsApproval(): boolean {
    const approval = this.pendingSteps[0]?.approval
    return approval !== undefined && !approval.decision
  }

  /** Replaces duplicate call ids. Model servers reuse an id once its turn is no longer in the prompt. */
  assignUniqueIds(calls: readonly ToolCall[]): ToolCall[] {
    const createId = (index: number): string => `own${String(this.#steps.size + index).padStart(6, '0')}`
    return calls.map((call, index) => (this.#steps.has(call.id) ? { ...call, id: createId(index) } : call))
  }

  wasDenied(call: ToolRequest): boolean {
    const denied = [...this.#steps.values()].filter(({ result }) => result?.status === 'denied')
    return denied.some((step) => getCallSignature(step.call) === getCallSignature(call))
  }

  /** The outcome and answer, if the last turn ends the goal. A turn with a failed call never does. */
  get conclusion(): { outcome: 'achieved' | 'needs_info'; answer: string } | undefined {
    const turn = this.turns.at(-1)
    if (!turn || turn.steps.some(({ result }) => result?.status !== 'ok')) return undefined
    if (this.#goal.call) return { outcome: 'achieved', answer: turn.steps[0]!.result!.text }
    if (turn.steps.length === 0) return { outcome: 'achieved', answer: turn.content }
    const finalStep = turn.steps.find(({ call }) => call.name === GOAL_ACHIEVED || call.name === NEED_MORE_INFO)
    if (!finalStep) return undefined
    const { summary, question } = finalStep.call.arguments as { summary: string; question: string }
    if (finalStep.call.name === GOAL_ACHIEVED) return { outcome: 'achieved', answer: summary }
    return { outcome: 'needs_info', answer: question }
  }

  /** Whether the last turns repeat a cycle of calls with the same results. Read it only between turns. */
  get isStuck(): boolean {
    const digests = this.#digests
    for (const { steps } of this.turns.slice(digests.length)) {
      const calls = steps.map(({ call, result }) => getCallSignature(call) + result?.text)
      digests.push(hash('sha256', calls.toSorted().join('\0')))
    }
    for (let period = 1; period * STUCK_REPEAT_COUNT <= digests.length; period++) {
      const last = digests.slice(-period * STUCK_REPEAT_COUNT)
      if (last.every((digest, index) => digest === last[index % period])) return true
    }
    return false
  }

  buildReport(outcome: GoalOutcome): GoalReport {
    const history = this.turns.flatMap(({ steps }, index) =>
      steps.map(({ call, started, result }): HistoryEntry => ({
        turn: index + 1,
        tool_name: call.name,
        arguments: started?.arguments ?? call.arguments,
        status: result?.status ?? (started ? 'unknown' : 'not_run'),
        result: truncateText(result?.text ?? '', MAX_REPORTED_RESULT_LENGTH),
      })),
    )
    const executedSteps = [...this.#steps.values()].filter(({ call, started }) => started && !isLoopTool(call.name))
    return {
      outcome,
      answer: this.conclusion?.answer ?? this.turns.findLast(({ content }) => content)?.content ?? null,
      tools_used: [...new Set(executedSteps.map(({ call }) => call.name))],
      execution_history: history,
    }
  }

  #addTurn(content: string, calls: readonly ToolCall[]): void {
    const steps = calls.map((call): Step => ({ call }))
    for (const step of steps) this.#steps.set(step.call.id, step)
    this.turns.push({ content, steps })
    this.#countTurn(0)
  }

  #countTurn(consecutiveUnusableReplies: number): void {
    this.turnCount += 1
    this.consecutiveUnusableReplies = consecutiveUnusableReplies
  }
}
