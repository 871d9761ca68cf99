import { isGoalRun, type GoalRun } from '../../core/goals/goal.ts'
import type { Approval } from '../../core/goals/store.ts'
import type { ApprovalDecision } from '../../core/goals/transcript.ts'
import { canAccess, type Principal } from '../../core/runs/users.ts'
import { AndonError, InvalidInput } from '../../core/util/errors.ts'
import { stringifyJson, type JsonObject } from '../../core/util/json.ts'
import { compileUntrustedSchema, prefixIssuePaths } from '../../core/util/schema.ts'
import type { Executor } from '../engine/executor.ts'
import type { Store } from '../store/index.ts'
import type { GoalEvents } from './goal-journal.ts'

/** Records approval decisions, and resumes the runs that wait for them. */
export class Approvals {
  readonly #store: Store
  readonly #executor: Executor
  readonly #events: GoalEvents

  constructor(store: Store, executor: Executor, events: GoalEvents) {
    this.#store = store
    this.#executor = executor
    this.#events = events
  }

  async approve(principal: Principal, id: string, editedArgs?: JsonObject): Promise<Approval> {
    const approval = await this.#getAuthorized(principal, id)
    const json = editedArgs && stringifyJson(editedArgs)
    // The console's form sends the arguments even if the user did not edit them.
    const isChanged = json && json !== stringifyJson(approval.arguments)
    const issues = isChanged ? compileUntrustedSchema(approval.parameters)(JSON.parse(json)) : []
    if (issues.length > 0) throw new InvalidInput(prefixIssuePaths(['body', 'arguments'], issues))
    const edits = isChanged && { arguments: editedArgs }
    return this.#decideOrThrow(approval, { decision: 'approved', by: principal.username, ...edits })
  }

  async deny(principal: Principal, id: string, reason?: string): Promise<Approval> {
    const approval = await this.#getAuthorized(principal, id)
    return this.#decideOrThrow(approval, { decision: 'denied', by: principal.username, reason })
  }

  async expireOverdue(): Promise<void> {
    const expired = await this.#store.goals.approvals.listExpired(Date.now())
    await Promise.all(expired.map((approval) => this.#decide(approval, { decision: 'expired', by: null })))
  }

  async withdraw({ seq }: GoalRun): Promise<void> {
    const pending = await this.#store.goals.approvals.listPending({ runSeq: seq })
    await Promise.all(pending.map((approval) => this.#decide(approval, { decision: 'withdrawn', by: null })))
  }

  async #getAuthorized(principal: Principal, id: string): Promise<Approval> {
    const approval = await this.#store.goals.approvals.find(id)
    if (!approval || !canAccess(principal, approval.owner)) throw new AndonError('NotFound', `Approval ${id} not found`)
    return approval
  }

  async #decideOrThrow(approval: Approval, decision: ApprovalDecision): Promise<Approval> {
    const { id, expiresAt } = approval
    if (expiresAt <= Date.now())
      throw new AndonError('Conflict', `Approval ${id} expired at ${new Date(expiresAt).toISOString()}`)
    if (await this.#decide(approval, decision)) return approval
    throw new AndonError('Conflict', `Approval ${id} was already decided, or its run has ended`)
  }

  async #decide({ id, runId, callId, toolName }: Approval, decision: ApprovalDecision): Promise<boolean> {
    const store = this.#store
    const detail = { approval_id: id, call_id: callId, tool_name: toolName, ...decision }
    const entry = { at: Date.now(), state: 'approval.decided', detail }
    const [run, decided] = await Promise.all([store.runs.find(runId), store.goals.approvals.decide(id, entry)])
    if (!run || !isGoalRun(run) || !decided) return false
    this.#events.emit('journalEntry', run, entry)
    if (decision.decision !== 'withdrawn') this.#executor.resume(run)
    return true
  }
}
