import { stringify } from 'lossless-json'
import type { JSX } from 'preact'
import { useEffect, useMemo, useState } from 'preact/hooks'
import type { JournalEntry } from '../../../../core/runs/run.ts'
import type { RunDetail } from '../../../../core/views/run-views.ts'
import { EmptyState, getTone, StatusIndicator } from '../components/elements.tsx'
import { formatDuration, formatIdentifier } from '../lib/format.ts'
import { setQuery } from '../lib/router.ts'
import { findDrawnState, formatModelCall, getSelectedStep, isAttemptStart, isModelCall } from './replay.ts'

interface Span {
  from: number
  to: number
  tone: string
  text: string
}

interface TimelineRow {
  label: string
  agent?: string
  model: boolean
  spans: Span[]
}

/** Builds a row for the run and for each agent, each followed by a row for its model calls. */
function buildRows(journal: readonly JournalEntry[], end: number): TimelineRow[] {
  const tracks = new Map<string | undefined, { states: Span[]; calls: Span[]; open?: Span }>()
  for (const entry of journal) {
    const { at, agent, state } = entry
    const track = tracks.get(agent) ?? { states: [], calls: [] }
    tracks.set(agent, track)
    const drawn = findDrawnState(entry)
    if (isModelCall(entry)) {
      const tone = entry.detail.outcome === 'ok' ? 'model' : 'bad'
      track.calls.push({ from: at - entry.detail.duration_ms, to: at, tone, text: formatModelCall(entry.detail) })
    } else if (isAttemptStart(entry)) {
      // A span that a restart interrupted has no end entry, so it ends here.
      for (const other of tracks.values()) {
        if (other.open) other.open.to = at
        other.open = undefined
      }
    } else if (drawn) {
      const { open } = track
      if (open) open.to = at
      // An agent's span takes the colour of its outcome.
      if (open?.tone === 'busy' && agent !== undefined)
        Object.assign(open, { tone: getTone(state), text: formatIdentifier(state) })
      const span = { from: at, to: drawn.final ? at : end, tone: getTone(state), text: formatIdentifier(drawn.name) }
      if (!drawn.final || !open) track.states.push(span)
      track.open = drawn.final ? undefined : span
    }
  }
  return [...tracks].flatMap(([agent, { states, calls }]) => [
    { label: agent ?? 'run', agent, model: false, spans: states },
    ...(calls.length > 0 ? [{ label: 'model', agent, model: true, spans: calls }] : []),
  ])
}

function formatTotalDuration(spans: readonly Span[]): string {
  const total = spans.reduce((sum, { from, to }) => sum + to - from, 0)
  return total < 1 ? '< 1 ms' : formatDuration(total)
}

interface TimelineProps {
  journal: readonly JournalEntry[]
  end: number
  /** The time of the selected step. Undefined at the last step. */
  cursor?: number
}

export function Timeline({ journal, end, cursor }: TimelineProps): JSX.Element {
  const start = journal[0]!.at
  const toPercentage = (milliseconds: number): string =>
    `${(100 * Math.max(0, milliseconds)) / Math.max(1, end - start)}%`
  const rows = useMemo(
    () =>
      buildRows(journal, end).map(({ label, agent, model, spans }) => (
        <div key={`${model} ${agent}`} class={`timeline-row ${model ? 'calls' : ''}`}>
          {agent === undefined || model ? (
            <span>{label}</span>
          ) : (
            <button class="link clip" tabIndex={-1} onClick={() => setQuery({ agent })}>
              {label}
            </button>
          )}
          <div class="track">
            {spans.map(({ from, to, tone, text }, index) => (
              <i
                key={index}
                class={tone}
                style={{ left: toPercentage(from - start), width: toPercentage(to - from) }}
                title={`${text}, ${formatDuration(to - from)}`}
              >
                {(to - from) * 5 > end - start && text}
              </i>
            ))}
          </div>
          <span class="number muted">{formatTotalDuration(spans)}</span>
        </div>
      )),
    [journal, end],
  )
  return (
    <div class="timeline" tabIndex={0}>
      <div>
        {rows}
        <div class="cursor">{cursor !== undefined && <i style={{ left: toPercentage(cursor - start) }} />}</div>
      </div>
    </div>
  )
}

