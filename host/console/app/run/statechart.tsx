import type { JSX } from 'preact'
import type { Drawing, DrawnArrow, DrawnState } from '../../build/drawing.ts'
import { getTone } from '../components/elements.tsx'

const MARGIN = 4

const isWithinState = (path: string | undefined, ancestor: string): boolean => `${path}.`.startsWith(`${ancestor}.`)

function State({ state, visitedStates }: { state: DrawnState; visitedStates: readonly string[] }): JSX.Element {
  const { path, name, final, compound, x, y, width, height } = state
  const active = isWithinState(visitedStates.at(-1), path)
  const className = active
    ? `active ${getTone(path)}`
    : visitedStates.some((visited) => isWithinState(visited, path))
      ? 'visited'
      : ''
  return (
    <g class={`state ${compound ? 'compound' : ''} ${className}`} data-state={path} aria-current={active || undefined}>
      <rect x={x} y={y} width={width} height={height} rx="7" />
      {final && <rect class="final" x={x + 3} y={y + 3} width={width - 6} height={height - 6} rx="4.5" />}
      <text x={compound ? x + 10 : x + width / 2} y={compound ? y + 17 : y + height / 2 + 4.5}>
        {name}
      </text>
    </g>
  )
}

/** If several arrows match a transition, the one from the innermost state is taken. */
function listTakenArrows({ arrows }: Drawing, visitedStates: readonly string[]): (DrawnArrow | undefined)[] {
  return visitedStates.flatMap((to, index) => {
    const from = visitedStates[index - 1]
    const [transition] = arrows
      .filter((arrow) => arrow.from !== undefined && isWithinState(from, arrow.from) && isWithinState(to, arrow.to))
      .toSorted((a, b) => b.from!.length - a.from!.length)
    const initialArrow =
      transition?.to === to ? undefined : arrows.find((arrow) => arrow.from === undefined && arrow.to === to)
    return [transition, initialArrow]
  })
}

interface StatechartProps {
  drawing: Drawing
  /** In order, with the current state last. */
  visitedStates: readonly string[]
  label: string
}

export function Statechart({ drawing, visitedStates, label }: StatechartProps): JSX.Element {
  const [width, height] = [drawing.width + 2 * MARGIN, drawing.height + 2 * MARGIN]
  const taken = listTakenArrows(drawing, visitedStates)
  return (
    <svg
      class="statechart"
      role="img"
      aria-label={`${label}: ${visitedStates.at(-1) ?? 'not started'}`}
      viewBox={`${-MARGIN} ${-MARGIN} ${width} ${height}`}
      width={width}
    >
      {drawing.states.map((state) => (
        <State key={state.path} state={state} visitedStates={visitedStates} />
      ))}
      {drawing.starts.map(({ x, y }) => (
        <circle key={`${x} ${y}`} cx={x} cy={y} r="4" />
      ))}
      {drawing.arrows.map((arrow) => (
        <g key={arrow.line} class={`arrow ${taken.includes(arrow) ? 'taken' : ''}`}>
          <path d={arrow.line} />
          <path class="head" d={arrow.head} />
          {arrow.labels.map(({ text, x, y }) => (
            <text key={text} x={x} y={y}>
              {text}
            </text>
          ))}
        </g>
      ))}
    </svg>
  )
}
