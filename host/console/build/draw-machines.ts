// The machines cannot change after the build, so Graphviz lays them out here and the browser needs no WebAssembly.
import { instance } from '@viz-js/viz'
import {
  listArrows,
  listMachines,
  toStatechart,
  listDescendantStates,
  type ChartState,
  type Statechart,
} from '../../../core/views/statechart.ts'
import { runMachine } from '../../../machines/run.ts'
import type { Drawing, DrawnArrow, DrawnState } from './drawing.ts'

type Point = [x: number, y: number]
type DrawOperations = { op: string; points?: Point[]; pt?: Point; text?: string }[]

/** The part of Graphviz's JSON output that is read. */
interface Layout {
  bb: string
  objects: { name: string; _draw_?: DrawOperations; pos?: string }[]
  edges: { id: string; _draw_?: DrawOperations; _hdraw_?: DrawOperations; _ldraw_?: DrawOperations }[]
}

const getStartNodeId = (path: string): string => `start:${path}`
const getClusterId = (path: string): string => `cluster:${path}`

function buildChildStatements({ path, children }: ChartState): string {
  const statements = children.map((child) =>
    child.children.length > 0
      ? `subgraph "${getClusterId(child.path)}" { label="${child.name}"; ${buildChildStatements(child)} }`
      : `"${child.path}" [label="${child.name}"]`,
  )
  return [`"${getStartNodeId(path)}" [shape=point width=0.11 height=0.11]`, ...statements].join('; ')
}

function toDot(chart: Statechart): string {
  const compounds = [chart.root, ...listDescendantStates(chart.root)].filter(({ children }) => children.length > 0)
  const isCompound = (path: string): boolean => compounds.some((state) => state.path === path)
  // Graphviz connects only nodes, so a compound state's arrow attaches to its start node and is clipped at its border.
  const getNodeId = (path: string): string => (isCompound(path) ? getStartNodeId(path) : path)
  const buildClipAttribute = (side: string, path: string, other: string): string =>
    isCompound(path) && !other.startsWith(`${path}.`) ? `${side}="${getClusterId(path)}"` : ''
  const initials = compounds.flatMap(({ path, initial }) =>
    initial
      ? `"${getStartNodeId(path)}" -> "${getNodeId(initial)}" [id=">${initial}" weight=4 ${buildClipAttribute('lhead', initial, path)}]`
      : [],
  )
  const arrows = listArrows(chart).map(({ from, to, labels }) => {
    const inward = to.startsWith(`${from}.`)
    const label = labels.map((text) => ` ${text}${inward ? ' (anywhere)' : ''} `).join('\\n')
    const ends = `${buildClipAttribute('ltail', from, to)} ${buildClipAttribute('lhead', to, from)}`
    return `"${getNodeId(from)}" -> "${getNodeId(to)}" [id="${from}>${to}" label="${label}" ${ends}]`
  })
  return `digraph {
    graph [compound=true nodesep=0.25 ranksep=0.2 fontname=Helvetica fontsize=12 labeljust=l margin=14]
    node [shape=box fontname=Helvetica fontsize=13 height=0.4 margin="0.2,0.04"]
    edge [fontname=Helvetica fontsize=11 arrowsize=0.65]
    ${[buildChildStatements(chart.root), ...initials, ...arrows].join('\n')}
  }`
}

function toDrawing(chart: Statechart, { bb, objects, edges }: Layout): Drawing {
  const [, , width, height] = bb.split(',').map(Number) as [number, number, number, number]
  // The y axis points up in Graphviz and down in SVG.
  const flipY = ([x, y]: Point): Point => [Math.round(x * 10) / 10, Math.round((height - y) * 10) / 10]
  const listPoints = (operations: DrawOperations = []): Point[] =>
    operations.flatMap(({ points = [] }) => points).map(flipY)

  const states = listDescendantStates(chart.root).map(({ path, name, final, children }): DrawnState => {
    const compound = children.length > 0
    const corners = listPoints(objects.find((object) => object.name === (compound ? getClusterId(path) : path))!._draw_)
    const [xs, ys] = [corners.map(([x]) => x), corners.map(([, y]) => y)]
    const [x, y] = [Math.min(...xs), Math.min(...ys)]
    return { path, name, final, compound, x, y, width: Math.max(...xs) - x, height: Math.max(...ys) - y }
  })
  const starts = objects
    .filter(({ name }) => name.startsWith(getStartNodeId('')))
    .map(({ pos }) => flipY(pos!.split(',').map(Number) as Point))
    .map(([x, y]) => ({ x, y }))
  const arrows = edges.map(({ id, _draw_, _hdraw_, _ldraw_ = [] }): DrawnArrow => {
    const [from, to] = id.split('>') as [string, string]
    const [first, ...curves] = listPoints(_draw_)
    const labels = _ldraw_.flatMap(({ text, pt }) => (text && pt ? { text, x: pt[0], y: flipY(pt)[1] } : []))
    const line = `M${first!.join()}C${curves.join(' ')}`
    return { from: from || undefined, to, line, head: `M${listPoints(_hdraw_).join(' ')}Z`, labels }
  })
  return { width, height, initial: chart.root.initial!, states, starts, arrows }
}

/** Removes the substates of `running` that match `isExcluded`. */
function pruneRunningStates({ id, root, transitions }: Statechart, isExcluded: (path: string) => boolean): Statechart {
  const isIncluded = (path: string): boolean => !(path.startsWith('running.') && isExcluded(path))
  const pruneState = (state: ChartState): ChartState => ({
    ...state,
    initial: state.initial && isIncluded(state.initial) ? state.initial : undefined,
    children: state.children.filter(({ path }) => isIncluded(path)).map(pruneState),
  })
  return {
    id,
    root: pruneState(root),
    transitions: transitions.filter(({ from, to }) => isIncluded(from) && isIncluded(to)),
  }
}

/** Returns the drawings by machine id. The run machine has two: `run` with agents, and `goalRun` with the goal loop. */
export async function drawMachines(): Promise<Record<string, Drawing>> {
  const graphviz = await instance()
  const [run, ...inner] = listMachines(runMachine).map(toStatechart)
  const charts = [
    pruneRunningStates(run!, (path) => path === 'running.looping'),
    pruneRunningStates({ ...run!, id: 'goalRun' }, (path) => !['running.looping', 'running.cancelling'].includes(path)),
    ...inner,
  ]
  return Object.fromEntries(
    charts.map((chart) => [chart.id, toDrawing(chart, graphviz.renderJSON(toDot(chart)) as Layout)]),
  )
}
