import { validateRow } from '../../core/detections/detections.ts'
import { selectTopRows } from '../../core/llm/statistics.ts'
import type { AgentContext, Detection, JsonObject } from '../sdk/index.ts'

/** Resolves to the model's text about `data`, or to undefined on failure, which adds a run warning. */
export function generateText(context: AgentContext, section: string, data: JsonObject): Promise<string | undefined> {
  const prompt = context.prompt() || context.prompt(section)
  return context.llm.complete({ prompt, data }).catch(() => undefined)
}

/** Returns the outputs of the agent's dependencies, with each `high_confidence` list reduced to its top rows. */
export function summarizeUpstream({ upstreamResults }: AgentContext): JsonObject {
  const entries = Object.entries(upstreamResults).map(([name, output]) => {
    const { high_confidence: rows } = output
    const hasRows = Array.isArray(rows) && !rows.some(validateRow)
    return [name, hasRows ? { ...output, high_confidence: selectTopRows(rows as Detection[]) } : output]
  })
  return Object.fromEntries(entries)
}
