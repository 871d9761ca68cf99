import { openAsBlob } from 'node:fs'
import { stat } from 'node:fs/promises'
import { basename } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import type { AgentType, Confirmation, GoalResult, MemoryMode } from '../../core/goals/goal.ts'
import { isLoopTool } from '../../core/goals/tools.ts'
import type { GoalRequest } from '../../core/goals/request.ts'
import type { LogLine } from '../../core/goals/views.ts'
import { hasEnded, type RunStatus, type RunStub } from '../../core/runs/run.ts'
import { readSettings } from '../../core/settings/settings.ts'
import { AndonError } from '../../core/util/errors.ts'
import { stringifyJson } from '../../core/util/json.ts'
import { truncateText } from '../../core/util/text.ts'
import { ApprovalPrompt, type ApprovalRequest } from './approval-prompt.ts'
import { createHostClient, type HostClient } from './host-client.ts'
import { escapeTerminalText, formatTerminalJson } from './report.ts'

const POLL_INTERVAL_MS = 100
const MAX_OUTAGE_MS = 60_000
const MAX_STEP_LENGTH = 160

interface LogPage {
  entries: LogLine[]
  cursor: number
  more: boolean
}

function formatStep({ state, detail = {} }: LogLine): string | undefined {
  const { tool_name: tool = '', status, text, content, decision, by, message } = detail as Record<string, string>
  if (state === 'model.reply') return (detail.tool_calls as unknown[]).length > 0 ? content : undefined
  if (state === 'model.unusable') return message
  if (state === 'approval.decided') return `${tool} ${decision}${by ? ` by ${by}` : ''}`
  if (isLoopTool(tool)) return undefined
  if (state === 'tool.started') return `> ${tool} ${stringifyJson(detail.arguments)}`
  return state === 'tool.result' ? `< ${tool} ${status}: ${text}` : undefined
}

/** Prints the steps of the goal `runId` and prompts for its approvals until it ends, even if the host restarts. */
export async function followGoal(callHost: HostClient, runId: string): Promise<GoalResult> {
  const id = encodeURIComponent(runId)
  using prompt = new ApprovalPrompt(callHost)
  const pendingApprovals = new Map<unknown, ApprovalRequest>()
  let cursor = 0
  let ended = false

  async function pollLog(): Promise<GoalResult | undefined> {
    for (let more = true; more;) {
      const page = await callHost<LogPage>('GET', `/api/logs?run_id=${id}&cursor=${cursor}`)
      ;({ cursor, more } = page)
      for (const entry of page.entries) {
        const { state, detail } = entry
        if (state === 'approval.requested')
          pendingApprovals.set(detail!.approval_id, detail as unknown as ApprovalRequest)
        if (state === 'approval.decided') pendingApprovals.delete(detail!.approval_id)
        ended = state !== 'queued' && (ended || hasEnded(state as RunStatus))
        const text = formatStep(entry)
        if (text) console.error(escapeTerminalText(truncateText(text.replaceAll(/\s+/g, ' '), MAX_STEP_LENGTH)))
      }
    }
    const [first] = pendingApprovals.values()
    if (first) await prompt.pollAnswer(first)
    const result = ended ? await callHost<GoalResult>('GET', `/agents/results/${id}`) : undefined
    // A result has no outcome if the run has been queued again.
    return result?.outcome ? result : undefined
  }

  for (let lastResponseAt = performance.now(); ; await sleep(POLL_INTERVAL_MS)) {
    try {
      const result = await pollLog()
      if (result) return result
      lastResponseAt = performance.now()
    } catch (error) {
      if (!(error instanceof AndonError && error.retryable) || performance.now() - lastResponseAt > MAX_OUTAGE_MS)
        throw error
    }
  }
}

const EXIT_NEEDS_INFO = 2
const EXIT_INTERRUPTED = 130

export interface GoalOptions {
  session?: string
  file?: string[]
  agentType?: AgentType
  llmMode?: MemoryMode
  requireConfirmation?: Confirmation
  json?: true
}

/** Uploads `paths`, and returns the id of the session that contains them. */
async function uploadFiles(callHost: HostClient, paths: readonly string[], session?: string): Promise<string> {
  const form = new FormData()
  if (session) form.set('session_id', session)
  for (const path of paths) {
    if (!(await stat(path)).isFile()) throw new AndonError('InvalidInput', `${path} is not a file; name each file`)
    form.append('file', await openAsBlob(path), basename(path))
  }
  return (await callHost<{ session_id: string }>('POST', '/api/upload', form)).session_id
}

export async function runGoalCommand(words: readonly string[], options: GoalOptions): Promise<number> {
  const callHost = createHostClient(readSettings(process.env))
  const request: GoalRequest = {
    query: words.join(' '),
    session_id: options.file ? await uploadFiles(callHost, options.file, options.session) : options.session,
    agent_type: options.agentType,
    llm_mode: options.llmMode,
    require_confirmation: options.requireConfirmation,
  }
  const { run_id, session_id } = await callHost<RunStub>('POST', '/api/process-query', request)
  process.once('SIGINT', () => {
    void callHost('POST', `/agents/runs/${run_id}/cancel`)
      .then(() => console.error('\nCancelled'))
      .catch((error: Error) => console.error(`\nNot cancelled: ${error.message}`))
      .finally(() => process.exit(EXIT_INTERRUPTED))
  })
  console.error(`Goal ${run_id} in session ${session_id}`)

  const result = await followGoal(callHost, run_id)
  const { outcome, answer, error } = result
  if (options.json) console.log(formatTerminalJson(result))
  else if (answer) console.log(answer.replaceAll(/\r\n/g, '\n').replaceAll(/[^\t\n]+/g, escapeTerminalText))
  if (error) console.error(`andon: ${outcome}: ${escapeTerminalText(error)}`)
  if (outcome !== 'needs_info') return error ? 1 : 0
  console.error(`Answer with: andon goal --session ${session_id} "..."`)
  return EXIT_NEEDS_INFO
}
