import { randomUUID } from 'node:crypto'
import {
  createErrorResult,
  executeCall,
  prepareCall,
  type PreparedCall,
  type ToolResult,
} from '../../core/agents/tool.ts'
import type { CallStatus, GoalRun } from '../../core/goals/goal.ts'
import { needsApproval } from '../../core/goals/policy.ts'
import { getMaxResultLength, MAX_RESULT_LENGTH, truncateResult } from '../../core/goals/result-text.ts'
import type { Approval } from '../../core/goals/store.ts'
import { isLoopTool, QUEUE_TASK, type GoalTool, type GoalToolContext } from '../../core/goals/tools.ts'
import { unwrapTaskCall, type ApprovalDecision, type Step } from '../../core/goals/transcript.ts'
import { stringifyJson, type JsonObject } from '../../core/util/json.ts'
import type { ToolCallDecision } from '../../machines/goal.ts'
import type { GoalJournal } from './goal-journal.ts'
import type { AttemptContext } from './model-turns.ts'

const PROGRESS_INTERVAL_MS = 1000
const UNKNOWN_OUTCOME = 'Its outcome is unknown: it may or may not have taken effect. Check before you call it again.'
const REPEATED_DENIAL = 'The same call was denied before, so it did not run. Do not ask for it again.'

type Prepared = PreparedCall<GoalToolContext>

/** A validated call. `effect` is the inner call of a `queue_task` call, and otherwise equals `call`. */
interface ResolvedCall {
  call: Prepared
  effect: Prepared
}

/** The extended context that built-in tools receive. */
export interface CallContext extends GoalToolContext {
  run: GoalRun
  callId: string
  /** The inner call of a `queue_task` call, and otherwise the call itself. */
  effect: Prepared
}

function resolveCall({ call, approval }: Step, tools: readonly GoalTool[]): ResolvedCall | ToolResult {
  const edited = approval?.decision?.arguments
  const taskArguments = edited && call.name === QUEUE_TASK && { ...(call.arguments as JsonObject), arguments: edited }
  const request = { name: call.name, arguments: taskArguments || (edited ?? call.arguments) }
  const outer = prepareCall(tools, request)
  if (!('tool' in outer)) return outer
  if (call.name !== QUEUE_TASK) return { call: outer, effect: outer }
  const inner = unwrapTaskCall(request)
  if (inner.name === QUEUE_TASK || isLoopTool(inner.name))
    return createErrorResult(`${inner.name} cannot run as a task`)
  const effect = prepareCall(tools, inner)
  return 'tool' in effect ? { call: outer, effect } : effect
}

function formatDenial({ decision, reason }: ApprovalDecision): string {
  if (decision !== 'denied') return 'Denied: nobody approved this call in time. It did not run.'
  return `The user denied this call, so it did not run.${reason ? ` Their reason: ${reason}` : ''}`
}

/** Validates, requests approval for, and executes the tool calls of one goal or task, in the model's order. */
export class ToolCalls {
  readonly #journal: GoalJournal
  readonly #context: AttemptContext
  readonly #maxResultLength: number
  #checkedCall: ResolvedCall | undefined

  constructor(journal: GoalJournal, context: AttemptContext) {
    const { run, model } = context
    this.#journal = journal
    this.#context = context
    this.#maxResultLength =
      model && !run.input.goal.call ? getMaxResultLength(model.getPromptTokenBudget()) : MAX_RESULT_LENGTH
  }

