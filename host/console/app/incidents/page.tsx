import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { Incident } from '../../../../core/incidents/incidents.ts'
import { ChoiceFilter, Pager, TextFilter } from '../components/controls.tsx'
import { Badge, Card, downloadBlob, EmptyState, LoadError, Notice, StatusIndicator } from '../components/elements.tsx'
import { request } from '../lib/api.ts'
import { formatCount, formatTime } from '../lib/format.ts'
import { useAction, useKeyboardFocus, type Action } from '../lib/hooks.ts'
import { buildHref, currentRoute, formatQuery, type Query } from '../lib/router.ts'
import { useResource } from '../lib/use-resource.ts'
import { IncidentActions, IncidentDetail } from './detail.tsx'

export function IncidentsPage({ id }: { id: string }): JSX.Element {
  if (id) return <IncidentDetail id={id} />
  return (
    <>
      <h1 class="visually-hidden">Incidents</h1>
      <IncidentList />
    </>
  )
}

const PAGE_SIZE = 50
const STATUS_CHOICES = {
  '': 'Not closed',
  open: 'Open',
  acknowledged: 'Acknowledged',
  closed: 'Closed',
  any: 'Any status',
}
const KIND_CHOICES = { '': 'Any kind', defect: 'Defect', system: 'System' }
const PRIORITY_CHOICES = { '': 'Any priority', MEDIUM: 'Medium and up', HIGH: 'High and up', CRITICAL: 'Critical' }

function getRouteFilters(): Query {
  const { status, kind, device, label, min_priority } = currentRoute.value.query
  const statuses = status === 'any' ? undefined : status || 'open,acknowledged'
  return { status: statuses, kind, device: device?.trim(), label: label?.trim(), min_priority }
}

function IncidentRow({ incident, action }: { incident: Incident; action: Action }): JSX.Element {
  return (
    <tr>
      <td class="clip cell-main">
        <a class="row-link" href={buildHref('incidents', incident.id)}>
          {incident.label || 'Unlabelled'}
        </a>
        {incident.kind === 'system' && <small class="muted"> system</small>}
      </td>
      <td class="clip">{incident.device}</td>
      <td>
        <Badge level={incident.priority} />
      </td>
      <td>
        <StatusIndicator state={incident.status} />
      </td>
      <td class="clip wide-only muted">{incident.recommended_action}</td>
      <td class="number">{formatCount(incident.occurrences)}×</td>
      <td class="number muted">{formatTime(incident.last_seen)}</td>
      <td class="cell-end">
        <IncidentActions incident={incident} action={action} />
      </td>
    </tr>
  )
}

function IncidentList(): JSX.Element {
  const { query } = currentRoute.value
  const filters = getRouteFilters()
  const [hasFocus, focusHandlers] = useKeyboardFocus()
  // Polling pauses while a button is hovered, since a new row could move another incident's Close under the pointer.
  const [isHoveringButton, setIsHoveringButton] = useState(false)
  const path = `incidents${formatQuery({ ...filters, cursor: query.before, limit: PAGE_SIZE })}`
  const { data, headers, error, reload } = useResource<Incident[]>(path, {
    intervalMs: 2000,
    paused: hasFocus || isHoveringButton,
  })
  const listDistinctValues = (key: 'device' | 'label'): string[] => [...new Set(data?.map((incident) => incident[key]))]
  const action = useAction(() => {
    setIsHoveringButton(false)
    reload()
  })
  // A plain link cannot send the Authorization header.
  const downloadCsv = async (): Promise<void> =>
    downloadBlob('incidents.csv', await (await request(`incidents.csv${formatQuery(filters)}`)).blob())
  const toolbar = (
    <div class="tools">
      <TextFilter name="label" label="Class, in full" suggestions={listDistinctValues('label')} />
      <TextFilter name="device" label="Device, in full" suggestions={listDistinctValues('device')} />
      <ChoiceFilter name="kind" label="Kind" choices={KIND_CHOICES} />
      <ChoiceFilter name="min_priority" label="Priority" choices={PRIORITY_CHOICES} />
      <ChoiceFilter name="status" label="Status" choices={STATUS_CHOICES} />
      <button onClick={() => action.start(downloadCsv)}>Export CSV</button>
    </div>
  )
  return (
    <Card title="Incidents" actions={toolbar}>
      <LoadError error={error} />
      {action.error && <Notice>{action.error.message}</Notice>}
      {data && data.length > 0 && (
        <table class="incidents">
          <thead>
            <tr>
              <th>Class</th>
              <th>Device</th>
              <th>Priority</th>
              <th>Status</th>
              <th class="wide-only">Action</th>
              <th class="number">Seen</th>
              <th class="number">Last seen</th>
              <th aria-label="Actions" />
            </tr>
          </thead>
          <tbody
            {...focusHandlers}
            onPointerOver={({ target }) => setIsHoveringButton(target instanceof HTMLButtonElement)}
            onPointerLeave={() => setIsHoveringButton(false)}
          >
            {data.map((incident) => (
              <IncidentRow key={incident.id} incident={incident} action={action} />
            ))}
          </tbody>
        </table>
      )}
      {data?.length === 0 &&
        (Object.values(query).some(Boolean) ? (
          <EmptyState title="No incident matches">
            <a href={buildHref('incidents')}>Clear the filters</a>
          </EmptyState>
        ) : (
          <EmptyState title="Nothing needs attention">
            A policy violation opens one incident for its device and class, and repeats add to it.
          </EmptyState>
        ))}
      <Pager next={headers?.get('x-next-cursor')} />
    </Card>
  )
}
