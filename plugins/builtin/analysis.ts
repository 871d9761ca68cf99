import { toPromptStatistics, selectTopRows } from '../../core/llm/statistics.ts'
import { stringifyJson } from '../../core/util/json.ts'
import { LIMITS } from '../../core/util/limits.ts'
import type { AgentContext, Detection, JsonObject } from '../sdk/index.ts'
import { generateText } from './model-text.ts'

const HIGH_CONFIDENCE = 0.8
const MAX_LISTED_BYTES = LIMITS.agentOutputBytes / 2

export interface Analysis {
  total_detections: number
  by_class: { label: string; count: number }[]
  high_confidence: Detection[]
  /** Present when `high_confidence` was cut at `analysis.max_detections_per_run`, or for its size. */
  high_confidence_truncated?: true
}

export const description = 'Counts the detections by class and lists the most confident ones'

/** Returns a fast upper bound on the JSON size of `value`: up to 6 bytes per character, and 25 per number. */
function estimateMaxJsonBytes(value: unknown): number {
  if (typeof value === 'string' || typeof value === 'bigint') return 6 * `${value}`.length + 3
  let bytes = 26
  if (typeof value !== 'object') return bytes
  for (const key in value) bytes += estimateMaxJsonBytes(key) + estimateMaxJsonBytes((value as JsonObject)[key])
  return bytes
}

/** Rows that contain images could exceed the output limit, which would fail the agent and skip the ticket. */
function truncateToByteLimit(rows: Detection[]): Detection[] {
  if (rows.reduce((bytes, row) => bytes + estimateMaxJsonBytes(row), 0) <= MAX_LISTED_BYTES) return rows
  let bytes = 0
  const overflowIndex = rows.findIndex((row) => (bytes += Buffer.byteLength(stringifyJson(row))) > MAX_LISTED_BYTES)
  return overflowIndex < 0 ? rows : rows.slice(0, overflowIndex)
}

export async function computeRuleFields({ detections, config }: AgentContext): Promise<Analysis> {
  const { min_confidence: minConfidence, max_detections_per_run: maxListed } = config.analysis
  const rows = await detections.list({ minConfidence })
  const counts = new Map<string, number>()
  const confident: Detection[] = []
  for (const row of rows) {
    counts.set(row.label, (counts.get(row.label) ?? 0) + 1)
    if (confident.length <= maxListed && row.confidence >= HIGH_CONFIDENCE) confident.push(row)
  }
  const listed = truncateToByteLimit(confident.slice(0, maxListed))
  return {
    total_detections: rows.length,
    by_class: Array.from(counts, ([label, count]) => ({ label, count })).toSorted((a, b) => b.count - a.count),
    high_confidence: listed,
    ...(confident.length > listed.length && { high_confidence_truncated: true }),
  }
}

export async function generateModelFields(context: AgentContext, analysis: Analysis): Promise<JsonObject | undefined> {
  const { detections, config } = context
  const { min_confidence } = config.analysis
  // The rule fields do not need the summary, so a failed read must not fail the agent.
  const summary = await detections.summary().catch(() => undefined)
  const report = await generateText(context, 'ANALYSIS', {
    ...(summary ? toPromptStatistics(summary, config.policy) : { by_class: analysis.by_class }),
    min_confidence,
    at_or_above_min_confidence: analysis.total_detections,
    most_confident: selectTopRows(await detections.list({ minConfidence: min_confidence })),
  })
  return report === undefined ? undefined : { report }
}
