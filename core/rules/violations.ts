import type { Detection, Summary } from '../detections/detections.ts'
import { getOwnValue, type JsonObject } from '../util/json.ts'
import type { AgentsConfig } from './rules-config.ts'
import { filterActionable, getHighestSeverity, parseSeverity, SEVERITIES, type Severity } from './severity.ts'

export interface Violation {
  label: string
  avg_confidence: number
  max_confidence: number
  threshold: number
  action: string
  /** The most confident row of the class, without large fields. Absent if the rows could not be read. */
  detection?: Detection
  /** Every row that reaches the threshold is a tracked object that reached it in an earlier window. */
  repeat?: true
}

export interface PolicyVerdict {
  violations: Violation[]
  recommendation: string
}

function getThreshold(label: string, { fallback, policy }: AgentsConfig): number {
  return (
    getOwnValue(fallback.thresholds, label)?.alert_above ??
    getOwnValue(fallback.per_class_thresholds, label) ??
    fallback.min_conf_global ??
    policy.alert_threshold
  )
}

function getUrgency(action: string): number {
  const name = action.trim().toUpperCase()
  if (name.startsWith('HALT') || name.startsWith('STOP')) return 3
  return name === 'CONTINUE' ? 0 : name === 'MONITOR' ? 1 : 2
}

export function evaluatePolicy(summary: Summary, config: AgentsConfig): PolicyVerdict {
  const { fallback, policy } = config
  const violations = filterActionable(summary.by_class, policy)
    .map(({ label, avg_confidence, max_confidence }) => ({
      label,
      avg_confidence,
      max_confidence,
      threshold: getThreshold(label, config),
      action: getOwnValue(fallback.actions, label) ?? fallback.default_action,
    }))
    .filter((entry) => entry.max_confidence >= entry.threshold)

  const computeRank = ({ label, action }: Violation): number =>
    2 * getUrgency(action) + Number(policy.critical_classes.includes(label))
  const [mostUrgent] = violations.toSorted((a, b) => computeRank(b) - computeRank(a))
  // A violation never gives a milder action than a batch without one.
  const isEscalation = mostUrgent && getUrgency(mostUrgent.action) >= getUrgency(fallback.default_action)
  return { violations, recommendation: isEscalation ? mostUrgent.action : fallback.default_action }
}

/**
 * Returns the highest tier of `ticketing.priority_rules` that lists the class and whose threshold it reaches. Below
 * every such threshold it is HIGH, or the lowest of those tiers if that is lower, so that more confidence never lowers it.
 */
export function computeViolationPriority(violation: Violation, config: AgentsConfig): Severity {
  const { label, max_confidence: confidence } = violation
  const rules = Object.entries(config.ticketing.priority_rules).flatMap(([name, rule]) => {
    const { classes = [], confidence_threshold: threshold = 0 } = Array.isArray(rule) ? { classes: rule } : rule
    const tier = parseSeverity(name)
    return tier && classes.includes(label) ? { tier, threshold } : []
  })
  const matchingRules = rules.filter(({ threshold }) => threshold === 0 || confidence >= threshold)
  if (matchingRules.length > 0) return getHighestSeverity(matchingRules.map(({ tier }) => tier))
  return SEVERITIES.find((severity) => severity === 'HIGH' || rules.some(({ tier }) => tier === severity))!
}

export function computeTicketPriority(violations: Violation[], detectionCount: number, config: AgentsConfig): Severity {
  const priorities = violations.map((entry) => computeViolationPriority(entry, config))
  return getHighestSeverity([detectionCount > 10 ? 'MEDIUM' : 'LOW', ...priorities])
}

type Outputs = ReadonlyMap<string, JsonObject>

export const VERDICTS = ['pass', 'fail', 'unknown'] as const
export type Verdict = (typeof VERDICTS)[number]

/** Returns the `violations` of the ticket and of the policy, or undefined if neither output has such a list. */
export function listViolations(outputs: Outputs): unknown[] | undefined {
  const lists = [outputs.get('ticketing')?.violations, outputs.get('policy')?.violations].filter(Array.isArray)
  return lists.length > 0 ? lists.flat() : undefined
}

/** Returns `fail` with any violation, `pass` if the policy was evaluated and found none, and otherwise `unknown`. */
export function getVerdict(outputs: Outputs): Verdict {
  const violations = listViolations(outputs)
  return violations ? (violations.length > 0 ? 'fail' : 'pass') : 'unknown'
}
