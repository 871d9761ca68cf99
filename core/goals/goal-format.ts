import { parseOutcome, serializeOutcome, type RunFormat, type StoredOutcome } from '../runs/run.ts'
import type { JsonObject } from '../util/json.ts'
import type { AgentType, Confirmation, GoalReport, GoalRun, MemoryMode } from './goal.ts'

interface StoredGoalInput {
  key: string
  owner: string
  sessionId: string
  goal: {
    query: string
    agentType: AgentType
    memory: MemoryMode
    confirmation: Confirmation
    writers?: readonly string[]
    helpdesk?: { tools: readonly string[]; fileAnyway: boolean; earlier?: string }
    call?: { name: string; arguments: JsonObject }
  }
}

/** `report` is stored with the keys of the API's response. */
type StoredGoalOutcome = StoredOutcome & { report: GoalReport }

export const GOAL_FORMAT: RunFormat<GoalRun> = {
  serializeInput({ key, owner, sessionId, goal }): StoredGoalInput {
    const { query, agentType, memory, confirmation, allowedWriteTools: writers, helpdesk: escalation } = goal
    const helpdesk = escalation && {
      tools: escalation.tools,
      fileAnyway: escalation.fileAnyway,
      earlier: escalation.previousQuery,
    }
    const call = goal.call && { name: goal.call.name, arguments: goal.call.arguments }
    return { key, owner, sessionId, goal: { query, agentType, memory, confirmation, writers, helpdesk, call } }
  },
  parseInput({ key, owner, sessionId, goal }: StoredGoalInput) {
    const { query, agentType, memory, confirmation, writers: allowedWriteTools, helpdesk: stored, call } = goal
    const helpdesk = stored && { tools: stored.tools, fileAnyway: stored.fileAnyway, previousQuery: stored.earlier }
    const parsed = { query, agentType, memory, confirmation, allowedWriteTools, helpdesk, call }
    return { key, owner, sessionId, goal: parsed }
  },
  serializeOutcome: (outcome): StoredGoalOutcome => ({ ...serializeOutcome(outcome), report: outcome.report }),
  parseOutcome: (stored: StoredGoalOutcome) => ({ ...parseOutcome(stored), report: stored.report }),
}
