import { toPromptStatistics, selectTopRows } from '../../core/llm/statistics.ts'
import { getMaxConfidence, sumCounts } from '../../core/rules/severity.ts'
import type { AgentContext, JsonObject } from '../sdk/index.ts'
import { generateText } from './model-text.ts'

export interface Evidence {
  record_count: number
  unique_labels: string[]
  max_confidence: number
}

export const description = 'Records what was detected, for the audit trail'

export async function computeRuleFields({ detections }: AgentContext): Promise<Evidence> {
  const { by_class: classes } = await detections.summary()
  return {
    record_count: sumCounts(classes),
    unique_labels: classes.map(({ label }) => label),
    max_confidence: getMaxConfidence(classes),
  }
}

export async function generateModelFields(context: AgentContext): Promise<JsonObject | undefined> {
  const { detections, config } = context
  // This read is shared with analysis. The rule fields need no rows, so a failed read must not fail the agent.
  const rows = await detections.list({ minConfidence: config.analysis.min_confidence }).catch(() => undefined)
  const evidence = await generateText(context, 'EVIDENCE', {
    ...toPromptStatistics(await detections.summary(), config.policy),
    retention_frames: config.evidence.retention_frames,
    most_confident: rows && selectTopRows(rows),
  })
  return evidence === undefined ? undefined : { evidence }
}
