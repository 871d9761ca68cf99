import type { ComponentChildren, JSX } from 'preact'
import type { ApprovalView } from '../../../../core/goals/views.ts'
import { ChoiceFilter, Pager } from '../components/controls.tsx'
import { Card, EmptyState, LoadError, Notice, StatusIndicator } from '../components/elements.tsx'
import { SignIn } from '../components/sign-in.tsx'
import { isAdmin, session } from '../lib/api.ts'
import { formatTime } from '../lib/format.ts'
import { buildHref, currentRoute, formatQuery } from '../lib/router.ts'
import { hostStatus, useResource } from '../lib/use-resource.ts'
import { Composer } from './composer.tsx'
import { Conversation, type SessionSummary } from './conversation.tsx'
import './goals.css'

function SessionList({ current, approvals }: { current: string; approvals: readonly ApprovalView[] }): JSX.Element {
  const { before, watched } = currentRoute.value.query
  const path = `api/sessions${formatQuery({ limit: 15, cursor: before, watched })}`
  const { data, headers, error } = useResource<{ sessions: SessionSummary[] }>(path, { intervalMs: 3000 })
  return (
    <Card
      title="Sessions"
      class={`sessions ${current && 'wide-only'}`}
      actions={current && <a href={buildHref('goals')}>New</a>}
    >
      {isAdmin() && (
        <ChoiceFilter name="watched" label="Whose sessions" choices={{ '': 'Yours', true: 'Of watched folders' }} />
      )}
      <LoadError error={error} />
      {data?.sessions.length === 0 && <p class="muted">{watched ? 'Each new file' : 'Your first goal'} starts one.</p>}
      <ul>
        {data?.sessions.map(({ session_id: id, title, updated_at }) => (
          <li key={id}>
            <a href={buildHref('goals', id, { watched })} aria-current={id === current ? 'page' : undefined}>
              <span class="clip">{title ?? 'Untitled'}</span>
              <small>
                {approvals.some(({ session_id }) => session_id === id) ? (
                  <StatusIndicator state="waiting for you" tone="warn" />
                ) : (
                  formatTime(updated_at)
                )}
              </small>
            </a>
          </li>
        ))}
      </ul>
      <Pager next={headers?.get('x-next-cursor')} />
    </Card>
  )
}

function Goals({ id }: { id: string }): JSX.Element {
  const { data, reload } = useResource<{ approvals: ApprovalView[] }>('api/pending-tool', { intervalMs: 2000 })
  const approvals = data?.approvals ?? []
  const otherSessionApproval = approvals.find(({ session_id }) => session_id !== id)
  return (
    <>
      <div class="heading">
        <h1>Goals</h1>
        {id && (
          <a class="narrow-only" href={buildHref('goals')}>
            All sessions
          </a>
        )}
      </div>
      {otherSessionApproval && (
        <Notice tone="warn">
          A call of {otherSessionApproval.tool_name} waits for your approval.{' '}
          <a href={buildHref('goals', otherSessionApproval.session_id)}>Open its session</a>
        </Notice>
      )}
      <div class="goals">
        {id ? (
          <Conversation id={id} approvals={approvals} onChange={reload} />
        ) : (
          <Card title="New session">
            <p class="muted">
              Say what you want, such as “Write the shift report”. A model works towards it with{' '}
              <a href={buildHref('settings')}>your tools</a>, and shows each step.
            </p>
            <Composer onSent={(sessionId) => location.assign(buildHref('goals', sessionId))} />
          </Card>
        )}
        <SessionList current={id} approvals={approvals} />
      </div>
    </>
  )
}

export function GoalsPage({ id }: { id: string }): JSX.Element {
  return (
    <RequireModelAndUser>
      <Goals id={id} />
    </RequireModelAndUser>
  )
}

/** Renders `children` only if a model is configured and a user is signed in. */
export function RequireModelAndUser({ children }: { children: ComponentChildren }): JSX.Element {
  if (hostStatus.value?.parts.model.state === 'off') {
    return (
      <EmptyState title="Goals need a model">
        Set <code>LLM_MODE=llm</code>, <code>LLM_BASE_URL</code> and <code>LLM_MODEL_NAME</code>, and start Andon again.
      </EmptyState>
    )
  }
  return session.value ? <>{children}</> : <SignIn>Goals, and their files and tools, belong to a user.</SignIn>
}
