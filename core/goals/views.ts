import type { JsonObject } from '../util/json.ts'
import { toTaskView, type GoalRun } from './goal.ts'
import type { Approval, JournalPage, Session, SessionFile } from './store.ts'

const toIsoTime = (time: number): string => new Date(time).toISOString()

export function toSessionView({ id, owner, title, context, createdAt, updatedAt }: Session): JsonObject {
  return { session_id: id, owner, title, context, created_at: toIsoTime(createdAt), updated_at: toIsoTime(updatedAt) }
}

export function toFileView({ name, size, uploadedAt }: SessionFile): JsonObject {
  return { name, size, uploaded_at: toIsoTime(uploadedAt) }
}

export interface ApprovalView {
  approval_id: string
  run_id: string
  session_id: string
  tool_name: string
  arguments: JsonObject
  parameters: JsonObject
  background: boolean
  expires_at: string
}

export function toApprovalView(approval: Approval): ApprovalView {
  const { id, runId, sessionId, toolName, arguments: args, parameters, background, expiresAt } = approval
  const call = { tool_name: toolName, arguments: args, parameters, background }
  return { approval_id: id, run_id: runId, session_id: sessionId, ...call, expires_at: toIsoTime(expiresAt) }
}

export interface LogLine {
  run_id: string
  at: string
  state: string
  detail?: JsonObject
}

export function toLogLine({ run_id, at, state, detail }: JournalPage['entries'][number]): LogLine {
  return { run_id, at: toIsoTime(at), state, detail }
}

/** Returns the messages that `run` adds to its session's conversation. */
export function toSessionMessages(run: GoalRun): JsonObject[] {
  const { id: run_id, status, input, createdAt, finishedAt, outcome } = run
  const at = toIsoTime(finishedAt ?? createdAt)
  if (run.kind === 'task') {
    const { result, error, tool_name, description } = toTaskView(run)
    return [{ role: 'task', run_id, at, status, tool_name, description, content: result, error }]
  }
  const userMessage = { role: 'user', run_id, at: toIsoTime(createdAt), status, content: input.goal.query }
  if (!outcome) return [userMessage]
  const { answer: content, ...report } = outcome.report!
  const error = outcome.errors[0]?.message ?? null
  return [userMessage, { role: 'assistant', run_id, at, status, content, ...report, error }]
}
