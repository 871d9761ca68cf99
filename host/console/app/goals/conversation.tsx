import { stringify } from 'lossless-json'
import type { JSX } from 'preact'
import { useEffect, useRef, useState } from 'preact/hooks'
import type { GoalOutcome } from '../../../../core/goals/goal.ts'
import type { ApprovalView } from '../../../../core/goals/views.ts'
import type { RunStatus } from '../../../../core/runs/run.ts'
import { ConfirmButton } from '../components/controls.tsx'
import { downloadBlob, EmptyState, LoadError, Notice, StatusIndicator } from '../components/elements.tsx'
import { Markdown } from '../components/markdown.tsx'
import { request, requestJson, session as user } from '../lib/api.ts'
import { formatCount, formatTime } from '../lib/format.ts'
import { createSubmitHandler, useAction } from '../lib/hooks.ts'
import { buildHref, encodePathSegment } from '../lib/router.ts'
import { useResource } from '../lib/use-resource.ts'
import { Approval } from './approval.tsx'
import { Composer } from './composer.tsx'
import { Steps } from './steps.tsx'

const RUN_PAGE_SIZE = 20
const MAX_RUNS = 1000
const AUTO_SCROLL_THRESHOLD_PX = 120

/** Scrolls to the end of the page when the list grows, unless the user has scrolled up or the list has focus. */
function useAutoScroll(): { current: HTMLDivElement | null } {
  const listRef = useRef<HTMLDivElement>(null)
  useEffect(() => {
    let height = 0
    const observer = new ResizeObserver(() => {
      const { scrollHeight } = document.documentElement
      const wasAtEnd = scrollY + innerHeight >= height - AUTO_SCROLL_THRESHOLD_PX
      if (wasAtEnd && !listRef.current?.contains(document.activeElement)) scrollTo(0, scrollHeight)
      height = scrollHeight
    })
    observer.observe(listRef.current!)
    return () => observer.disconnect()
  }, [])
  return listRef
}

interface ConversationProps {
  id: string
  approvals: readonly ApprovalView[]
  onChange: () => void
}

export function Conversation({ id, approvals, onChange }: ConversationProps): JSX.Element {
  const [limit, setLimit] = useState(RUN_PAGE_SIZE)
  const path = `api/sessions/${encodePathSegment(id)}`
  const resource = useResource<SessionDetail>(`${path}?limit=${limit}`, { intervalMs: 2000 })
  const { data: session, headers, error, reload } = resource
  const action = useAction()
  const listRef = useAutoScroll()
  const reloadAll = (): void => [reload, onChange].forEach((callback) => callback())
  const deleteSession = (): void =>
    action.start(() => requestJson(path, { method: 'DELETE' }).then(() => location.assign(buildHref('goals'))))

  if (error?.status === 404) return <EmptyState title="There is no such session">It may have been deleted.</EmptyState>
  const messages = session?.messages ?? []
  return (
    <section class="card" aria-label="Conversation">
      <header class="session-title">
        <h2 class="clip">{session && (session.title ?? 'Untitled')}</h2>
        <ConfirmButton label="Delete" disabled={action.busy} onConfirm={deleteSession}>
          Delete this session, with its goals, files and logs?
        </ConfirmButton>
      </header>
      <LoadError error={error} />
      {action.error && <Notice>{action.error.message}</Notice>}
      {session && <SessionInputs session={session} onChange={reload} />}
      {headers?.has('x-next-cursor') && limit < MAX_RUNS && (
        <button onClick={() => setLimit(limit + RUN_PAGE_SIZE)}>Show earlier goals</button>
      )}
      <div ref={listRef} role="log" aria-label="Goals">
        {messages
          .filter(({ role }) => role !== 'assistant')
          .map((firstMessage) => (
            <Exchange
              key={firstMessage.run_id}
              firstMessage={firstMessage}
              answer={messages.find(({ role, run_id }) => role === 'assistant' && run_id === firstMessage.run_id)}
              approvals={approvals.filter(({ run_id }) => run_id === firstMessage.run_id)}
              onChange={reloadAll}
            />
          ))}
      </div>
      {session?.owner === user.value?.username ? (
        <Composer sessionId={id} onSent={reloadAll} />
      ) : (
        session && <p class="muted">This session is {session.owner}'s.</p>
      )}
    </section>
  )
}

const TONES: Record<string, string> = { achieved: 'ok', needs_info: 'warn', iteration_limit: 'bad', stuck: 'bad' }

interface ExchangeProps {
  /** The message with role `user` or `task` that started the run. */
  firstMessage: Message
  answer?: Message
  approvals: readonly ApprovalView[]
  onChange: () => void
}

