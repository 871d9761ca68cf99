import * as fc from 'fast-check'
import { stringifyJson } from '../../core/util/json.ts'

/** Checks a fast-check property. FUZZ_SEED sets the seed, and FUZZ_TIMES multiplies `numRuns`. */
export async function assertProperty(t, numRuns: number, property) {
  const { FUZZ_SEED = 1, FUZZ_TIMES = 1 } = process.env
  const options = { seed: Number(FUZZ_SEED), numRuns: numRuns * Number(FUZZ_TIMES), includeErrorInReport: true }
  await fc.assert(property, options)
  t.pass(`the property holds in ${options.numRuns} cases`)
}

const edgeCaseKey = fc.constantFrom('__proto__', 'constructor', 'toString', 'length', 'label', '', '0')
const edgeCaseText = fc.constantFrom('', ' ', '\0', '\ud800', '1e999', '0,5', '93%', '../a', 'a'.repeat(600), '${A}')
const edgeCaseNumber = fc.constantFrom(0, -1, 0.5, 1, 1e21, 1e308, 2n ** 53n, -(10n ** 30n))
const edgeCaseScalar = fc.oneof(edgeCaseKey, edgeCaseText, edgeCaseNumber, fc.constantFrom(null, true, false, [], {}))
const edgeCaseValue = fc.oneof(
  edgeCaseScalar,
  fc.array(edgeCaseScalar),
  fc.dictionary(edgeCaseKey, edgeCaseScalar),
  fc.jsonValue({ maxDepth: 2 }),
)

const isObject = (value) => typeof value === 'object' && value !== null
const listPaths = (value) => [
  [],
  ...Object.keys(isObject(value) ? value : {}).flatMap((key) => listPaths(value[key]).map((path) => [key, ...path])),
]

function updateAtPath(value, [key, ...rest], change) {
  if (key === undefined) return change(value)
  if (Array.isArray(value))
    return value.map((item, index) => (`${index}` === key ? updateAtPath(item, rest, change) : item))
  return isObject(value) && Object.hasOwn(value, key)
    ? { ...value, [key]: updateAtPath(value[key], rest, change) }
    : value
}

/** Returns an arbitrary of `valid` as JSON, with up to three values replaced, removed or added. */
export function mutateValues(valid) {
  const change = fc.oneof(
    { weight: 4, arbitrary: edgeCaseValue.map((replacement) => () => replacement) },
    { weight: 1, arbitrary: fc.constant(() => undefined) },
    {
      weight: 2,
      arbitrary: fc.tuple(edgeCaseKey, edgeCaseValue).map(
        ([key, replacement]) =>
          (value) =>
            isObject(value) && !Array.isArray(value) ? { ...value, [key]: replacement } : value,
      ),
    },
  )
  return fc
    .array(fc.tuple(fc.noBias(fc.constantFrom(...listPaths(valid))), change), { minLength: 1, maxLength: 3 })
    .map((changes) =>
      stringifyJson(changes.reduce((value, [path, mutation]) => updateAtPath(value, path, mutation), valid) ?? null),
    )
}

const SYNTAX = [
  ...'"\'\\,;:{}[]-#|>?%\n\r\t \0\uFEFF'.split(''),
  '',
  '&a ',
  '*a',
  '<<: ',
  '!!set ',
  '!!binary ',
  '---\n',
]
const syntaxFragment = fc.constantFrom(...SYNTAX, '.nan', '.inf', '1e999', '9'.repeat(20))

/** Returns an arbitrary of `valid` with up to three spans overwritten. */
export function mutateText(valid: string) {
  const edit = fc.tuple(fc.noBias(fc.nat(valid.length)), fc.constantFrom(0, 1, 4, 30), syntaxFragment)
  return fc
    .array(edit, { minLength: 1, maxLength: 3 })
    .map((edits) =>
      edits.reduce(
        (text, [index, deleteCount, insertion]) => text.slice(0, index) + insertion + text.slice(index + deleteCount),
        valid,
      ),
    )
}

export const mutateDocument = (valid) => fc.oneof(mutateValues(valid), mutateText(stringifyJson(valid)))
