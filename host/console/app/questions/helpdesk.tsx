import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { GoalResult } from '../../../../core/goals/goal.ts'
import type { ApprovalView } from '../../../../core/goals/views.ts'
import type { QuestionResult } from '../../../../core/questions/question.ts'
import type { RunStub } from '../../../../core/runs/run.ts'
import { Card, LoadError, Notice, StatusIndicator } from '../components/elements.tsx'
import { INCIDENT_ID_PATTERN, Markdown } from '../components/markdown.tsx'
import { SignIn } from '../components/sign-in.tsx'
import { Approval } from '../goals/approval.tsx'
import { requestJson, session } from '../lib/api.ts'
import { useAction } from '../lib/hooks.ts'
import { buildHref, currentRoute, encodePathSegment, setQuery } from '../lib/router.ts'
import { useResource } from '../lib/use-resource.ts'

interface EscalationProps {
  id: string
  renderButton: (label: string, fileAnyway: boolean) => JSX.Element | false
}

/** If run `id` filed no ticket, offers to file one anyway when its answer names an incident, or else to retry. */
function EscalationProgress({ id, renderButton }: EscalationProps): JSX.Element {
  const onEvents = { run_id: id }
  const { data, error } = useResource<Partial<GoalResult>>(`agents/results/${encodePathSegment(id)}`, { onEvents })
  const pending = useResource<{ approvals: ApprovalView[] }>('api/pending-tool', { onEvents })
  const approvals = pending.data?.approvals.filter(({ run_id }) => run_id === id) ?? []
  const answer = data?.answer ?? ''
  const isFiled = data?.execution_history?.some(({ result }) => result.includes('"filed":true'))
  const namesIncident = INCIDENT_ID_PATTERN.test(answer)
  const buttonLabel = namesIncident ? 'File a ticket anyway' : 'Escalate again'
  if (approvals.length > 0) {
    return (
      <>
        {approvals.map((approval) => (
          <Approval key={approval.approval_id} approval={approval} onChange={pending.reload} />
        ))}
      </>
    )
  }
  return (
    <Card title="Helpdesk" actions={!data?.status && !error && <StatusIndicator state="working" />}>
      <LoadError error={error} />
      {data?.error && <Notice>{data.error}</Notice>}
      {answer && <Markdown text={answer} />}
      {data?.outcome === 'needs_info' && <a href={buildHref('goals', data.session_id)}>Answer in its session</a>}
      {data?.status && !isFiled && <div class="tools">{renderButton(buttonLabel, namesIncident)}</div>}
    </Card>
  )
}

/** Offers escalation only if `question.escalate` is true. */
export function Helpdesk({ question: { run_id, escalate } }: { question: QuestionResult }): JSX.Element | null {
  const { helpdesk } = currentRoute.value.query
  const action = useAction()
  const [isRequested, setIsRequested] = useState(false)
  const startEscalation = (file_anyway: boolean): void =>
    action.start(async () => {
      const path = `agents/runs/${encodePathSegment(run_id)}/escalate`
      setQuery({ helpdesk: (await requestJson<RunStub>(path, { method: 'POST', body: { file_anyway } })).run_id })
    })
  if (!escalate && !helpdesk) return null
  if (!session.value && (isRequested || helpdesk)) {
    return (
      <SignIn onSignIn={() => helpdesk ?? startEscalation(false)}>The helpdesk files a ticket under your name.</SignIn>
    )
  }
  const renderEscalateButton = (label: string, fileAnyway: boolean): JSX.Element | false =>
    escalate && (
      <button
        disabled={action.busy}
        onClick={() => (session.value ? startEscalation(fileAnyway) : setIsRequested(true))}
      >
        {label}
      </button>
    )
  return (
    <>
      {action.error && <Notice>{action.error.message}</Notice>}
      {helpdesk ? (
        <EscalationProgress key={helpdesk} id={helpdesk} renderButton={renderEscalateButton} />
      ) : (
        <div class="tools">
          {renderEscalateButton('Escalate to the helpdesk', false)}
          <small>It looks for an open incident first, and files nothing until you approve.</small>
        </div>
      )}
    </>
  )
}
