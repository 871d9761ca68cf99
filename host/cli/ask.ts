import { setTimeout as sleep } from 'node:timers/promises'
import type { GoalResult } from '../../core/goals/goal.ts'
import type { Passage } from '../../core/questions/manuals.ts'
import type { QuestionResult } from '../../core/questions/question.ts'
import type { RunStub } from '../../core/runs/run.ts'
import { readSettings } from '../../core/settings/settings.ts'
import { stringifyJson } from '../../core/util/json.ts'
import { followGoal } from './goal.ts'
import { createHostClient, type HostClient } from './host-client.ts'
import { escapeTerminalLines, escapeTerminalText, formatTerminalJson } from './report.ts'

const EXIT_UNRESOLVED = 2

export interface AskOptions {
  json?: true
  escalate?: true
  fileAnyway?: true
}

/** A plugin's domain may return any value as a source. */
function formatSource(source: unknown): string {
  const { file, line, heading } = Object(source) as Partial<Passage>
  if (typeof file !== 'string') return typeof source === 'string' ? source : stringifyJson(source)
  return `${file}${line ? `:${line}` : ''}${heading ? `, "${heading}"` : ''}`
}

function formatAnswer({ answer, sources, nearest }: QuestionResult): string {
  const sourceLines = sources.map((source) => `Source: ${formatSource(source)}`)
  const nearestLines = (Array.isArray(nearest) ? nearest : []).map((source) => `Nearest: ${formatSource(source)}`)
  const citations = [...sourceLines, ...nearestLines].map(escapeTerminalText).join('\n')
  return [escapeTerminalLines(answer ?? ''), citations].filter(Boolean).join('\n\n')
}

type HelpdeskResult = GoalResult | QuestionResult

async function escalateQuestion(callHost: HostClient, runId: string, options: AskOptions): Promise<HelpdeskResult> {
  const stub = await callHost<RunStub>('POST', `/agents/runs/${runId}/escalate`, { file_anyway: options.fileAnyway })
  if (stub.session_id) return followGoal(callHost, stub.run_id)
  // A helpdesk that a plugin replaces returns a question result instead of starting a goal.
  for (;;) {
    const result = await callHost<QuestionResult>('GET', `/agents/results/${stub.run_id}`)
    if (result.run_id) return result
    await sleep(100)
  }
}

export async function runAskCommand(words: readonly string[], options: AskOptions): Promise<number> {
  const callHost = createHostClient(readSettings(process.env))
  const result = await callHost<QuestionResult>('POST', '/agents/ask', { query: words.join(' ') })
  if (!options.json && result.answer !== null) console.log(formatAnswer(result))
  for (const warning of result.warnings ?? []) console.error(`warning: ${escapeTerminalText(warning)}`)
  const shouldEscalate = options.escalate ?? options.fileAnyway
  const helpdesk =
    shouldEscalate && result.escalate ? await escalateQuestion(callHost, result.run_id, options) : undefined
  if (options.json) console.log(formatTerminalJson({ ...result, helpdesk }))
  else if (helpdesk?.answer) console.log(`\n${escapeTerminalLines(helpdesk.answer)}`)

  const { error } = helpdesk ?? result
  if (error) console.error(`andon: ${escapeTerminalText(error)}`)
  if (result.escalate && !shouldEscalate) console.error('\nAdd --escalate to take this to the helpdesk.')
  if (shouldEscalate && !result.escalate)
    console.error('\nNot escalated: the question was answered, or the helpdesk is off.')
  if (helpdesk?.outcome === 'needs_info') {
    console.error(`Answer with: andon goal --session ${helpdesk.session_id} "..."`)
    return EXIT_UNRESOLVED
  }
  if (error) return 1
  return result.kb_resolved === false && !helpdesk ? EXIT_UNRESOLVED : 0
}
