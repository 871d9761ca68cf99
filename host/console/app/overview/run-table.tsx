import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { RunSummary } from '../../../../core/views/run-views.ts'
import { ChoiceFilter, Pager, SEVERITY_CHOICES, TextFilter } from '../components/controls.tsx'
import { Badge, Card, EmptyState, LoadError, StatusIndicator } from '../components/elements.tsx'
import { formatCount, formatDuration, formatLabel, formatTime } from '../lib/format.ts'
import { useKeyboardFocus } from '../lib/hooks.ts'
import { buildHref, currentRoute, formatQuery } from '../lib/router.ts'
import { getHostTime, useResource } from '../lib/use-resource.ts'

const STATUS_CHOICES = {
  '': 'Any status',
  queued: 'Queued',
  running: 'Running',
  completed: 'Completed',
  error: 'Error',
}

export function formatDetections({ detected }: RunSummary): string | undefined {
  if (detected?.length === 0) return 'None'
  return detected?.map(([label, total]) => `${formatCount(total)} ${formatLabel(label)}`).join(', ')
}

export function formatRunDuration({ created_at, finished_at }: RunSummary): string {
  return formatDuration((finished_at ?? getHostTime()) - created_at)
}

function Row({ run }: { run: RunSummary }): JSX.Element {
  const summary = run.error ?? formatDetections(run)
  return (
    <tr>
      <td class="clip mono cell-main">
        <a class="row-link" href={buildHref('runs', run.run_id)}>
          {run.run_id}
        </a>
      </td>
      <td class="clip">{run.device}</td>
      <td>
        <Badge level={run.severity} />
      </td>
      <td>
        <StatusIndicator state={run.status} />
      </td>
      <td class={`clip wide-only ${run.error ? 'bad' : 'muted'}`}>{summary}</td>
      <td class="number muted">{formatTime(run.created_at)}</td>
      <td class="number">{formatRunDuration(run)}</td>
    </tr>
  )
}

export function RunTable(): JSX.Element {
  const { text, status, severity, before } = currentRoute.value.query
  const [paused, setPaused] = useState(false)
  const [hasFocus, focusHandlers] = useKeyboardFocus()
  const { data, error } = useResource<{ runs: RunSummary[]; next?: number }>(
    `api/console/runs${formatQuery({ text: text?.trim(), status, severity, before })}`,
    { onEvents: {}, paused: paused || hasFocus },
  )
  const actions = (
    <div class="tools">
      <TextFilter name="text" label="Run or device" />
      <ChoiceFilter name="severity" label="Severity" choices={{ '': 'Any severity', ...SEVERITY_CHOICES }} />
      <ChoiceFilter name="status" label="Status" choices={STATUS_CHOICES} />
      <button aria-pressed={paused || hasFocus} onClick={() => setPaused(!paused)}>
        Pause
      </button>
    </div>
  )
  return (
    <Card title="Runs" actions={actions}>
      <LoadError error={error} />
      {data && data.runs.length > 0 && (
        <table class="runs">
          <thead>
            <tr>
              <th>Run</th>
              <th>Device</th>
              <th>Severity</th>
              <th>Status</th>
              <th class="wide-only">Detections or error</th>
              <th class="number">Arrived</th>
              <th class="number">Duration</th>
            </tr>
          </thead>
          <tbody {...focusHandlers}>
            {data.runs.map((run) => (
              <Row key={run.run_id} run={run} />
            ))}
          </tbody>
        </table>
      )}
      {data?.runs.length === 0 &&
        (text || status || severity || before ? (
          <EmptyState title={data.next ? 'No recent run matches' : 'No run matches'}>
            <a href={buildHref('')}>Clear the filters</a>
          </EmptyState>
        ) : (
          <EmptyState title="No runs yet">
            They appear here as they arrive over MQTT or REST. You can also <a href={buildHref('start')}>start one</a>.
          </EmptyState>
        ))}
      <Pager next={data?.next} />
    </Card>
  )
}
