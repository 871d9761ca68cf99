import type { JSX } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import type { CallStatus } from '../../../../core/goals/goal.ts'
import type { ApprovalDecision } from '../../../../core/goals/transcript.ts'
import type { LogLine } from '../../../../core/goals/views.ts'
import type { ToolCall } from '../../../../core/llm/chat.ts'
import { JsonView, StatusIndicator } from '../components/elements.tsx'
import { Markdown } from '../components/markdown.tsx'
import { formatQuery } from '../lib/router.ts'
import { useResource } from '../lib/use-resource.ts'

type CallState = CallStatus | 'waiting' | 'needs approval' | 'approved' | 'running'

const TONES: Record<CallState, string> = {
  waiting: 'idle',
  'needs approval': 'warn',
  approved: 'busy',
  running: 'busy',
  ok: 'ok',
  error: 'bad',
  refused: 'bad',
  denied: 'warn',
  unknown: 'warn',
  not_run: 'idle',
}

interface CallView extends Pick<ToolCall, 'name' | 'arguments'> {
  state: CallState
  /** The text of the model reply, set on the reply's first call. */
  modelText?: string
  approval?: ApprovalDecision
  progress?: string
  result?: string
}

function formatProgress({ message, progress, total }: { message?: string; progress?: number; total?: number }): string {
  return message ?? (total ? `${progress} of ${total}` : '')
}

function collectToolCalls(journal: readonly LogLine[]): CallView[] {
  const calls = new Map<unknown, CallView>()
  for (const { state, detail = {} } of journal) {
    if (state === 'model.reply') {
      for (const [index, { id, ...toolCall }] of (detail.tool_calls as ToolCall[]).entries()) {
        calls.set(id, {
          ...toolCall,
          state: 'waiting',
          modelText: index === 0 ? (detail.content as string) : undefined,
        })
      }
    }
    // A background task's call has no preceding `model.reply` entry.
    if (state === 'tool.started' && !calls.has(detail.call_id)) {
      calls.set(detail.call_id, { name: detail.tool_name as string, arguments: {}, state: 'running' })
    }
    const updateCall = (changes: Partial<CallView>): unknown => Object.assign(calls.get(detail.call_id) ?? {}, changes)
    if (state === 'approval.requested') updateCall({ state: 'needs approval' })
    if (state === 'approval.decided') {
      updateCall({
        state: detail.decision === 'approved' ? 'approved' : 'denied',
        approval: detail as ApprovalDecision,
      })
    }
    if (state === 'tool.started') updateCall({ state: 'running', arguments: detail.arguments })
    if (state === 'tool.progress') updateCall({ progress: formatProgress(detail) })
    if (state === 'tool.result') updateCall({ state: detail.status as CallStatus, result: detail.text as string })
  }
  return [...calls.values()]
}

function Step({ call, live }: { call: CallView; live: boolean }): JSX.Element {
  const { name, modelText, approval, progress, result } = call
  const isInterrupted = !live && result === undefined
  const state = isInterrupted ? (call.state === 'running' ? 'unknown' : 'not_run') : call.state
  const decisionText =
    approval?.by && `${approval.arguments ? 'edited and ' : ''}${approval.decision} by ${approval.by}`
  return (
    <li>
      {modelText && <Markdown class="muted" text={modelText} />}
      <details>
        <summary>
          <code>{name}</code> <StatusIndicator state={state} tone={TONES[state]} />{' '}
          <small class="prose">{(state === 'running' && progress) || decisionText}</small>
        </summary>
        <h3>Arguments</h3>
        <JsonView value={call.arguments} name={name} />
        {result !== undefined && <h3>Result</h3>}
        {result !== undefined && <pre class="json">{result}</pre>}
      </details>
    </li>
  )
}

interface StepsProps {
  runId: string
  live: boolean
  onPauseOrEnd: () => void
}

export function Steps({ runId, live, onPauseOrEnd }: StepsProps): JSX.Element {
  const journal = useJournal(runId, live)
  const lastState = journal.at(-1)?.state ?? 'queued'
  useEffect(() => {
    if (live && ['completed', 'error', 'running.awaitingApproval'].includes(lastState)) onPauseOrEnd()
  }, [journal])
  return (
    <ol class="goal-steps" aria-label="Steps">
      {collectToolCalls(journal).map((call, index) => (
        <Step key={index} call={call} live={live} />
      ))}
      {live && (lastState === 'queued' || lastState === 'model.request' || lastState === 'running.thinking') && (
        <li>
          <StatusIndicator state={lastState === 'queued' ? lastState : 'thinking'} />
        </li>
      )}
    </ol>
  )
}

const POLL_INTERVAL_MS = 400

interface JournalPage {
  entries: LogLine[]
  cursor: number
}

/**
 * Polls for the journal entries of `runId` after the last cursor. It uses no event stream, since a browser allows only
 * six connections per origin.
 */
function useJournal(runId: string, live: boolean): LogLine[] {
  const [journal, setJournal] = useState<JournalPage>({ entries: [], cursor: 0 })
  const path = `api/logs${formatQuery({ run_id: runId, cursor: journal.cursor })}`
  const { data, reload } = useResource<JournalPage>(path, { intervalMs: POLL_INTERVAL_MS, paused: !live })
  useEffect(() => {
    if (data && data.cursor > journal.cursor) setJournal({ ...data, entries: [...journal.entries, ...data.entries] })
  }, [data])
  // Fetches the entries written between the last poll and the end of the run.
  useEffect(() => reload(), [live])
  return journal.entries
}
