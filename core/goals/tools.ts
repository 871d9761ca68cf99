import type { Tool, ToolContext, ToolResult } from '../agents/tool.ts'
import type { JsonObject } from '../util/json.ts'

export const GOAL_ACHIEVED = 'goal_achieved'
export const NEED_MORE_INFO = 'need_more_info'
export const UPDATE_NOTES = 'update_agent_notes'
export const SET_OBJECTIVE = 'set_next_objective'
export const QUEUE_TASK = 'queue_task'

const textSchema = { type: 'string', minLength: 1 }

export function createObjectSchema(required: JsonObject, optional: JsonObject = {}): JsonObject {
  return { type: 'object', properties: { ...required, ...optional }, required: Object.keys(required) }
}

function createLoopTool(name: string, description: string, properties: JsonObject, reply: string): GoalTool {
  const result: ToolResult = { text: reply, isError: false }
  return { name, description, parameters: createObjectSchema(properties), readOnly: true, run: async () => result }
}

const END_REPLY = 'Noted. It takes effect only if the other calls of this turn succeed.'

/** The tools that control the goal loop. They have no side effects: the loop reads their calls in the transcript. */
export const LOOP_TOOLS: readonly GoalTool[] = [
  createLoopTool(GOAL_ACHIEVED, 'Ends the work; the summary is your answer', { summary: textSchema }, END_REPLY),
  createLoopTool(NEED_MORE_INFO, 'Ends the work with a question to the user', { question: textSchema }, END_REPLY),
  createLoopTool(UPDATE_NOTES, 'Keeps a fact for your later turns', { key: textSchema, value: {} }, 'Kept.'),
  createLoopTool(SET_OBJECTIVE, 'Sets what you will do next', { objective: textSchema }, 'Set.'),
]

export function isLoopTool(name: string): boolean {
  return LOOP_TOOLS.some((tool) => tool.name === name)
}

/** The context of a tool call that a goal or task makes. */
export interface GoalToolContext extends ToolContext {
  runId: string
  sessionId: string
  owner: string
  /** The number of characters of a result that the model receives. A tool that pages should stay within it. */
  maxResultLength: number
  /** Writes `detail` to the journal and the event stream, at most once a second. */
  reportProgress(detail: JsonObject): void
}

export type GoalTool = Tool<GoalToolContext>

/** Provides tools that may change while goals run. If a source throws, only its own tools are unavailable. */
export interface ToolSource {
  /**
   * Called before every turn and tool call, so it must be fast. It must return the same object for an unchanged tool,
   * because compiled validators and specs are cached by identity.
   */
  listTools(): Promise<readonly GoalTool[]>
  /** If the unavailable tool `name` belongs to this source, resolves once reconnecting succeeds or is abandoned. */
  waitForReconnect?(name: string, signal: AbortSignal): Promise<void>
  /** Returns text for the system prompt of a goal that has the tools in `toolNames`. */
  getInstructions?(toolNames: ReadonlySet<string>): Promise<string | undefined>
}
