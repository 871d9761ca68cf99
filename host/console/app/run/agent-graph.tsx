import type { JSX } from 'preact'
import { useMemo } from 'preact/hooks'
import { getTone, StatusIndicator } from '../components/elements.tsx'
import { formatIdentifier } from '../lib/format.ts'
import { setQuery } from '../lib/router.ts'
import { getAgentState, type ReplayState } from './replay.ts'

type Agents = ReplayState['graph']

interface Grid {
  width: number
  height: number
  gapX: number
  gapY: number
  maxRows: number
}

interface Cell {
  column: number
  row: number
  x: number
  y: number
}

interface GraphLayout {
  width: number
  height: number
  grid: Grid
  cells: Map<string, Cell>
  edges: { from: string; to: string; path: string }[]
}

const DEFAULT_GRID: Grid = { width: 164, height: 42, gapX: 44, gapY: 14, maxRows: 6 }
const COMPACT_GRID: Grid = { width: 108, height: 22, gapX: 28, gapY: 8, maxRows: 18 }

/** A large graph has small nodes, and takes the page's whole width. */
export const isLargeGraph = (agents: Agents): boolean => agents.length > 12

/** An edge that skips a column is routed between two rows, so it does not appear to connect to a node there. */
function buildEdgePath(from: Cell, to: Cell, { width, height, gapX, gapY }: Grid): string {
  const buildCurve = (x: number, y: number, nextY: number): string =>
    `C${x + gapX / 2} ${y} ${x + gapX / 2} ${nextY} ${x + gapX} ${nextY}`
  const [x, fromY, toY] = [from.x + width, from.y + height / 2, to.y + height / 2]
  if (to.column === from.column + 1) return `M${x} ${fromY}${buildCurve(x, fromY, toY)}`
  const gutterY = from.row < to.row ? to.y - gapY / 2 : to.y + height + gapY / 2
  return `M${x} ${fromY}${buildCurve(x, fromY, gutterY)}H${to.x - gapX}${buildCurve(to.x - gapX, gutterY, toY)}`
}

function groupByDepth(agents: Agents): Agents[] {
  const depths = new Map<string, number>()
  const layers: Agents[] = []
  for (const agent of agents) {
    const [name, ...dependencies] = agent
    const depth = Math.max(-1, ...dependencies.map((dependency) => depths.get(dependency)!)) + 1
    depths.set(name, depth)
    ;(layers[depth] ??= []).push(agent)
  }
  return layers
}

/** Lays out `agents`, which must be in dependency order, on a grid with one or more columns per depth. */
function computeLayout(agents: Agents): GraphLayout {
  const grid = isLargeGraph(agents) ? COMPACT_GRID : DEFAULT_GRID
  const [stepX, stepY] = [grid.width + grid.gapX, grid.height + grid.gapY]
  const cells = new Map<string, Cell>()
  let [columns, totalRows] = [0, 0]
  for (const layer of groupByDepth(agents)) {
    // Sorting by the mean row of the dependencies reduces edge crossings.
    const ranked = layer.map(([name, ...dependencies]) => {
      const rows = dependencies.reduce((sum, dependency) => sum + cells.get(dependency)!.row, 0)
      return { name, meanRow: rows / (dependencies.length || 1) }
    })
    const columnCount = Math.ceil(layer.length / grid.maxRows)
    const rows = Math.ceil(layer.length / columnCount)
    for (const [index, { name }] of ranked.toSorted((a, b) => a.meanRow - b.meanRow).entries()) {
      const [column, row] = [columns + Math.floor(index / rows), index % rows]
      cells.set(name, { column, row, x: column * stepX, y: row * stepY })
    }
    columns += columnCount
    totalRows = Math.max(totalRows, rows)
  }
  const edges = agents.flatMap(([to, ...dependencies]) =>
    dependencies.map((from) => ({ from, to, path: buildEdgePath(cells.get(from)!, cells.get(to)!, grid) })),
  )
  return { width: columns * stepX - grid.gapX, height: totalRows * stepY, grid, cells, edges }
}

interface GraphProps {
  replay: ReplayState
  route?: readonly string[]
  selected?: string
}

export function AgentGraph({ replay, route, selected }: GraphProps): JSX.Element {
  const graphKey = useMemo(() => JSON.stringify(replay.graph), [replay.graph])
  const { width, height, grid, cells, edges } = useMemo(() => computeLayout(replay.graph), [graphKey])
  // All edges share one SVG path, since a dense graph has thousands.
  const [allEdgesPath, selectedEdgesPath] = useMemo(() => {
    const selectedEdges = edges.filter(({ from, to }) => from === selected || to === selected)
    return [edges, selectedEdges].map((subset) => subset.map(({ path }) => path).join(''))
  }, [edges, selected])

  return (
    <div class="graph-frame">
      <div
        class={isLargeGraph(replay.graph) ? 'graph large' : 'graph'}
        style={{ width: `${width}px`, height: `${height}px` }}
      >
        <svg width={width} height={height} aria-hidden="true">
          <path d={allEdgesPath} />
          <path class="selected-edges" d={selectedEdgesPath} />
        </svg>
        {Array.from(cells, ([name, { x, y }]) => {
          const state = getAgentState(replay, name, route)
          return (
            <button
              key={name}
              class={`node ${getTone(state)}`}
              style={{ left: `${x}px`, top: `${y}px`, width: `${grid.width}px`, height: `${grid.height}px` }}
              title={`${name}: ${formatIdentifier(state)}`}
              data-agent={name}
              data-state={state}
              aria-pressed={name === selected}
              onClick={() => setQuery({ agent: name })}
            >
              <b class="clip">{name}</b>
              <StatusIndicator state={state} />
            </button>
          )
        })}
      </div>
    </div>
  )
}
