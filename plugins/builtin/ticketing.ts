import type { AgentContext } from '../../core/agents/agent.ts'
import { filterActionable, sumCounts, type Severity } from '../../core/rules/severity.ts'
import { attachEvidence } from '../../core/rules/violation-evidence.ts'
import { computeTicketPriority, type Violation } from '../../core/rules/violations.ts'
import type { JsonObject } from '../../core/util/json.ts'
import { computeShortHash } from '../../core/util/text.ts'
import * as analysis from './analysis.ts'
import { generateText, summarizeUpstream } from './model-text.ts'
import * as policy from './policy.ts'

export interface Ticket {
  ticket_id: string
  priority: Severity
  summary: string
  violations: Violation[]
  recommended_action: string
}

export const description = 'Writes the ticket from the policy verdict and the analysis'

/** Returns the output of `agent` if it has an array at `listKey`, and otherwise computes it from the rules. */
async function getUpstreamOrCompute<Fields>(
  context: AgentContext,
  agent: string,
  listKey: string & keyof Fields,
  compute: (context: AgentContext) => Promise<Fields>,
): Promise<Fields> {
  const output = context.upstream(agent)
  return Array.isArray(output?.[listKey]) ? (output as Fields) : compute(context)
}

export async function computeRuleFields(context: AgentContext): Promise<Ticket> {
  const { config } = context
  const verdict = await getUpstreamOrCompute(context, 'policy', 'violations', policy.computeRuleFields)
  // The policy's output may be from an earlier attempt, in which the rows could not be read.
  const violations = await attachEvidence(verdict.violations, context.detections, config)
  const { by_class: classes } = await getUpstreamOrCompute(context, 'analysis', 'by_class', analysis.computeRuleFields)
  const total = sumCounts(filterActionable(classes, config.policy))
  return {
    ticket_id: `TICKET-${computeShortHash(context.idempotencyKey, 20).toUpperCase()}`,
    priority: computeTicketPriority(violations, total, config),
    summary: `${total} detections found; ${violations.length} policy violations.`,
    violations,
    recommended_action: verdict.recommendation,
  }
}

export async function generateModelFields(context: AgentContext, fields: Ticket): Promise<JsonObject | undefined> {
  const data = { ...fields, device: context.batch?.device, upstream: summarizeUpstream(context) }
  const ticket = await generateText(context, 'TICKETING', data)
  return ticket === undefined ? undefined : { ticket }
}
