import type { JSX } from 'preact'
import type { OutboxTarget } from '../../../../core/incidents/outbox.ts'
import { ConfirmButton } from '../components/controls.tsx'
import {
  AdminHint,
  Card,
  DescriptionList,
  EmptyState,
  LoadError,
  Notice,
  StatusIndicator,
} from '../components/elements.tsx'
import { isAdmin } from '../lib/api.ts'
import { formatCount, formatTime } from '../lib/format.ts'
import { useAction } from '../lib/hooks.ts'
import { buildHref, encodePathSegment } from '../lib/router.ts'
import { useResource } from '../lib/use-resource.ts'

const getTargetName = ({ destination, target }: OutboxTarget): string => destination ?? target
const formatMessageCount = (count: number): string => `${formatCount(count)} ${count === 1 ? 'message' : 'messages'}`
const isUnhealthy = ({ state }: OutboxTarget): boolean => state !== 'ok'

function ReceiverCard({ receiver, onChange }: { receiver: OutboxTarget; onChange: () => void }): JSX.Element {
  const { target, state, pending, oldest_at, next_attempt_at, last_error } = receiver
  const action = useAction(onChange)
  const path = `outbox/${encodePathSegment(target)}`
  const retry = (): void => action.sendRequest('POST', `${path}/retry`)
  return (
    <Card title={getTargetName(receiver)} actions={<StatusIndicator state={state} />}>
      <DescriptionList
        items={{
          Waiting: formatCount(pending),
          Delivered: formatCount(receiver.delivered),
          'Failed tries': formatCount(receiver.failures),
          Dropped: formatCount(receiver.dropped),
          Oldest: oldest_at && formatTime(oldest_at),
          'Next try': state === 'failing' && next_attempt_at && formatTime(next_attempt_at),
          Target: <span class="mono">{target}</span>,
        }}
      />
      {last_error && <Notice>The last try failed: {last_error}</Notice>}
      {state === 'unconfigured' && <Notice tone="warn">Its messages wait until it is configured again.</Notice>}
      {action.error && <Notice>{action.error.message}</Notice>}
      {isAdmin() && isUnhealthy(receiver) && (
        <footer class="tools">
          {(state === 'failing' || state === 'disabled') && <button onClick={retry}>Try now</button>}
          <ConfirmButton label="Discard" onConfirm={() => action.sendRequest('DELETE', path)}>
            Discard {formatMessageCount(pending)}? {getTargetName(receiver)} will never get what is discarded.
          </ConfirmButton>
        </footer>
      )}
    </Card>
  )
}

export function DeliveryPage(): JSX.Element {
  const { data, error, reload } = useResource<OutboxTarget[]>('outbox', { intervalMs: 2000 })
  return (
    <>
      <h1>Delivery</h1>
      <LoadError error={error} />
      {data?.length === 0 ? (
        <EmptyState title="There are no receivers">
          MQTT topics and the <code>webhooks</code> of <code>agents.yaml</code> appear here.
        </EmptyState>
      ) : (
        <p class="muted">
          Messages wait on disk until their receiver confirms them. Counts are since this host started.
        </p>
      )}
      {data?.some(isUnhealthy) && <AdminHint>retry or discard messages</AdminHint>}
      <div class="columns">
        {data?.map((receiver) => (
          <ReceiverCard key={receiver.target} receiver={receiver} onChange={reload} />
        ))}
      </div>
    </>
  )
}

/** Reports undeliverable messages on the overview page. */
export function DeliveryFailureNotice(): JSX.Element | null {
  const unhealthyTargets = useResource<OutboxTarget[]>('outbox', { intervalMs: 5000 }).data?.filter(isUnhealthy) ?? []
  if (unhealthyTargets.length === 0) return null
  const pendingCount = unhealthyTargets.reduce((sum, { pending }) => sum + pending, 0)
  return (
    <Notice>
      <strong>{formatMessageCount(pendingCount)} cannot be delivered</strong> to{' '}
      {[...new Set(unhealthyTargets.map(getTargetName))].join(', ')}. <a href={buildHref('delivery')}>See why</a>
    </Notice>
  )
}
