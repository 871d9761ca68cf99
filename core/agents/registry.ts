import { alg, Graph } from '@dagrejs/graphlib'
import type { Static } from 'typebox'
import { parseSeverity, type Severity } from '../rules/severity.ts'
import type { ValidationIssue } from '../util/errors.ts'
import { permissionsSchema, type Permissions } from './capabilities.ts'

/** The `module` of an installed plugin is this prefix followed by the package name. */
export const PLUGIN_MODULE_PREFIX = 'plugin:'

export function getPluginPackageName(module: string): string | undefined {
  return module.startsWith(PLUGIN_MODULE_PREFIX) ? module.slice(PLUGIN_MODULE_PREFIX.length) : undefined
}

const name = { type: 'string', minLength: 1 } as const

export const registryItemSchema = {
  type: 'object',
  required: ['name', 'module'],
  properties: {
    name,
    module: name,
    depends_on: { type: 'array', items: name },
    prompt_section: name,
    description: { type: 'string' },
    enabled_flag: name,
    min_severity: name,
    required: { type: 'boolean' },
    timeout_seconds: { type: 'number', exclusiveMinimum: 0, maximum: 86_400 },
    retries: { type: 'integer', minimum: 0, maximum: 100 },
    permissions: permissionsSchema,
    isolation: { enum: ['run', 'shared'] },
  },
} as const

export type RegistryItem = Static<typeof registryItemSchema>

export interface AgentEntry {
  name: string
  module: string
  dependsOn: readonly string[]
  promptSection: string
  description?: string
  enabledFlag?: string
  minSeverity: Severity
  required: boolean
  timeoutSeconds?: number
  retries: number
  permissions?: Permissions
  isolation?: 'run'
  /** The tools that the agent may call. Only a domain's agent has any. */
  tools?: readonly string[]
}

/** The agents by name, in registry order: as declared, but with each one's dependencies first. */
export type Registry<Entry extends AgentEntry = AgentEntry> = ReadonlyMap<string, Entry>

export const DEFAULT_REGISTRY: readonly RegistryItem[] = [
  { name: 'policy', module: 'builtin:policy' },
  { name: 'analysis', module: 'builtin:analysis' },
  { name: 'evidence', module: 'builtin:evidence' },
  { name: 'ticketing', module: 'builtin:ticketing', depends_on: ['policy', 'analysis'] },
]

const DEFAULT_MIN_SEVERITY = new Map<string, Severity>(
  Object.entries({ analysis: 'MEDIUM', evidence: 'HIGH' } as const),
)

/** AQH serves the agent `ticketing` as `ticket`: in results, in routes and as a file name. */
export function toOutputName(agent: string): string {
  return agent === 'ticketing' ? 'ticket' : agent
}

export function findAgentByOutputName(name: string, agents: readonly string[]): string | undefined {
  return agents.find((agent) => agent === name || toOutputName(agent) === name)
}

const VALID_FILE_NAME = /^(?!(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))[\p{L}\p{N}_][\p{L}\p{N}_. -]{0,63}(?<![. ])$/iu
// An agent receives the block of agents.yaml with its name, so it must not be named after one of Andon's own blocks.
const RESERVED_NAMES = new Set(['use_case_id', 'agent_registry', 'domain_agents', 'webhooks', 'sources', '__proto__'])

/** Returns an error message if `name` is not a valid agent name. */
export function validateAgentName(name: string): string | undefined {
  if (RESERVED_NAMES.has(name)) return `"${name}" is reserved; choose another name`
  if (VALID_FILE_NAME.test(name)) return undefined
  return `${JSON.stringify(name)} is not valid as a file name; use up to 64 letters, digits, "_" and "-"`
}

