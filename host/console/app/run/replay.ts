// Reconstructs a run's state at any step from its journal.
import type { ModelCall } from '../../../../core/llm/chat.ts'
import type { JournalEntry } from '../../../../core/runs/run.ts'
import type { AgentGraph } from '../../../../core/views/run-views.ts'
import type { Drawing, DrawnState } from '../../build/drawing.ts'
import { formatCount, formatDuration } from '../lib/format.ts'
import { currentRoute } from '../lib/router.ts'

declare const MACHINE_DRAWINGS: Record<'run' | 'agent' | 'goalRun' | 'goal', Drawing>

/** The machines' layouts, computed at build time. */
export const DRAWINGS = MACHINE_DRAWINGS

/** Returns undefined for an entry that is not a transition, such as a model call or a log line. */
export function findDrawnState({ agent, state }: JournalEntry): DrawnState | undefined {
  return DRAWINGS[agent === undefined ? 'run' : 'agent'].states.find(({ path }) => path === state)
}

export function listTransitionIndexes(journal: readonly JournalEntry[]): number[] {
  return journal.flatMap((entry, index) => (findDrawnState(entry) ? index : []))
}

/** Returns the 1-based `step` of the route's query. Defaults to the last step. */
export function getSelectedStep(stepCount: number): number {
  return Math.min(Math.max(Math.trunc(Number(currentRoute.value.query.step)) || stepCount, 1), stepCount)
}

export interface ReplayState {
  /** The journal up to the selected step. */
  entries: readonly JournalEntry[]
  /** The run machine's states in this attempt, with the current state last. */
  visitedStates: string[]
  agentTransitions: Map<string, JournalEntry[]>
  graph: AgentGraph['agents']
}

/** The first entry of each attempt holds its agent graph. */
export const isAttemptStart = ({ agent, state }: JournalEntry): boolean => agent === undefined && state === 'run.graph'

/** Computes the state after the first `length` entries of `journal`. */
export function computeReplayState(journal: readonly JournalEntry[], length: number): ReplayState {
  const entries = journal.slice(0, length)
  const agentTransitions = new Map<string, JournalEntry[]>()
  let visitedStates: string[] = []
  for (const entry of entries) {
    const { agent, state } = entry
    if (isAttemptStart(entry) || (agent === undefined && state === DRAWINGS.run.initial)) {
      // A new attempt, after a retry or restart, keeps only the completed agents.
      visitedStates = [DRAWINGS.run.initial]
      for (const [name, states] of agentTransitions)
        if (states.at(-1)!.state !== 'completed') agentTransitions.delete(name)
    } else if (findDrawnState(entry)) {
      if (agent === undefined) visitedStates.push(state)
      else agentTransitions.set(agent, [...(agentTransitions.get(agent) ?? []), entry])
    }
  }
  const graph = (entries.findLast(isAttemptStart) ?? journal.find(isAttemptStart))?.detail as AgentGraph | undefined
  // A question has one agent, which is known once it is routed.
  const questionAgent = entries.findLast(({ state }) => state === 'question.routed')?.detail?.agent as
    string | undefined
  return { entries, visitedStates, agentTransitions, graph: graph?.agents ?? (questionAgent ? [[questionAgent]] : []) }
}

/** Returns the agent's state, or the reason why it has not started. */
export function getAgentState(replay: ReplayState, name: string, route?: readonly string[]): string {
  const { agentTransitions, visitedStates } = replay
  const state = agentTransitions.get(name)?.at(-1)?.state
  if (state) return state
  if (route && !route.includes(name)) return 'not routed'
  return DRAWINGS.run.states.some(({ path, final }) => final && path === visitedStates.at(-1)) ? 'not run' : 'waiting'
}

/** A `model.call` entry is journaled when the call ends. */
export function isModelCall(entry: JournalEntry): entry is JournalEntry & { detail: ModelCall } {
  return entry.state === 'model.call'
}

export function formatModelCall(call: ModelCall): string {
  const text = `${call.purpose}: ${call.outcome} in ${formatDuration(call.duration_ms)}`
  if (!call.prompt_tokens) return text
  return `${text}, ${formatCount(call.prompt_tokens)} tokens in, ${formatCount(call.completion_tokens ?? 0)} out`
}
