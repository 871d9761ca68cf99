import type { JSX } from 'preact'
import type { ComponentHealth } from '../../../../core/util/lifecycle.ts'
import { getTone, Notice, StatusIndicator } from '../components/elements.tsx'
import { DeliveryFailureNotice } from '../delivery/page.tsx'
import { formatCount, formatIdentifier } from '../lib/format.ts'
import { buildHref } from '../lib/router.ts'
import { hostStatus } from '../lib/use-resource.ts'
import { ActivityCharts } from './charts.tsx'
import { RunTable } from './run-table.tsx'

export function OverviewPage(): JSX.Element {
  return (
    <>
      <h1 class="visually-hidden">Overview</h1>
      <DeliveryFailureNotice />
      <HostState />
      <ActivityCharts />
      <RunTable />
    </>
  )
}

const TILES = { queued: 'In the queue', running: 'Running', completed: 'Completed', error: 'In error' } as const

function HostState(): JSX.Element {
  const status = hostStatus.value
  const components = Object.entries(status?.parts ?? {}).filter(
    (entry): entry is [string, ComponentHealth] => typeof entry[1] === 'object',
  )
  return (
    <>
      {status?.parts.ready === false && <Notice>Andon takes no new runs at the moment.</Notice>}
      {components
        .filter(([, { state }]) => state === 'down')
        .map(([name, { detail }]) => (
          <Notice key={name}>
            <strong class="capitalize">{formatIdentifier(name)} is down.</strong> {detail}
          </Notice>
        ))}
      <div class="tiles">
        {(Object.keys(TILES) as (keyof typeof TILES)[]).map((state) => (
          <a key={state} class="card tile" href={buildHref('', '', { status: state })}>
            <span>{TILES[state]}</span>
            <strong class={state === 'error' && status?.runs.error ? 'bad' : ''}>
              {status ? formatCount(status.runs[state]) : '–'}
            </strong>
          </a>
        ))}
        <dl class="card components" aria-label="Parts">
          {components.map(([name, { state, detail }]) => (
            <div key={name} title={detail}>
              <dt class="capitalize">{formatIdentifier(name)}</dt>
              <dd>
                <StatusIndicator state={state === 'unknown' ? 'unused' : state} tone={getTone(state)} />
              </dd>
            </div>
          ))}
        </dl>
      </div>
    </>
  )
}
