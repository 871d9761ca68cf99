import { stringify } from 'lossless-json'
import type { JSX } from 'preact'
import { useMemo, useState } from 'preact/hooks'
import type { JsonObject } from '../../../../core/util/json.ts'
import type { RunDetail } from '../../../../core/views/run-views.ts'
import { SegmentedControl } from '../components/controls.tsx'
import {
  Badge,
  Card,
  DescriptionList,
  EmptyState,
  JsonView,
  LoadError,
  Notice,
  StatusIndicator,
} from '../components/elements.tsx'
import { Markdown } from '../components/markdown.tsx'
import { formatIdentifier } from '../lib/format.ts'
import { currentRoute, formatQuery, setQuery } from '../lib/router.ts'
import { useResource, type Resource } from '../lib/use-resource.ts'
import { JournalEntries } from './journal.tsx'
import { DRAWINGS, getAgentState, type ReplayState } from './replay.ts'
import { Statechart } from './statechart.tsx'

const TABS = { output: 'Output', input: 'Input', log: 'Log', machine: 'Machine' }

function Output({ runId, agent }: { runId: string; agent: string }): JSX.Element {
  const { data, error } = useOutput(runId, agent)
  return data ? <JsonView value={data} name={`${agent} output`} /> : <LoadError error={error} />
}

/** Loads the output only when expanded, since an agent can have many dependencies. */
function DependencyOutput({ runId, agent, state }: { runId: string; agent: string; state: string }): JSX.Element {
  const [open, setOpen] = useState(false)
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        The output of <b>{agent}</b>
      </summary>
      {open && (state === 'completed' ? <Output runId={runId} agent={agent} /> : <StatusIndicator state={state} />)}
    </details>
  )
}

export function AgentPanel({ run, replay, name }: { run: RunDetail; replay: ReplayState; name: string }): JSX.Element {
  const { run_id, min_id, max_id, batch_metadata, detected, routing } = run
  const state = getAgentState(replay, name, routing?.route)
  const states = replay.agentTransitions.get(name) ?? []
  const visitedStates = states.length > 0 ? [DRAWINGS.agent.initial, ...states.map((entry) => entry.state)] : []
  const [, ...dependencies] = replay.graph.find(([agent]) => agent === name) ?? []
  const failure = states.at(-1)?.detail as { type: string; message: string } | undefined
  const blockers = dependencies.filter((dependency) => getAgentState(replay, dependency) !== 'completed')
  const input = useMemo(
    () =>
      run.query
        ? { run_id, query: run.query }
        : { run_id, min_id, max_id, detections: detected && Object.fromEntries(detected), batch: batch_metadata },
    [run],
  )

  const noOutput = <EmptyState title={`No output: ${formatIdentifier(state)}`} />
  const tabs = {
    output: state === 'completed' ? <Output runId={run_id} agent={name} /> : noOutput,
    input: (
      <>
        {dependencies.map((agent) => (
          <DependencyOutput key={agent} runId={run_id} agent={agent} state={getAgentState(replay, agent)} />
        ))}
        <JsonView value={input} name={`${name} input`} />
      </>
    ),
    log: <JournalEntries entries={replay.entries.filter(({ agent }) => agent === name)} since={run.created_at} />,
    machine: <Statechart drawing={DRAWINGS.agent} visitedStates={visitedStates} label="The agent's machine" />,
  }
  const names = Object.keys(tabs) as (keyof typeof tabs)[]
  const activeTab =
    names.find((tab) => tab === currentRoute.value.query.tab) ?? (state === 'completed' ? 'output' : 'log')
  const selectTab = (tab: string): void => setQuery({ tab })
  const actions = <SegmentedControl label="About the agent" choices={TABS} value={activeTab} onChange={selectTab} />

  return (
    <Card title={`Agent ${name}`} actions={actions}>
      <div class="agent-body" tabIndex={0}>
        {failure && (
          <Notice>
            <strong>{failure.type}:</strong> {failure.message}
          </Notice>
        )}
        {state === 'skipped' && <Notice tone="warn">Skipped because {blockers.join(', ')} did not complete.</Notice>}
        {tabs[activeTab]}
      </div>
    </Card>
  )
}

/** Loads an output once, so `agent` must have completed. A stored output never changes. */
function useOutput(runId: string, agent: string): Resource<JsonObject | null> {
  return useResource(`api/console/output${formatQuery({ run_id: runId, agent })}`)
}

const MAX_VIOLATIONS = 20

/** A plugin can replace the ticketing agent, so a field can have any type. */
const toText = (value: unknown): string => (typeof value === 'string' ? value : (stringify(value ?? undefined) ?? ''))
const formatConfidence = (value: unknown): string => (typeof value === 'number' ? value.toFixed(2) : toText(value))

export function Ticket({ runId }: { runId: string }): JSX.Element {
  const { data, error } = useOutput(runId, 'ticketing')
  const { ticket_id, priority, summary, recommended_action, violations, ticket } = data ?? {}
  const rows = (Array.isArray(violations) ? violations : []) as (Record<string, unknown> | null)[]
  return (
    <Card title="Ticket" actions={data && <Badge level={toText(priority)} />}>
      <LoadError error={error} />
      <DescriptionList
        items={{
          Action: Boolean(recommended_action) && <strong>{toText(recommended_action)}</strong>,
          Summary: toText(summary),
          Id: Boolean(ticket_id) && <span class="mono">{toText(ticket_id)}</span>,
        }}
      />
      {rows.length > 0 && (
        <table class="plain">
          <thead>
            <tr>
              <th>Violation</th>
              <th class="number">Mean</th>
              <th class="number">Max</th>
              <th class="number">Threshold</th>
            </tr>
          </thead>
          <tbody>
            {rows.slice(0, MAX_VIOLATIONS).map((violation, index) => (
              <tr key={index}>
                <td class="prose">{toText(violation?.label ?? violation)}</td>
                <td class="number">{formatConfidence(violation?.avg_confidence)}</td>
                <td class="number">{formatConfidence(violation?.max_confidence)}</td>
                <td class="number">{formatConfidence(violation?.threshold)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
      {rows.length > MAX_VIOLATIONS && <p class="muted">The ticketing agent's output has all {rows.length}.</p>}
      {Boolean(ticket) && (
        <blockquote>
          <Markdown text={toText(ticket)} />
        </blockquote>
      )}
    </Card>
  )
}
