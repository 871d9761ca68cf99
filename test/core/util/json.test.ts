import * as fc from 'fast-check'
import t from 'tap'
import { decodeMessage } from '../../../core/detections/formats/json-text.ts'
import { parseJson, stringifyJson } from '../../../core/util/json.ts'

t.test('integers of any size survive a round trip, digit for digit', async (t) => {
  const text = '{"id":1790000000123456789,"list":[-90071992547409930,0.9274449348449707],"text":" 12345678901234567"}'
  t.equal(parseJson(text).id, 1790000000123456789n)
  t.equal(stringifyJson(parseJson(text)), text)
})

t.test('parseJson matches JSON.parse for any value next to a large integer', async (t) => {
  const property = fc.property(fc.json(), fc.bigInt({ min: 2n ** 53n }), (json, id) => {
    const value = parseJson(`[${id},${json}]`)
    return value[0] === id && stringifyJson(value) === `[${id},${JSON.stringify(JSON.parse(json))}]`
  })
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 500 }))
})

t.test('decodeMessage accepts 64 nesting levels and rejects 65', async (t) => {
  const createNestedJson = (depth) => Buffer.from('['.repeat(depth) + ']'.repeat(depth))
  t.doesNotThrow(() => decodeMessage(createNestedJson(64)))
  t.throws(() => decodeMessage(createNestedJson(65)), /deeper than 64/)
})
