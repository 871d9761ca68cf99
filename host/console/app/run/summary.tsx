import type { JSX } from 'preact'
import type { RunDetail } from '../../../../core/views/run-views.ts'
import { Badge, Card, DescriptionList, Notice, StatusIndicator } from '../components/elements.tsx'
import { requestJson } from '../lib/api.ts'
import { formatIdRange, formatTime } from '../lib/format.ts'
import { useAction } from '../lib/hooks.ts'
import { buildHref, encodePathSegment } from '../lib/router.ts'
import { formatDetections, formatRunDuration } from '../overview/run-table.tsx'

const MAX_ERRORS = 4

export function RunHeading({ run, onChange }: { run: RunDetail; onChange: () => void }): JSX.Element {
  const { run_id, status, min_id, max_id, retry_at, finished_at, errors, warnings } = run
  const action = useAction()
  const createClickHandler = (operation: string) => (): void =>
    action.start(() =>
      requestJson(`agents/runs/${encodePathSegment(run_id)}/${operation}`, { method: 'POST' }).finally(onChange),
    )
  // Failed agents sort before the agents that were skipped because of them.
  const sortedErrors = errors.toSorted((a, b) => a.status.localeCompare(b.status))

  return (
    <>
      <div class="heading">
        <h1 class="mono">{run_id}</h1>
        <StatusIndicator state={status} />
        {run.severity && <Badge level={run.severity} />}
        <div class="tools">
          {run.can_retry && (
            <button disabled={action.busy} onClick={createClickHandler('retry')}>
              Retry
            </button>
          )}
          {(finished_at === null || retry_at !== null) && (
            <button class="danger" disabled={action.busy} onClick={createClickHandler('cancel')}>
              {finished_at === null ? 'Cancel' : 'Cancel the next try'}
            </button>
          )}
        </div>
      </div>
      <DescriptionList
        items={{
          Query: run.query && <span class="prose">{run.query}</span>,
          Session: run.session_id && <a href={buildHref('goals', run.session_id)}>Open</a>,
          Verdict: run.verdict && <strong>{run.verdict}</strong>,
          Device: run.device,
          Source: run.source,
          Arrived: formatTime(run.created_at),
          Duration: formatRunDuration(run),
          Range: formatIdRange(min_id, max_id),
          Video: run.batch_metadata?.video_filename,
          Detections: formatDetections(run),
          'Next try': retry_at !== null && formatTime(retry_at),
        }}
      />
      {action.error && <Notice>{action.error.message}</Notice>}
      {errors.length > 0 && (
        <Notice>
          {sortedErrors.slice(0, MAX_ERRORS).map(({ agent, status: agentStatus, type, message }, index) => (
            <p key={index}>
              <strong>{agentStatus === 'failed' ? `${agent} failed with ${type}:` : `${agent}:`}</strong> {message}
            </p>
          ))}
          {errors.length > MAX_ERRORS && <p>The agent graph shows the other {errors.length - MAX_ERRORS}.</p>}
        </Notice>
      )}
      {warnings.length > 0 && (
        <Notice tone="warn">
          {warnings.map((warning) => (
            <p key={warning}>{warning}</p>
          ))}
        </Notice>
      )}
    </>
  )
}

/** The `detail` of a `model.route` entry. */
interface Proposal {
  by: string
  asked: string[] | null
  taken: string[]
  severity_asked?: string
  error?: string
}

type ChipsProps = { names: readonly string[]; other?: readonly string[]; mark?: string }

/** Names that are not in `other` get the CSS class and label `mark`. */
function AgentChips({ names, other = names, mark }: ChipsProps): JSX.Element {
  if (names.length === 0) return <span class="muted">no agent</span>
  return (
    <ol class="chips">
      {names.map((name, index) => (
        <li key={index} class={other.includes(name) ? '' : mark}>
          {name}
          {!other.includes(name) && <small> {mark}</small>}
        </li>
      ))}
    </ol>
  )
}

export function RouteCard({ run: { routing, journal, finished_at } }: { run: RunDetail }): JSX.Element {
  const proposals = journal.flatMap(({ state, detail }) =>
    state === 'model.route' ? (detail as unknown as Proposal) : [],
  )
  const latest = new Map(proposals.map((proposal) => [proposal.by, proposal]))
  const question = journal.findLast(({ state }) => state === 'question.routed')?.detail
  if (question) {
    const { domain, confidence, reason, agent } = question as Record<string, string>
    return (
      <Card title="Route">
        <DescriptionList items={{ 'Asked for': domain, Confidence: confidence, Reason: reason, Taken: agent }} />
      </Card>
    )
  }
  const noRouteText = journal.some(({ agent }) => agent)
    ? 'No route narrows this run.'
    : 'The run ended before it was routed.'
  return (
    <Card title="Route">
      {routing && <p class="prose">{routing.reason}</p>}
      {routing?.rule_severity && <p class="muted">The rules said {routing.rule_severity}.</p>}
      {[...latest.values()].map(({ by, asked, taken, severity_asked, error }) => (
        <div key={by} class="pair proposal">
          <div>
            <h3>
              The {by} asked for {severity_asked}
            </h3>
            {asked ? <AgentChips names={asked} other={taken} mark="dropped" /> : <span class="bad prose">{error}</span>}
          </div>
          <div>
            <h3>Taken</h3>
            <AgentChips names={taken} other={asked ?? taken} mark="added" />
          </div>
        </div>
      ))}
      {latest.size === 0 && routing && (
        <div>
          <h3>Taken, as the rules asked</h3>
          <AgentChips names={routing.route} />
        </div>
      )}
      {latest.size === 0 && !routing && (
        <p class="muted">{finished_at === null ? 'None has been chosen.' : noRouteText}</p>
      )}
    </Card>
  )
}