/** Renders one run of a session: its request, tool calls and result. */
function Exchange({ firstMessage, answer, approvals, onChange }: ExchangeProps): JSX.Element {
  const { role, run_id: runId, status, at: createdAt } = firstMessage
  const isActive = status === 'queued' || status === 'running'
  const [showSteps, setShowSteps] = useState(isActive)
  const action = useAction(onChange)
  const path = `agents/runs/${encodePathSegment(runId)}`
  const { content, error, outcome } = (role === 'task' ? firstMessage : answer) ?? {}
  const state = outcome ?? (approvals.length > 0 ? 'waiting for you' : status)

  return (
    <article class="exchange">
      {role === 'task' ? (
        <p class="prose muted">Background task: {firstMessage.description}</p>
      ) : (
        <p class="prose user-message">{firstMessage.content}</p>
      )}
      {(isActive || showSteps) && <Steps runId={runId} live={isActive} onPauseOrEnd={onChange} />}
      {approvals.map((approval) => (
        <Approval key={approval.approval_id} approval={approval} onChange={onChange} />
      ))}
      {content &&
        (role === 'task' ? <p class="prose answer">{content}</p> : <Markdown class="answer" text={content} />)}
      {error && outcome !== 'cancelled' && <Notice>{error}</Notice>}
      {action.error && <Notice>{action.error.message}</Notice>}
      <div class="tools">
        <StatusIndicator state={state} tone={approvals.length > 0 ? 'warn' : TONES[state]} />
        <small>{formatTime(answer?.at ?? createdAt)}</small>
        {isActive ? (
          <button class="quiet" disabled={action.busy} onClick={() => action.sendRequest('POST', `${path}/cancel`)}>
            Stop
          </button>
        ) : (
          <button class="quiet" aria-expanded={showSteps} onClick={() => setShowSteps(!showSteps)}>
            {showSteps ? 'Hide steps' : 'Show steps'}
          </button>
        )}
        {outcome === 'failed' && (
          <button disabled={action.busy} onClick={() => action.sendRequest('POST', `${path}/retry`)}>
            Retry
          </button>
        )}
      </div>
    </article>
  )
}

/** Renders the session's files and context, which each of its goals receives. */
function SessionInputs({ session, onChange }: { session: SessionDetail; onChange: () => void }): JSX.Element {
  const { files, context } = session
  const action = useAction(onChange)
  const [draft, setDraft] = useState<string | undefined>(undefined)
  const path = `api/sessions/${encodePathSegment(session.session_id)}`
  const getFilePath = (name: string): string => `${path}/files/${encodePathSegment(name)}`
  const downloadFile = (name: string): void =>
    action.start(async () => downloadBlob(name, await (await request(getFilePath(name))).blob()))
  const deleteFile = (name: string): void => action.sendRequest('DELETE', getFilePath(name))
  const savedContext = context === null ? '' : typeof context === 'string' ? context : stringify(context)
  const saveContext = createSubmitHandler(action, (getField) =>
    requestJson(path, { method: 'PATCH', body: { context: getField('context') || null } }).finally(onChange),
  )
  return (
    <>
      {files.length > 0 && (
        <ul class="chips" aria-label="Files">
          {files.map(({ name, size }) => (
            <li key={name}>
              <button class="link prose" onClick={() => downloadFile(name)}>
                {name}
              </button>{' '}
              <small>{formatCount(Math.ceil(size / 1000))} kB</small>{' '}
              <button class="link" aria-label={`Delete ${name}`} onClick={() => deleteFile(name)}>
                ×
              </button>
            </li>
          ))}
        </ul>
      )}
      <form class="inline" onSubmit={saveContext}>
        <input
          name="context"
          aria-label="Context"
          placeholder="Context, such as a line"
          readOnly={session.owner !== user.value?.username}
          value={draft ?? savedContext}
          onInput={({ currentTarget }) => setDraft(currentTarget.value)}
        />
        <button disabled={action.busy || draft === undefined || draft.trim() === savedContext}>Save</button>
      </form>
      {action.error && <Notice>{action.error.message}</Notice>}
    </>
  )
}

export interface SessionSummary {
  session_id: string
  owner: string
  title: string | null
  context: unknown
  updated_at: string
}

interface Message {
  role: 'user' | 'assistant' | 'task'
  run_id: string
  at: string
  status: RunStatus
  content: string | null
  outcome?: GoalOutcome
  error?: string | null
  /** Set only if `role` is `task`. */
  description?: string
}

/** The response of `GET /api/sessions/{id}`. */
interface SessionDetail extends SessionSummary {
  files: { name: string; size: number }[]
  messages: Message[]
}
