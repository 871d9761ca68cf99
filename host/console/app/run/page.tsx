import type { JSX } from 'preact'
import { useMemo } from 'preact/hooks'
import type { RunDetail } from '../../../../core/views/run-views.ts'
import { Card, EmptyState, LoadError, Notice } from '../components/elements.tsx'
import { buildHref, currentRoute, formatQuery } from '../lib/router.ts'
import { getHostTime, useResource } from '../lib/use-resource.ts'
import { AgentGraph, isLargeGraph } from './agent-graph.tsx'
import { AgentPanel, Ticket } from './agent-panel.tsx'
import { JournalEntries, Slider, Timeline } from './journal.tsx'
import { computeReplayState, DRAWINGS, findDrawnState, getSelectedStep, listTransitionIndexes } from './replay.ts'
import { Statechart } from './statechart.tsx'
import { RouteCard, RunHeading } from './summary.tsx'

function Replay({ run }: { run: RunDetail }): JSX.Element {
  const { journal, finished_at, routing } = run
  const { query } = currentRoute.value
  const steps = useMemo(() => listTransitionIndexes(journal), [journal])
  const step = getSelectedStep(steps.length)
  const endTime = Math.max(finished_at ?? getHostTime(), journal.at(-1)!.at)
  const cursor = step < steps.length ? journal[steps[step - 1]!]!.at : undefined
  const replay = useMemo(() => computeReplayState(journal, steps[step] ?? journal.length), [journal, step])
  const names = replay.graph.map(([name]) => name)
  const selected = [query.agent, ...run.errors.map(({ agent }) => agent), names[0]].find(
    (name) => name !== undefined && names.includes(name),
  )
  const hasTicket = journal.some(({ agent, state }) => agent === 'ticketing' && state === 'completed')
  const isLarge = isLargeGraph(replay.graph)
  const agents = (
    <Card title="Agents">
      {names.length > 0 ? (
        <AgentGraph replay={replay} route={routing?.route} selected={selected} />
      ) : (
        <p class="muted">They are known once the run is under way.</p>
      )}
    </Card>
  )

  return (
    <>
      <Slider run={run} steps={steps} />
      {isLarge && agents}
      <div class="columns run">
        <div class="stack">
          <Card title="Statechart">
            <Statechart drawing={DRAWINGS.run} visitedStates={replay.visitedStates} label="The run's machine" />
          </Card>
          {hasTicket && <Ticket runId={run.run_id} />}
          <RouteCard run={run} />
        </div>
        <div class="stack">
          {!isLarge && agents}
          {selected && <AgentPanel key={selected} run={run} replay={replay} name={selected} />}
          <Card title="Timeline">
            <Timeline journal={journal} end={endTime} cursor={cursor} />
          </Card>
        </div>
      </div>
    </>
  )
}

export function RunPage({ id }: { id: string }): JSX.Element {
  const query = { run_id: id }
  const path = `api/console/run${formatQuery(query)}`
  const { data: run, error, reload } = useResource<RunDetail>(path, { onEvents: query })
  if (error?.status === 404 || !id) {
    return (
      <EmptyState title="There is no such run">
        It may be past retention, or yet to arrive. <a href={buildHref('')}>See all runs</a>
      </EmptyState>
    )
  }
  return (
    <>
      <LoadError error={error} />
      {run && <RunHeading run={run} onChange={reload} />}
      {run?.journal.length === 0 && <Notice tone="warn">This run was imported, so it has no journal to replay.</Notice>}
      {run && run.journal.length > 0 && (run.session_id ? <GoalReplay run={run} /> : <Replay run={run} />)}
    </>
  )
}

const FINAL_STATE_BY_ERROR_TYPE: Record<string, string> = { GoalStuck: 'stuck', IterationLimit: 'outOfTurns' }

const findLoopState = (state: string): string | undefined =>
  DRAWINGS.goal.states.find(({ path }) => state === `running.${path}`)?.path

/** Inserts the loop's initial state, which is transient and not journaled, where no arrow leads directly to `state`. */
function insertTransientState(state: string, index: number, visitedStates: readonly string[]): string[] {
  const { arrows, initial } = DRAWINGS.goal
  const hasArrow = arrows.some(({ from, to }) => index > 0 && from === visitedStates[index - 1] && to === state)
  return hasArrow ? [state] : [initial, state]
}

/** Replays a goal or task: the run machine and its nested loop machine. */
function GoalReplay({ run }: { run: RunDetail }): JSX.Element {
  const { journal, created_at, errors } = run
  const steps = journal.flatMap((entry, index) => ((findDrawnState(entry) ?? findLoopState(entry.state)) ? index : []))
  const entries = journal.slice(0, steps[getSelectedStep(steps.length)])
  const attemptEntries = entries.slice(entries.findLastIndex(({ state }) => state === DRAWINGS.run.initial))
  const visitedStates = attemptEntries.flatMap((entry) =>
    findLoopState(entry.state) ? 'running.looping' : (findDrawnState(entry)?.path ?? []),
  )
  const loopStates = attemptEntries.flatMap(({ state }) => findLoopState(state) ?? [])
  // The loop's final state is not journaled, so it is derived from the run's. A cancelled loop has none.
  const type = errors[0]?.type ?? ''
  if (visitedStates.at(-1) === 'completed') loopStates.push('concluded')
  if (visitedStates.at(-1) === 'error' && type !== 'RunCancelled')
    loopStates.push(FINAL_STATE_BY_ERROR_TYPE[type] ?? 'failed')
  const visitedLoopStates = loopStates.flatMap(insertTransientState)

  return (
    <>
      <Slider run={run} steps={steps} />
      <div class="columns run">
        <Card title="Statechart">
          <Statechart drawing={DRAWINGS.goalRun} visitedStates={visitedStates} label="The run's machine" />
        </Card>
        <Card title="The loop">
          <Statechart drawing={DRAWINGS.goal} visitedStates={visitedLoopStates} label="The loop's machine" />
        </Card>
      </div>
      <Card title="Journal">
        <JournalEntries entries={entries} since={created_at} />
      </Card>
    </>
  )
}
