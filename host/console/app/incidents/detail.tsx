import type { JSX } from 'preact'
import type { Evidence, Incident } from '../../../../core/incidents/incidents.ts'
import {
  Badge,
  Card,
  DescriptionList,
  EmptyState,
  JsonView,
  LoadError,
  Notice,
  StatusIndicator,
} from '../components/elements.tsx'
import { formatCount, formatIdRange, formatTime } from '../lib/format.ts'
import { useAction, type Action } from '../lib/hooks.ts'
import { buildHref, encodePathSegment } from '../lib/router.ts'
import { useResource } from '../lib/use-resource.ts'

const renderRunLink = (id: string): JSX.Element => (
  <a class="mono" href={buildHref('runs', id)}>
    {id}
  </a>
)

function EvidenceCard({ title, evidence }: { title: string; evidence: Evidence }): JSX.Element {
  return (
    <Card title={title} actions={<Badge level={evidence.priority} />}>
      <DescriptionList
        items={{
          Seen: formatTime(evidence.seen_at),
          'Mean confidence': evidence.avg_confidence?.toFixed(2),
          'Max confidence': evidence.max_confidence?.toFixed(2),
          Threshold: evidence.threshold?.toFixed(2),
          Range: formatIdRange(evidence.min_id ?? null, evidence.max_id ?? null),
          Video: evidence.video_filename,
          Run: evidence.run_id && renderRunLink(evidence.run_id),
          Ticket: evidence.ticket_id && <span class="mono">{evidence.ticket_id}</span>,
        }}
      />
      {evidence.detection && (
        <>
          <h3>The most confident detection</h3>
          <JsonView value={evidence.detection} name="detection" />
        </>
      )}
    </Card>
  )
}

export function IncidentDetail({ id }: { id: string }): JSX.Element | null {
  const path = `incidents/${encodePathSegment(id)}`
  const { data: incident, error, reload } = useResource<Incident>(path, { intervalMs: 2000 })
  const action = useAction(reload)
  if (error?.status === 404) {
    return (
      <EmptyState title="There is no such incident">
        <a href={buildHref('incidents')}>See all incidents</a>
      </EmptyState>
    )
  }
  if (!incident) return <LoadError error={error} />
  const { acknowledged_at, closed_at } = incident
  const { description, reported_by } = incident.first_evidence
  return (
    <>
      <LoadError error={error} />
      <div class="heading">
        <h1>
          {incident.label} <span class="muted">on</span> {incident.device}
        </h1>
        <StatusIndicator state={incident.status} />
        <Badge level={incident.priority} />
        <IncidentActions incident={incident} action={action} />
      </div>
      {action.error && <Notice>{action.error.message}</Notice>}
      <DescriptionList
        items={{
          Kind: incident.kind,
          Action: <strong>{incident.recommended_action}</strong>,
          Occurrences: formatCount(incident.occurrences),
          'First seen': formatTime(incident.first_seen),
          'Last seen': formatTime(incident.last_seen),
          Acknowledged: acknowledged_at && `${formatTime(acknowledged_at)} by ${incident.acknowledged_by}`,
          Closed: closed_at && `${formatTime(closed_at)} by ${incident.closed_by}`,
          'Last run': incident.last_run_id && renderRunLink(incident.last_run_id),
        }}
      />
      {incident.kind === 'system' ? (
        <Card title="First occurrence">
          <p class="prose">{description}</p>
        </Card>
      ) : reported_by ? (
        <Card title="Ticket" actions={<small>From {reported_by}</small>}>
          <p class="prose">{description}</p>
        </Card>
      ) : (
        <div class="columns">
          <EvidenceCard title="First evidence" evidence={incident.first_evidence} />
          <EvidenceCard title="Worst evidence" evidence={incident.worst_evidence} />
        </div>
      )}
    </>
  )
}

/** Renders a button for each transition that the incident's `status` allows. */
export function IncidentActions({
  incident: { id, status },
  action,
}: {
  incident: Incident
  action: Action
}): JSX.Element {
  const sendCommand = (command: string): void =>
    action.sendRequest('POST', `incidents/${encodePathSegment(id)}/${command}`)
  return (
    <div class="tools steps">
      {status === 'open' && <button onClick={() => sendCommand('acknowledge')}>Acknowledge</button>}
      {status !== 'closed' && <button onClick={() => sendCommand('close')}>Close</button>}
    </div>
  )
}
