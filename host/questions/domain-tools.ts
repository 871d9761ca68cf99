import {
  createJsonResult,
  executeCall,
  prepareCall,
  type ToolRequest,
  type ToolResult,
} from '../../core/agents/tool.ts'
import { MAX_RESULT_LENGTH, truncateWithNotice } from '../../core/goals/result-text.ts'
import { createObjectSchema, type GoalTool } from '../../core/goals/tools.ts'
import type { Manuals } from '../../core/questions/manuals.ts'
import { MAX_QUERY_LENGTH } from '../../core/questions/question.ts'
import { AndonError } from '../../core/util/errors.ts'
import { stringifyJson } from '../../core/util/json.ts'
import type { AgentCall } from '../agents/agent-context.ts'

// A plugin can make thousands of calls for one question, each with megabytes of arguments.
const MAX_JOURNAL_LENGTH = 1000

export const WRITE_STARTED_STATE = 'tool.started'
export const QUERY_SCHEMA = createObjectSchema({ query: { type: 'string', minLength: 1, maxLength: MAX_QUERY_LENGTH } })

/** Returns the tools that a question may use, before its agent's `tools` list is applied. */
export type ToolProvider = (toolName: string, signal: AbortSignal) => Promise<readonly GoalTool[]>

export function createManualSearchTool(name: string, manuals: Manuals): GoalTool {
  return {
    name,
    description:
      "Searches the manuals by keywords. If nothing is found, try the words that a manual's author would use",
    parameters: QUERY_SCHEMA,
    readOnly: true,
    run: async ({ query }) => createJsonResult(await manuals.search(query as string)),
  }
}

/** Implements `context.tools.call` for a domain agent, after the permission check. `flush` stores the journal. */
export async function callTool(
  { scope, entry, abort: { signal } }: AgentCall,
  request: ToolRequest,
  listTools: ToolProvider,
  flush: () => Promise<boolean>,
): Promise<ToolResult> {
  const prepared = prepareCall(await listTools(request.name, signal), request)
  if (!('tool' in prepared)) return prepared
  if (!prepared.tool.readOnly) {
    scope.appendJournalEntry(entry.name, WRITE_STARTED_STATE, { tool_name: request.name })
    if (!(await flush())) throw new AndonError('RunCancelled', 'The run has stopped')
  }
  signal.throwIfAborted()
  return executeCall(prepared, {
    signal,
    runId: scope.run.id,
    sessionId: '',
    owner: scope.run.input.owner ?? '',
    maxResultLength: MAX_RESULT_LENGTH,
    reportProgress: () => {},
    journal: (detail) => {
      const text = stringifyJson(detail.arguments)
      const args = text.length > MAX_JOURNAL_LENGTH ? truncateWithNotice(text, MAX_JOURNAL_LENGTH) : detail.arguments
      scope.appendJournalEntry(entry.name, 'tool.call', { ...detail, arguments: args })
    },
  })
}
