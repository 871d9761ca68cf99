import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { Activity, ActivityStep } from '../../../../core/views/run-views.ts'
import { SegmentedControl } from '../components/controls.tsx'
import { Card, LoadError } from '../components/elements.tsx'
import { formatCompact, formatCount, formatDuration, formatLabel, formatTime } from '../lib/format.ts'
import { currentRoute, formatQuery, setQuery } from '../lib/router.ts'
import { useResource } from '../lib/use-resource.ts'

interface Series {
  name: string
  /** A class that sets `--tone`. */
  tone: string
  /** One value per entry of `times`. */
  values: (number | null)[]
  /** The legend's value while no step is selected. */
  summary: string
}

interface ChartProps {
  title: string
  note: string
  times: number[]
  series: Series[]
  shape: 'bars' | 'lines'
  format: (value: number) => string
}

const HEIGHT = 100

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0)

/** Rounds `value` up to a number whose half is also a round number. */
function roundUpAxisMax(value: number): number {
  const unit = 10 ** Math.floor(Math.log10(value))
  return [1, 2, 4, 6, 8, 10].find((factor) => factor * unit >= value)! * unit
}

function buildBarsPath(values: Series['values'], baselines: number[], scaleY: (value: number) => number): string {
  const buildBar = (value: number | null, x: number): string =>
    value ? `M${x + 0.12} ${scaleY(baselines[x]!)}V${scaleY(baselines[x]! + value)}h0.76V${scaleY(baselines[x]!)}z` : ''
  return values.map(buildBar).join('')
}

/** A null value breaks the line, and an isolated value is drawn as a dot. */
function buildLinePath(values: Series['values'], scaleY: (value: number) => number): string {
  const buildPoint = (value: number | null, x: number): string =>
    value === null
      ? ''
      : `${(values[x - 1] ?? null) === null ? `M${x + 0.3} ${scaleY(value)}h0.4` : `L${x + 0.5} ${scaleY(value)}`}`
  return values.map(buildPoint).join('')
}

function Chart({ title, note, times, series, shape, format }: ChartProps): JSX.Element {
  const [selectedIndex, setSelectedIndex] = useState<number | undefined>(undefined)
  const sumSeries = (subset: Series[]): number[] => times.map((_, x) => sum(subset.map(({ values }) => values[x] ?? 0)))
  const heights = shape === 'bars' ? sumSeries(series) : series.flatMap(({ values }) => values.map(Number))
  const maxValue = Math.max(0, ...heights)
  const axisMax = roundUpAxisMax(Math.max(maxValue, 2))
  const scaleY = (value: number): number => Math.round((1 - value / axisMax) * HEIGHT * 10) / 10
  const buildPath = (values: Series['values'], index: number): string =>
    shape === 'bars' ? buildBarsPath(values, sumSeries(series.slice(0, index)), scaleY) : buildLinePath(values, scaleY)
  const formatValue = (value?: number | null): string => (typeof value === 'number' ? format(value) : '–')
  const selectNearest = (x: number): void => setSelectedIndex(Math.max(0, Math.min(times.length - 1, x)))

  function onPointerMove({ currentTarget, clientX }: PointerEvent): void {
    const { left, width } = (currentTarget as Element).getBoundingClientRect()
    selectNearest(Math.floor(((clientX - left) / width) * times.length))
  }

  function onKeyDown({ key }: KeyboardEvent): void {
    if (key === 'ArrowLeft') selectNearest((selectedIndex ?? times.length) - 1)
    if (key === 'ArrowRight') selectNearest((selectedIndex ?? times.length) + 1)
  }

  return (
    <figure class="chart" aria-label={title}>
      <figcaption>
        <h3>{title}</h3>
        <span class="muted">{selectedIndex === undefined ? note : formatTime(times[selectedIndex]!)}</span>
      </figcaption>
      <div class="y-axis">
        {maxValue > 0 && [axisMax, axisMax / 2, 0].map((value) => <span key={value}>{format(value)}</span>)}
      </div>
      <div
        class="plot"
        role="img"
        aria-label={`${title} over time; the arrow keys pick a step`}
        tabIndex={0}
        onKeyDown={onKeyDown}
        onPointerMove={onPointerMove}
        onPointerLeave={() => setSelectedIndex(undefined)}
        onBlur={() => setSelectedIndex(undefined)}
      >
        <svg viewBox={`0 0 ${times.length || 1} ${HEIGHT}`} preserveAspectRatio="none">
          <path class="gridlines" d={[0, HEIGHT / 2, HEIGHT].map((at) => `M0 ${at}H${times.length}`).join('')} />
          {selectedIndex !== undefined && <rect class="selected-step" x={selectedIndex} width="1" height={HEIGHT} />}
          {series.map(({ name, tone, values }, index) => (
            <path key={name} class={`${shape} ${tone}`} d={buildPath(values, index)} />
          ))}
        </svg>
        {maxValue === 0 && times.length > 0 && <span class="muted">None in this time</span>}
      </div>
      <div class="x-axis">
        <span>{times.length > 0 && formatTime(times[0]!)}</span>
        <span>now</span>
      </div>
      <ul class="legend">
        {series.map(({ name, tone, values, summary }) => (
          <li key={name} class={tone}>
            <span class="clip" title={name}>
              {name}
            </span>
            <b>{selectedIndex === undefined ? summary : formatValue(values[selectedIndex])}</b>
          </li>
        ))}
      </ul>
    </figure>
  )
}