const MAX_ENTRIES = 500

/** An entry of an unknown kind is rendered with its `detail` as JSON. */
function Entry({ entry }: { entry: JournalEntry }): JSX.Element {
  const { state, detail = {} } = entry
  const [indicator, text] = isModelCall(entry)
    ? [
        <StatusIndicator state="model" tone={detail.outcome === 'ok' ? 'model' : 'bad'} />,
        formatModelCall(entry.detail),
      ]
    : state === 'agent.log'
      ? [<StatusIndicator state={detail.level as string} />, detail.text as string]
      : findDrawnState(entry)
        ? [<StatusIndicator state={state} />, detail.message as string | undefined]
        : [<StatusIndicator state={state} tone="idle" />, entry.detail && stringify(detail)]
  return (
    <>
      {indicator}
      <span class="prose">{text}</span>
    </>
  )
}

export function JournalEntries({ entries, since }: { entries: readonly JournalEntry[]; since: number }): JSX.Element {
  if (entries.length === 0) return <EmptyState title="This agent has not started" />
  return (
    <ol class="entries">
      {entries.slice(-MAX_ENTRIES).map((entry, index) => (
        <li key={index}>
          <span class="number muted">+{formatDuration(entry.at - since)}</span>
          <Entry entry={entry} />
        </li>
      ))}
    </ol>
  )
}

const MAX_STEP_DELAY_MS = 600
const MAX_REPLAY_MS = 20_000

/** `steps` holds the journal index of each transition. */
export function Slider({ run, steps }: { run: RunDetail; steps: readonly number[] }): JSX.Element {
  const stepCount = steps.length
  const step = getSelectedStep(stepCount)
  const entry = run.journal[steps[step - 1]!]!
  const isLive = run.finished_at === null && step === stepCount
  const [playing, setPlaying] = useState(false)
  // The last step is omitted from the query, so that the page follows a run in progress.
  const selectStep = (next: number): void =>
    setQuery({ step: next >= stepCount ? undefined : String(Math.max(next, 1)) })
  const seek = (next: number): void => {
    setPlaying(false)
    selectStep(next)
  }

  useEffect(() => {
    if (step >= stepCount) setPlaying(false)
    if (!playing || step >= stepCount) return undefined
    const timer = setTimeout(() => selectStep(step + 1), Math.min(MAX_STEP_DELAY_MS, MAX_REPLAY_MS / stepCount))
    return () => clearTimeout(timer)
  }, [playing, step])

  function togglePlayback(): void {
    if (!playing && step >= stepCount) selectStep(1)
    setPlaying(!playing)
  }

  const transitionText = `${entry.agent ?? 'run'} → ${entry.state}`
  return (
    <div class="card slider">
      <button class="primary" onClick={togglePlayback} disabled={stepCount < 2}>
        {playing ? 'Pause' : step < stepCount ? 'Play' : 'Replay'}
      </button>
      <div class="segments">
        <button aria-label="Previous transition" onClick={() => seek(step - 1)}>
          ‹
        </button>
        <button aria-label="Next transition" onClick={() => seek(step + 1)}>
          ›
        </button>
      </div>
      <input
        type="range"
        aria-label="Transition"
        aria-valuetext={`${step} of ${stepCount}: ${transitionText}`}
        min={1}
        max={stepCount}
        value={step}
        onInput={({ currentTarget }) => seek(currentTarget.valueAsNumber)}
      />
      <div class="position">
        <b class="clip">{transitionText}</b>
        <span class="muted">
          {step} of {stepCount} · {isLive ? 'live' : `+${formatDuration(entry.at - run.created_at)}`}
        </span>
      </div>
    </div>
  )
}
