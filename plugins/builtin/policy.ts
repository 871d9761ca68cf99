import { toPromptStatistics } from '../../core/llm/statistics.ts'
import { attachEvidence } from '../../core/rules/violation-evidence.ts'
import { evaluatePolicy, type PolicyVerdict } from '../../core/rules/violations.ts'
import type { AgentContext, JsonObject } from '../sdk/index.ts'
import { generateText } from './model-text.ts'

export const description = 'Judges each defect class against its threshold and recommends an action'

export async function computeRuleFields({ detections, config }: AgentContext): Promise<PolicyVerdict> {
  const { violations, recommendation } = evaluatePolicy(await detections.summary(), config)
  return { violations: await attachEvidence(violations, detections, config), recommendation }
}

export async function generateModelFields(
  context: AgentContext,
  verdict: PolicyVerdict,
): Promise<JsonObject | undefined> {
  const { policy } = context.config
  const summary = await context.detections.summary()
  const { defect_classes, priority_thresholds } = policy
  const data = { ...toPromptStatistics(summary, policy), ...verdict, defect_classes, priority_thresholds }
  const text = await generateText(context, 'POLICY', data)
  return text === undefined ? undefined : { policy: text, summary }
}
