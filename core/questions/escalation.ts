import type { Environment } from '../settings/environment.ts'
import { FALLBACK_DOMAIN, getConfidenceThreshold, HELPDESK_DOMAIN } from './domains.ts'
import type { Answer } from './question.ts'
import type { RouterDecision } from './router.ts'

const meetsThreshold = ({ domain, confidence }: RouterDecision, environment: Environment): boolean =>
  confidence >= getConfidenceThreshold(domain, environment)

export function selectAnsweringDomain(decision: RouterDecision, environment: Environment): string {
  const answersDirectly = decision.domain !== HELPDESK_DOMAIN && meetsThreshold(decision, environment)
  return answersDirectly ? decision.domain : FALLBACK_DOMAIN
}

/** Whether the answer should be escalated. The caller checks that the helpdesk is enabled. */
export function shouldEscalate({ kb_resolved, router_decision: decision }: Answer, environment: Environment): boolean {
  return kb_resolved === false || (decision?.domain === HELPDESK_DOMAIN && meetsThreshold(decision, environment))
}
