import type { Registry } from '../agents/registry.ts'
import { listArrows, type ChartState, type Statechart } from './statechart.ts'

const indentLines = (lines: readonly string[]): string[] => lines.map((line) => `  ${line}`)

/** The prefix prevents a collision with a Mermaid keyword. */
const toNodeId = (path: string): string => `s_${path.replaceAll(/\W/g, '_')}`

function buildChildLines({ initial, children }: ChartState): string[] {
  return [
    ...children.flatMap((child) => {
      const declaration = `state "${child.name}" as ${toNodeId(child.path)}`
      return child.children.length > 0
        ? [`${declaration} {`, ...indentLines(buildChildLines(child)), '}']
        : [declaration]
    }),
    ...(initial ? [`[*] --> ${toNodeId(initial)}`] : []),
    ...children.filter(({ final }) => final).map(({ path }) => `${toNodeId(path)} --> [*]`),
  ]
}

export function formatStatechartAsMermaid(chart: Statechart): string {
  const arrows = listArrows(chart).map(
    ({ from, to, labels }) =>
      `${toNodeId(from)} --> ${toNodeId(to)}${labels.length > 0 ? `: ${labels.join(', ')}` : ''}`,
  )
  return ['stateDiagram-v2', ...indentLines([...buildChildLines(chart.root), ...arrows])].join('\n')
}

export function formatRegistryAsMermaid(registry: Registry): string {
  const entries = [...registry.values()]
  const ids = new Map(entries.map(({ name }, index) => [name, `a${index}`]))
  // Mermaid parses a label as Markdown, where `_` can start emphasis and `. ` a list.
  const escapeLabel = (name: string): string =>
    name.replaceAll(/\b_|_\b|\.(?= )/g, (character) => `#${character.codePointAt(0)};`)
  const nodes = entries.map(({ name }) => `${ids.get(name)}["${escapeLabel(name)}"]`)
  const edges = entries.flatMap(({ name, dependsOn }) =>
    dependsOn.map((dependency) => `${ids.get(dependency)} --> ${ids.get(name)}`),
  )
  return ['flowchart LR', ...indentLines([...nodes, ...edges])].join('\n')
}
