import * as fc from 'fast-check'
import t from 'tap'
import { buildRegistry } from '../../../core/agents/registry.ts'
import { normalizeRoute } from '../../../core/agents/route.ts'
import { Schedule } from '../../../core/agents/schedule.ts'

const createRegistry = (graph) =>
  buildRegistry(graph.map(([name, depends_on]) => ({ name, module: 'any', depends_on }))).registry

const NAMES = ['a', 'b', 'c', 'd', 'e', 'f', 'g', 'constructor', '7']
const names = fc.array(fc.constantFrom(...NAMES, 'bogus', '__proto__', ''), { maxLength: 14 })

/** Edges point to earlier names, so there is no cycle; the order of declaration is random. */
const registries = fc
  .shuffledSubarray(NAMES)
  .chain((all) =>
    fc.tuple(
      ...all.map((name, index) =>
        fc.tuple(fc.constant(name), fc.shuffledSubarray(all.slice(0, index), { maxLength: Math.min(index, 3) })),
      ),
    ),
  )
  .chain((graph) => fc.shuffledSubarray(graph, { minLength: graph.length }))
  .map(createRegistry)

const hasSameNames = (a: string[], b: string[]) => a.toSorted().join() === b.toSorted().join()
const listReachable = (name, registry) => [
  name,
  ...registry.get(name).dependsOn.flatMap((next) => listReachable(next, registry)),
]

function testRouteProperty(title, check) {
  const property = fc.property(registries, names, (registry, requested) =>
    check(normalizeRoute(requested, registry), requested, registry),
  )
  t.test(title, async (t) => t.resolves(fc.assert(property, { seed: 4, numRuns: 1000 })))
}

t.test('normalizeRoute drops unknown and duplicate names, and puts dependencies first', async (t) => {
  const registry = createRegistry([
    ['policy', []],
    ['sensor_correlation', ['policy']],
    ['analysis', []],
    ['evidence', []],
    ['ticketing', ['policy', 'analysis']],
  ])
  const requested = ['ticketing', 'sensor_correlation', 'bogus', 'policy', 'evidence', 'analysis', 'policy']
  t.same(normalizeRoute(requested, registry), ['policy', 'sensor_correlation', 'evidence', 'analysis', 'ticketing'])
})

testRouteProperty(
  'a route has the known agents asked for and their dependencies, each once, and no other',
  (route, requested, registry) => {
    const expected = new Set(
      requested.filter((name) => registry.has(name)).flatMap((name) => listReachable(name, registry)),
    )
    return hasSameNames(route, [...expected])
  },
)

testRouteProperty('a normalized route lists each agent after its dependencies', (route, _, registry) =>
  route.every((name, index) =>
    registry.get(name).dependsOn.every((dependency) => route.slice(0, index).includes(dependency)),
  ),
)

testRouteProperty('a normalized route delays an agent only for its dependencies', (route, requested, registry) => {
  const getRank = (name) => (requested.includes(name) ? requested.indexOf(name) : Infinity)
  const isReady = (name, index) => registry.get(name).dependsOn.every((dependency) => route.indexOf(dependency) < index)
  return route.every((name, index) =>
    route.slice(index + 1).every((later) => getRank(later) >= getRank(name) || !isReady(later, index)),
  )
})

testRouteProperty('agents without dependencies keep the order asked for', (route, requested, registry) => {
  const isIndependent = (name) => requested.includes(name) && registry.get(name)?.dependsOn.length === 0
  return route.filter(isIndependent).join() === [...new Set(requested)].filter(isIndependent).join()
})

testRouteProperty(
  'normalizeRoute is idempotent',
  (route, _, registry) => normalizeRoute(route, registry).join() === route.join(),
)

t.test(
  'a schedule whose route changes starts each agent once, after its dependencies, with the failed ones in blockedBy',
  async (t) => {
    const property = fc.property(
      registries,
      names,
      names,
      names,
      fc.nat(8),
      (registry, required, requested, failing, planStep) => {
        const plan = normalizeRoute([...requested, ...required], registry)
        const schedule = new Schedule(normalizeRoute(required, registry), registry, new Set())
        const [started, ended] = [[], new Set()]
        for (let step = 0; step <= planStep || !schedule.finished; step++) {
          if (step === planStep) schedule.setRoute(plan)
          for (const { entry, blockedBy } of schedule.takeReady(2)) {
            if (!entry.dependsOn.every((name) => ended.has(name))) return false
            if (blockedBy.join() !== entry.dependsOn.filter((name) => failing.includes(name)).join()) return false
            started.push(entry.name)
          }
          const [oldest] = schedule.active
          if (oldest === undefined) continue
          ended.add(oldest)
          schedule.settle(oldest, !failing.includes(oldest))
        }
        return hasSameNames(started, plan)
      },
    )
    await t.resolves(fc.assert(property, { seed: 4, numRuns: 1000 }))
  },
)