const SPANS = { '5m': '5 min', '1h': '1 hour', '24h': '24 hours' }
const MAX_CLASSES = 6

function createCountSeries(name: string, tone: string, values: number[]): Series {
  return { name, tone, values, summary: values.length > 0 ? formatCount(sum(values)) : '–' }
}

function createLatencySeries(name: string, tone: string, values: (number | null)[]): Series {
  const latest = values.findLast((value) => value !== null)
  return { name, tone, values, summary: latest === undefined ? '–' : formatDuration(latest) }
}

/** Creates a series per frequent class, and one for the rest. Colours follow name order, so rank changes keep them. */
function createClassSeries(steps: ActivityStep[]): Series[] {
  const totals = new Map<string, number>()
  for (const [label, count] of steps.flatMap(({ detected }) => detected)) {
    if (label) totals.set(label, (totals.get(label) ?? 0) + count)
  }
  const ranked = [...totals].toSorted(([, a], [, b]) => b - a).map(([label]) => label)
  const topLabels = ranked.slice(0, MAX_CLASSES).toSorted()
  const sumByStep = (matchesLabel: (label: string) => boolean): number[] =>
    steps.map(({ detected }) => sum(detected.flatMap(([label, count]) => (matchesLabel(label) ? count : []))))
  const otherCounts = sumByStep((label) => !topLabels.includes(label))
  const series = topLabels.map((label, index) => {
    const counts = sumByStep((other) => other === label)
    return createCountSeries(label, `series-${index}`, counts)
  })
  return sum(otherCounts) > 0 ? [...series, createCountSeries(formatLabel(''), 'idle', otherCounts)] : series
}

export function ActivityCharts(): JSX.Element {
  const span = currentRoute.value.query.span ?? '5m'
  const { data, error } = useResource<Activity>(`api/console/activity${formatQuery({ span })}`, { intervalMs: 1000 })
  const steps = data?.steps ?? []
  const times = steps.map(({ at }) => at)
  const stepText = data ? `per ${formatDuration(data.step_ms)}` : ''
  const getValues = <Key extends keyof ActivityStep>(key: Key): ActivityStep[Key][] => steps.map((step) => step[key])
  const runs = [
    createCountSeries('completed', 'ok', getValues('completed')),
    createCountSeries('error', 'bad', getValues('failed')),
  ]
  const latencies = [
    createLatencySeries('median', 'series-0', getValues('p50')),
    createLatencySeries('95th percentile', 'series-1', getValues('p95')),
  ]
  const selectSpan = (value: string): void => setQuery({ span: value })
  const actions = <SegmentedControl label="Time span" choices={SPANS} value={span} onChange={selectSpan} />
  const countProps = { shape: 'bars', times, format: formatCompact } as const
  const latencyProps = { shape: 'lines', times, format: formatDuration } as const
  return (
    <Card title="Activity" actions={actions}>
      <LoadError error={error} />
      <div class="charts">
        <Chart title="Throughput" note={`runs ${stepText}`} series={runs} {...countProps} />
        <Chart title="Latency" note="arrival to end" series={latencies} {...latencyProps} />
        <Chart title="Detections" note={stepText} series={createClassSeries(steps)} {...countProps} />
      </div>
    </Card>
  )
}
