import type { Evidence, Occurrence } from '../incidents/incidents.ts'
import type { CompletionEffects, RunReport } from '../incidents/outbox.ts'
import { listSubscribers, type WithWebhooks } from '../incidents/webhooks.ts'
import type { AgentsConfig } from '../rules/rules-config.ts'
import { SEVERITIES } from '../rules/severity.ts'
import { compactDetection } from '../rules/violation-evidence.ts'
import { computeViolationPriority, getVerdict, listViolations, type Violation } from '../rules/violations.ts'
import { FINAL_ATTEMPT } from '../runs/retry-schedule.ts'
import type { EndedRun, Outputs } from '../runs/run.ts'
import type { Settings } from '../settings/settings.ts'
import { filterObjects, isJsonObject } from '../util/json.ts'
import type { BatchRun } from './batch-run.ts'

const MAX_INCIDENTS_PER_RUN = 1000
const MAX_TEXT_LENGTH = 512

const toText = (value: unknown): string | undefined =>
  typeof value === 'string' ? value.slice(0, MAX_TEXT_LENGTH) : undefined
const toNumber = (value: unknown): number | undefined => (Number.isFinite(value) ? (value as number) : undefined)

/** Returns a sort key that increases with `priority` and, within one priority, with `max_confidence`. */
export function computeEvidenceRank({ priority, max_confidence = 0 }: Evidence): number {
  return 2 * SEVERITIES.indexOf(priority) + Math.min(Math.max(max_confidence, 0), 1)
}

/** Checks the type of each field, because any agent can be registered as `policy` or `ticketing`. */
function listOccurrences(run: EndedRun<BatchRun>, outputs: Outputs, config: AgentsConfig): Occurrence[] {
  const { id, input, createdAt } = run
  const ticket = outputs.get('ticketing')
  const violations = filterObjects(listViolations(outputs))
  if (violations.length === 0) return []
  const seenAt = new Date(createdAt).toISOString()

  const byLabel = new Map<string, Occurrence>()
  for (const violation of violations) {
    const label = toText(violation.label)
    if (label === undefined || byLabel.has(label)) continue
    const evidence: Evidence = {
      run_id: id,
      seen_at: seenAt,
      priority: computeViolationPriority(violation as unknown as Violation, config),
      ticket_id: toText(ticket?.ticket_id),
      avg_confidence: toNumber(violation.avg_confidence),
      max_confidence: toNumber(violation.max_confidence),
      threshold: toNumber(violation.threshold),
      min_id: input.minId ?? undefined,
      max_id: input.maxId ?? undefined,
      video_filename: toText(input.metadata?.video_filename),
      detection: isJsonObject(violation.detection) ? compactDetection(violation.detection) : undefined,
    }
    const action = toText(violation.action ?? ticket?.recommended_action) ?? config.fallback.default_action
    const repeat = violation.repeat === true
    byLabel.set(label, { device: input.device, label, action, at: createdAt, evidence, repeat })
  }
  const getRank = ({ evidence }: Occurrence): number => computeEvidenceRank(evidence)
  return [...byLabel.values()].toSorted((a, b) => getRank(b) - getRank(a)).slice(0, MAX_INCIDENTS_PER_RUN)
}

function toRunReport({ id, input, outcome }: EndedRun<BatchRun>, outputs: Outputs): RunReport {
  return {
    run_id: id,
    status: outcome.errors.length > 0 ? 'error' : 'completed',
    verdict: outcome.verdict ?? getVerdict(outputs),
    device: input.device,
    severity: outcome.routing?.severity ?? null,
    ticket: outputs.get('ticketing') ?? {},
    error: outcome.errors[0]?.message ?? null,
  }
}

/** Violations open incidents at once, even if another agent failed and the run will be retried. */
export function computeCompletionEffects(
  run: EndedRun<BatchRun>,
  outputs: Outputs,
  config: { file: WithWebhooks; shared: AgentsConfig },
  settings: Settings,
): CompletionEffects {
  // A single-agent run is a tool call that inspects detections, often old ones, so it raises no alarm.
  if (run.input.singleAgent) return { subscribers: [], at: run.finishedAt, occurrences: [] }
  return {
    subscribers: listSubscribers(config, settings),
    at: run.finishedAt,
    occurrences: listOccurrences(run, outputs, config.shared),
    report: run.retryAt === null || run.attempt === FINAL_ATTEMPT ? toRunReport(run, outputs) : undefined,
  }
}