  async check(signal: AbortSignal): Promise<ToolCallDecision> {
    const { transcript } = this.#journal
    const step = transcript.pendingSteps[0]!
    const { call, approval, started } = step
    if (started && !started.read_only)
      return this.#recordResult('unknown', `Andon stopped during this call. ${UNKNOWN_OUTCOME}`)
    if (transcript.awaitsApproval) return 'wait'
    if (approval && approval.decision!.decision !== 'approved')
      return this.#recordResult('denied', formatDenial(approval.decision!))
    if (!approval && transcript.wasDenied(call)) return this.#recordResult('denied', REPEATED_DENIAL)

    const tools = await this.#context.tools.listToolsAfterReconnect(unwrapTaskCall(call).name, signal)
    signal.throwIfAborted()
    const resolved = resolveCall(step, tools)
    if (!('call' in resolved)) return this.#recordResult('refused', resolved.text)
    if (!approval && needsApproval(resolved.effect.tool, this.#context.run.input.goal))
      return this.#requestApprovals(tools, signal)
    this.#checkedCall = resolved
    return 'run'
  }

  async run(signal: AbortSignal): Promise<void> {
    const { call, effect } = this.#checkedCall!
    const step = this.#journal.transcript.pendingSteps[0]!
    const { tool } = call
    const callFields = { call_id: step.call.id, tool_name: tool.name }
    this.#journal.append('tool.started', { ...callFields, arguments: call.arguments, read_only: tool.readOnly })
    // The start of a writing call must be on disk first, or the call could be repeated after a crash.
    if (!tool.readOnly || tool.name === QUEUE_TASK) await this.#journal.flush()
    signal.throwIfAborted()

    const { run } = this.#context
    let nextProgressAt = 0
    const context: CallContext = {
      signal,
      runId: run.id,
      sessionId: run.input.sessionId,
      owner: run.input.owner,
      maxResultLength: this.#maxResultLength,
      reportProgress: (detail) => {
        if (step.result || performance.now() < nextProgressAt) return
        nextProgressAt = performance.now() + PROGRESS_INTERVAL_MS
        this.#journal.append('tool.progress', { ...detail, ...callFields })
      },
      run,
      callId: step.call.id,
      effect,
    }
    const { text, isError } = await executeCall(call, context)
    signal.throwIfAborted()
    const edited = step.approval?.decision?.arguments
    const preface = edited ? `The user changed the arguments to ${truncateResult(stringifyJson(edited), 1000)}\n` : ''
    this.#recordResult(isError ? 'error' : 'ok', preface + truncateResult(text, this.#maxResultLength))
  }

  recordTimeout(setting: string, seconds: number): void {
    const [step] = this.#journal.transcript.pendingSteps
    const timeoutMessage = `The call did not end within ${seconds} s (${setting}).`
    if (step?.started && !step.started.read_only) this.#recordResult('unknown', `${timeoutMessage} ${UNKNOWN_OUTCOME}`)
    else if (step) this.#recordResult('error', timeoutMessage)
  }

  /** Requests all approvals of the current turn at once, so that the user sees them together. */
  async #requestApprovals(tools: readonly GoalTool[], signal: AbortSignal): Promise<ToolCallDecision> {
    const { run, store, settings } = this.#context
    const { transcript } = this.#journal
    const { owner, sessionId, goal } = run.input
    await this.#journal.flush()
    signal.throwIfAborted()
    const at = Date.now()
    const expiresAt = Math.round(at + settings.APPROVAL_TIMEOUT_SECONDS * 1000)
    const approvals = transcript.pendingSteps.flatMap((step): Approval[] => {
      if (step.approval || transcript.wasDenied(step.call)) return []
      const resolved = resolveCall(step, tools)
      if (!('effect' in resolved)) return []
      const { tool, arguments: args } = resolved.effect
      if (!needsApproval(tool, goal)) return []
      const call = { callId: step.call.id, toolName: tool.name, arguments: args, parameters: tool.parameters }
      const background = step.call.name === QUEUE_TASK
      return [{ id: randomUUID(), runId: run.id, sessionId, owner, ...call, background, expiresAt }]
    })
    const expires_at = new Date(expiresAt).toISOString()
    const entries = approvals.map(({ id, callId, toolName, arguments: args, background }) => ({
      at,
      state: 'approval.requested',
      detail: { approval_id: id, call_id: callId, tool_name: toolName, arguments: args, background, expires_at },
    }))
    await store.goals.approvals.request(run, approvals, entries)
    for (const entry of entries) this.#journal.applyStoredEntry(entry)
    return 'wait'
  }

  #recordResult(status: CallStatus, text: string): ToolCallDecision {
    const { call } = this.#journal.transcript.pendingSteps[0]!
    this.#journal.append('tool.result', { call_id: call.id, tool_name: call.name, status, text })
    return 'settled'
  }
}
