import * as fc from 'fast-check'
import t from 'tap'
import { buildRegistry } from '../../../core/agents/registry.ts'
import { computeRoute } from '../../../core/agents/route.ts'
import { SEVERITIES } from '../../../core/rules/severity.ts'

const assertProperty = (t, property) => t.resolves(fc.assert(property, { seed: 1, numRuns: 300 }))

/** Acyclic graphs, in which agent n depends only on lower numbers, declared in any order. */
const graphs = fc
  .array(fc.tuple(fc.array(fc.nat(), { maxLength: 3 }), fc.constantFrom(...SEVERITIES)), {
    minLength: 1,
    maxLength: 12,
  })
  .map((agents) =>
    agents.map(([picks, min_severity], index) => ({
      name: `${index}`,
      module: 'x',
      min_severity,
      depends_on: index === 0 ? [] : picks.map((pick) => `${pick % index}`),
    })),
  )
  .chain((items) => fc.shuffledSubarray(items, { minLength: items.length }))

t.test("registry order is declaration order with each agent's dependencies first", async (t) => {
  const property = fc.property(graphs, (items) => {
    const expected = new Set()
    const visit = (name) => {
      if (!expected.has(name)) items.find((item) => item.name === name).depends_on.forEach(visit)
      expected.add(name)
    }
    for (const { name } of items) visit(name)
    return [...buildRegistry(items).registry.keys()].join() === [...expected].join()
  })
  await assertProperty(t, property)
})

t.test('a route has the agents of its severity, their dependencies before them, and nothing else', async (t) => {
  const property = fc.property(graphs, fc.nat(3), (items, level) => {
    const route = computeRoute(SEVERITIES[level], buildRegistry(items).registry)
    const routed = items.filter(({ name }) => route.includes(name))
    return items.every(({ name, min_severity, depends_on }) => {
      const isExpected =
        SEVERITIES.indexOf(min_severity) <= level || routed.some((item) => item.depends_on.includes(name))
      const before = route.slice(0, route.indexOf(name))
      return route.includes(name)
        ? isExpected && depends_on.every((dependency) => before.includes(dependency))
        : !isExpected
    })
  })
  await assertProperty(t, property)
})

t.test('buildRegistry rejects a dependency cycle, and reports one that exists', async (t) => {
  const property = fc.property(graphs, (items) => {
    const dependent = items.find(({ depends_on }) => depends_on.length > 0)
    fc.pre(dependent !== undefined)
    const findItem = (name) => items.find((item) => item.name === name)
    findItem(dependent.depends_on[0]).depends_on.push(dependent.name)
    const cycle = /cycle: (.*);/.exec(buildRegistry(items).issues[0].msg)[1].split(' -> ')
    return (
      cycle[0] === cycle.at(-1) &&
      cycle.slice(1).every((name, index) => findItem(cycle[index]).depends_on.includes(name))
    )
  })
  await assertProperty(t, property)
})
