import type { ClassSummary, Detection, Detections } from '../detections/detections.ts'
import { toIdentifier } from '../detections/formats/row.ts'
import type { AgentsConfig, PolicyConfig } from './rules-config.ts'

/** The severities in ascending order. Ticket priorities use the same scale. */
export const SEVERITIES = ['LOW', 'MEDIUM', 'HIGH', 'CRITICAL'] as const
export type Severity = (typeof SEVERITIES)[number]

export function isSeverityAtLeast(severity: Severity, minSeverity: Severity): boolean {
  return SEVERITIES.indexOf(severity) >= SEVERITIES.indexOf(minSeverity)
}

export function getHighestSeverity(severities: readonly Severity[]): Severity {
  return SEVERITIES.findLast((severity) => severities.includes(severity)) ?? 'LOW'
}

/** Reads a severity in any letter case. */
export function parseSeverity(text: string): Severity | undefined {
  return SEVERITIES.find((severity) => severity === text.trim().toUpperCase())
}

/** Returns the `classes` that count towards severity, violations and a ticket's total. */
export function filterActionable<Class extends { label: string; count: number }>(
  classes: readonly Class[],
  policy: PolicyConfig,
): Class[] {
  return classes.filter(({ label, count }) => count > 0 && !policy.non_actionable_classes.includes(label))
}

export function sumCounts(classes: readonly { count: number }[]): number {
  return classes.reduce((total, { count }) => total + count, 0)
}

export function getMaxConfidence(classes: readonly ClassSummary[]): number {
  return classes.reduce((max, entry) => Math.max(max, entry.max_confidence), 0)
}

/** Rounds half to even, as Python does. Only odd multiples of 1/16 are exact ties in binary. */
function formatThreeDecimals(value: number): string {
  const thousandths = Math.floor(value * 1000)
  const roundsDown = (value * 16) % 2 === 1 && thousandths % 2 === 0
  return (roundsDown ? thousandths / 1000 : value).toFixed(3)
}

/** Counts the actionable rows. Rows of one label with the same `object_id` count once. */
function countObjects(rows: readonly Detection[], policy: PolicyConfig): number {
  const trackedObjects = new Set<string>()
  let untrackedCount = 0
  for (const { label, object_id: rawId } of rows) {
    if (policy.non_actionable_classes.includes(label)) continue
    const id = toIdentifier(rawId)
    // Trackers give -1 to an object that they do not track.
    if (typeof id === 'string' && id !== '' && id !== '-1') trackedObjects.add(`${id}\0${label}`)
    else untrackedCount += 1
  }
  return trackedObjects.size + untrackedCount
}

export interface Assessment {
  severity: Severity
  reason: string
}

/** Rejects if the summary of `detections` cannot be read. If only the rows cannot, uses the summary's counts. */
export async function assessSeverity(detections: Detections, { policy, analysis }: AgentsConfig): Promise<Assessment> {
  const summary = await detections.summary()
  const rows = await detections.list({ minConfidence: analysis.min_confidence }).catch(() => undefined)
  const classes = filterActionable(summary.by_class, policy)
  const critical = classes.filter(({ label }) => policy.critical_classes.includes(label))
  const total = rows ? countObjects(rows, policy) : sumCounts(classes)
  const max = getMaxConfidence(classes)

  const createAssessment = (severity: Severity, isCausedByClass: boolean): Assessment => {
    const classNote = isCausedByClass ? 'critical-class detections present; ' : ''
    const reason = `${severity}: ${total} total detection(s); ${classNote}max confidence ${formatThreeDecimals(max)}`
    return { severity, reason }
  }
  const hasConfidentCritical = getMaxConfidence(critical) >= 0.8
  if (hasConfidentCritical || total > 50) return createAssessment('CRITICAL', hasConfidentCritical)
  if (critical.length > 0 || total > 20) return createAssessment('HIGH', critical.length > 0)
  return createAssessment(total > 5 || max >= 0.6 ? 'MEDIUM' : 'LOW', false)
}
