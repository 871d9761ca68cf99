import t from 'tap'
import { invokeTool, createJsonResult } from '../../../core/agents/tool.ts'

const parameters = { type: 'object', required: ['n'], properties: { n: { type: 'integer' } } }
const half = {
  name: 'half',
  description: 'Halves an even number',
  parameters,
  readOnly: true,
  async run({ n }) {
    if (n % 2) throw new Error(`${n} is odd`)
    return createJsonResult({ half: n / 2 })
  },
}

t.test('an invalid tool call returns an error result, and only executed calls are journalled', async (t) => {
  const journal = []
  const call = (name, args) =>
    invokeTool([half], { name, arguments: args }, { journal: (entry) => journal.push(entry) })
  t.same(await call('half', { n: 4 }), { text: '{"half":2}', isError: false })
  t.same(await call('half', { n: 3 }), { text: '3 is odd', isError: true })
  t.match(await call('half', { n: '4' }), { text: /n must be an integer/, isError: true })
  t.match(await call('half', '{"n":'), { text: /must be a JSON object/, isError: true })
  t.match(await call('double', {}), { text: /no tool named "double"/, isError: true })
  t.same(
    journal.map((entry) => entry.is_error),
    [false, true],
  )
})

t.test('an invalid, asynchronous or backtracking tool schema fails only its own call', async (t) => {
  const call = (schema, args) => invokeTool([{ ...half, parameters: schema }], { name: 'half', arguments: args }, {})
  t.match(await call({ $ref: '#/nowhere' }, {}), { text: /schema cannot be used/, isError: true })
  t.match(await call({ ...parameters, $async: true }, {}), { text: /n is required/, isError: true })
  const backtrackingSchema = { properties: { s: { pattern: '^(a+)+$' } } }
  t.match(await call(backtrackingSchema, { s: `${'a'.repeat(60)}!` }), { text: /timed out/, isError: true })
  const createSchemaWithId = () => ({
    ...parameters,
    $id: 'same',
    $schema: 'https://json-schema.org/draft/2020-12/schema',
  })
  t.match(
    [await call(createSchemaWithId(), { n: 2 }), await call(createSchemaWithId(), { n: 2 })],
    [{ isError: false }, { isError: false }],
  )
})