export function toAgentEntry(item: RegistryItem): AgentEntry {
  return {
    name: item.name,
    module: item.module,
    dependsOn: [...new Set(item.depends_on)],
    promptSection: item.prompt_section ?? item.name.toUpperCase(),
    description: item.description,
    enabledFlag: item.enabled_flag,
    minSeverity: parseSeverity(item.min_severity ?? '') ?? DEFAULT_MIN_SEVERITY.get(item.name) ?? 'LOW',
    required: item.required ?? false,
    timeoutSeconds: item.timeout_seconds,
    retries: item.retries ?? 0,
    permissions: item.permissions,
    isolation: item.isolation === 'run' ? 'run' : undefined,
  }
}

function validateItems(items: readonly RegistryItem[]): ValidationIssue[] {
  const issues: ValidationIssue[] = []
  const names = new Set(items.map(({ name }) => name))
  const namesByFile = new Map<string, string>()
  items.forEach(({ name, depends_on = [], min_severity }, index) => {
    const addIssue = (key: string, msg: string): void => void issues.push({ type: 'registry', loc: [index, key], msg })
    const nameError = validateAgentName(name)
    if (nameError) addIssue('name', nameError)

    // Some file systems ignore letter case.
    const file = toOutputName(name).toLowerCase()
    const conflictingName = namesByFile.get(file)
    if (conflictingName === name) addIssue('name', `"${name}" is a duplicate; each agent needs its own name`)
    else if (conflictingName !== undefined)
      addIssue('name', `"${name}" and "${conflictingName}" would share ${file}.json; rename one`)
    namesByFile.set(file, name)

    if (min_severity !== undefined && !parseSeverity(min_severity)) {
      addIssue('min_severity', `of "${name}" must be LOW, MEDIUM, HIGH or CRITICAL`)
    }
    for (const dependency of depends_on) {
      if (dependency === name) addIssue('depends_on', `of "${name}" names the agent itself; remove that dependency`)
      else if (!names.has(dependency)) addIssue('depends_on', `of "${name}" names the unknown agent "${dependency}"`)
    }
  })
  return issues
}

/** Nodes are indexes into `items`, so that no name can collide with a property of the graph's internal objects. */
function buildDependencyGraph(items: readonly RegistryItem[]): Graph {
  const nodes = new Map(items.map(({ name }, index) => [name, `#${index}`]))
  const graph = new Graph()
  items.forEach(({ depends_on = [] }, index) => {
    graph.setNode(`#${index}`)
    for (const dependency of depends_on) graph.setEdge(`#${index}`, nodes.get(dependency)!)
  })
  return graph
}

const getItemIndex = (node: string): number => Number(node.slice(1))

/** Follows edges within the strongly connected `component` until a node repeats, and reports that cycle. */
function createCycleIssue(component: string[], graph: Graph, items: readonly RegistryItem[]): ValidationIssue {
  const path: string[] = []
  let node = component.reduce((a, b) => (getItemIndex(a) < getItemIndex(b) ? a : b))
  while (!path.includes(node)) {
    path.push(node)
    node = (graph.successors(node) ?? []).find((next) => component.includes(next))!
  }
  const names = [...path.slice(path.indexOf(node)), node].map((step) => items[getItemIndex(step)]!.name)
  const msg = `makes a cycle: ${names.join(' -> ')}; remove one of these dependencies`
  return { type: 'registry', loc: [getItemIndex(node), 'depends_on'], msg }
}

/** Sorts `items` topologically. With any issue (its `loc` starts with the item's index), the registry is empty. */
export function buildRegistry(items: readonly RegistryItem[]): { registry: Registry; issues: ValidationIssue[] } {
  const issues = validateItems(items)
  if (issues.length > 0) return { registry: new Map(), issues }

  const graph = buildDependencyGraph(items)
  const cycles = alg.findCycles(graph).map((component) => createCycleIssue(component, graph, items))
  if (cycles.length > 0) return { registry: new Map(), issues: cycles }

  const declaredNodes = items.map((_, index) => `#${index}`)
  const entries = alg.postorder(graph, declaredNodes).map((node) => toAgentEntry(items[getItemIndex(node)]!))
  return { registry: new Map(entries.map((entry) => [entry.name, entry])), issues }
}
