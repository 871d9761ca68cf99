import { isDeepStrictEqual } from 'node:util'
import * as fc from 'fast-check'
import t from 'tap'
import { resolveGrantEndpoint } from '../../plugins/install/grants.ts'
import { parsePackageJson } from '../../plugins/install/manifest.ts'
import { createCodec } from '../../plugins/sandbox/wire.ts'

const createPackageJson = (andon, overrides = {}) =>
  JSON.stringify({
    name: 'a',
    version: '1.0.0',
    ...overrides,
    andon: { apiVersion: 1, agent: 'a', entry: 'a.js', ...andon },
  })

t.test('a manifest with only the required keys gets the defaults, even after a byte order mark', async (t) => {
  const { andon } = parsePackageJson(`\uFEFF${createPackageJson({})}`)
  t.strictSame(andon, { apiVersion: 1, agent: 'a', entry: 'a.js', dependsOn: [], permissions: {} })
})

t.test('an invalid package.json is rejected with the name of the invalid key', async (t) => {
  const cases = [
    ['{', /JSON/],
    ['{"name": "lodash"}', /no "andon" object/],
    [createPackageJson({ apiVersion: 2 }), /written for plugin API 2/],
    [
      createPackageJson({ entry: undefined, depends_on: [] }),
      /andon.entry is required[^]*andon.depends_on is not a known key/,
    ],
    [createPackageJson({ agent: '../up' }), /andon.agent .* not valid as a file name/],
    [createPackageJson({ agent: 'webhooks' }), /reserved/],
    [createPackageJson({ description: 'fine\u001b[2J' }), /one line of plain text/],
    [createPackageJson({ permissions: { files: true } }), /permissions.files is not a known key/],
    [createPackageJson({ permissions: { secrets: ['api_token'] } }), /Andon's own settings/],
    [createPackageJson({ permissions: { secrets: ['LLM_API_KEY'] } }), /Andon's own settings/],
    [createPackageJson({}, { name: '../a' }), /name must be/],
    [createPackageJson({}, { version: '1\r' }), /version must be/],
    ...['example.com', '*:443', 'https://example.com', 'a@example.com:443', 'example.com:99999'].map((grant) => [
      createPackageJson({ permissions: { http: [grant] } }),
      /must be "host:port" or "config:<key>"/,
    ]),
  ]
  for (const [text, message] of cases) t.throws(() => parsePackageJson(text), { name: 'InstallError', message })
})

t.test('an http grant resolves to one normalized endpoint', async (t) => {
  const block = { url: 'HTTPS://user@CMMS.example.com/orders', file: 'file:///etc' }
  const grants = [
    'CMMS.example.com:443',
    'a.example:80',
    '[::1]:8080',
    'config:8080',
    'config:url',
    'config:file',
    'config:toString',
  ]
  t.strictSame(
    grants.map((grant) => resolveGrantEndpoint(grant, block)),
    ['cmms.example.com:443', 'a.example:80', '[::1]:8080', 'config:8080', 'cmms.example.com:443', undefined, undefined],
  )
})

t.test('the sandbox codec encodes a value on one line, and decodes it unchanged', async (t) => {
  const { encode, decode } = createCodec('mark-')
  const values = fc.record({
    json: fc.jsonValue().map((it) => JSON.parse(JSON.stringify(it))),
    ids: fc.array(fc.bigInt()),
  })
  for (const value of await fc.sample(values, { seed: 1, numRuns: 200 })) {
    if (encode(value).includes('\n') || !isDeepStrictEqual(decode(encode(value)), { ...value })) t.fail(encode(value))
  }
  t.strictSame(Object.keys(decode('{"__proto__": {"id": "mark-1"}}')), ['__proto__'])
})
