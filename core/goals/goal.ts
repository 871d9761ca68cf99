import {
  toRunStub,
  type EndedRun,
  type Run,
  type RunError,
  type RunInput,
  type RunOutcome,
  type RunStub,
} from '../runs/run.ts'
import type { JsonObject } from '../util/json.ts'

export const AGENT_TYPES = ['analysis', 'autonomous'] as const
export type AgentType = (typeof AGENT_TYPES)[number]

export const MEMORY_MODES = ['stateful', 'stateless'] as const
export type MemoryMode = (typeof MEMORY_MODES)[number]

/** Ordered from least to most strict. */
export const CONFIRMATIONS = ['never', 'writes', 'always'] as const
export type Confirmation = (typeof CONFIRMATIONS)[number]

export const MAX_TURNS: Record<AgentType, number> = { analysis: 20, autonomous: 10 }

/** The request of a goal or a task, and the settings that are fixed for its lifetime. */
export interface Goal {
  query: string
  agentType: AgentType
  memory: MemoryMode
  confirmation: Confirmation
  /** The allowlist of writing tools, which need no approval under `writes`. If undefined, all are offered. */
  allowedWriteTools?: readonly string[]
  /** Set for an escalated question, which has only `tools`. `previousQuery` is the user's earlier text. */
  helpdesk?: { tools: readonly string[]; fileAnyway: boolean; previousQuery?: string }
  /** Set for a task, which makes only this call and uses no model. */
  call?: { name: string; arguments: JsonObject }
}

/** The fields of a goal that decide which tools it has, and which calls need approval. */
export type ToolPolicy = Pick<Goal, 'agentType' | 'memory' | 'confirmation' | 'allowedWriteTools'>

type GoalInput = RunInput & { owner: string; sessionId: string; goal: Goal }
/** A goal run or a task. */
export type GoalRun = Run<GoalInput, RunOutcome & { report: GoalReport }>

export function isGoalRun(run: Run): run is GoalRun {
  return run.kind === 'goal' || run.kind === 'task'
}

export const GOAL_OUTCOMES = ['achieved', 'needs_info', 'iteration_limit', 'stuck', 'cancelled', 'failed'] as const
export type GoalOutcome = (typeof GOAL_OUTCOMES)[number]

/** A `refused` call never reached the tool. An `unknown` call reached it and was interrupted. */
export type CallStatus = 'ok' | 'error' | 'refused' | 'denied' | 'unknown' | 'not_run'

export interface HistoryEntry {
  turn: number
  tool_name: string
  arguments: unknown
  status: CallStatus
  result: string
}

export interface GoalReport {
  outcome: GoalOutcome
  answer: string | null
  tools_used: string[]
  execution_history: HistoryEntry[]
}

export interface GoalResult extends RunStub, GoalReport {
  query: string
  agent_type: AgentType
  llm_mode: MemoryMode
  errors: readonly RunError[]
  error: string | null
}

export function toGoalStub(run: GoalRun): RunStub {
  return { ...toRunStub(run), session_id: run.input.sessionId }
}

export function toGoalResult(run: EndedRun<GoalRun>): GoalResult {
  const { query, agentType, memory } = run.input.goal
  const { errors, report } = run.outcome
  const error = errors[0]?.message ?? null
  return { ...toGoalStub(run), query, agent_type: agentType, llm_mode: memory, ...report, errors, error }
}

export interface TaskView {
  task_id: string
  session_id: string
  tool_name: string
  description: string
  status: Run['status']
  result: string | null
  error: string | null
}

export function toTaskView({ id, status, input: { sessionId, goal }, outcome }: GoalRun): TaskView {
  return {
    task_id: id,
    session_id: sessionId,
    tool_name: goal.call!.name,
    description: goal.query,
    status,
    result: outcome?.report.answer ?? null,
    error: outcome?.errors[0]?.message ?? null,
  }
}
