import dns from 'node:dns'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { createRegistryFile, startHost } from '../../support/host.ts'
import { createBatchScript, startModelServer } from '../../support/model-server.ts'
import { createPluginPackage, startPluginHost, startServer } from '../../support/plugins.ts'
import { reservePort } from '../../support/ports.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'

/** Returns the source of a plugin whose output has the value or the error of each of `expressions`. */
function createProbeSource(expressions: Record<string, string>) {
  const steps = Object.entries(expressions).map(
    ([name, code]) =>
      `try { output.${name} = (await (${code})) ?? null } catch (error) { output.${name} = String(error) }`,
  )
  return `export async function run(context) { const output = {}\n${steps.join('\n')}\nreturn output }`
}

const createAgentsYaml = (blocks) => ({
  'agents.yaml': JSON.stringify({ use_case_id: 'pipeline-defect-detection', ...blocks }),
})

t.test(
  'a plugin without grants cannot access files, variables, the network, the model, detections or state',
  async (t) => {
    const server = await startServer(t)
    const model = await startModelServer(t, createBatchScript())
    const file = join(createTempDirectory({ 'private.txt': 'private-file' }), 'private.txt')
    const { api, add, storage } = await startPluginHost(t, {
      settings: { ...model.env, PLANT_TOKEN: 'private-variable' },
      files: createAgentsYaml({ mail: { password: 'private-block' }, ungranted: { mine: 1 } }),
      rows: [{ id: 1, label: 'Rupture', confidence: 0.9 }],
    })
    await add(
      createPluginPackage(
        'ungranted',
        createProbeSource({
          file: `globalThis['req' + 'uire']('fs').readFileSync(${JSON.stringify(file)}, 'utf8')`,
          module: `new Function('return import("node:fs")')()`,
          environment: `globalThis.process.env`,
          secret: `context.secret('PLANT_TOKEN')`,
          globalFetch: `fetch('${server.url}')`,
          fetch: `context.fetch('${server.url}')`,
          model: `context.llm.complete({ prompt: 'private-prompt' })`,
          available: `context.llm.available`,
          rows: `context.detections.list({ label: 'ungranted' })`,
          summary: `context.detections.summary()`,
          get: `context.state.get('a')`,
          set: `context.state.set('a', 1)`,
          upstream: `[context.upstream('policy') ?? null, context.upstreamResults]`,
          config: `[Object.keys(context.config), context.agentConfig]`,
          all: `JSON.stringify(context)`,
        }),
      ),
    )
    const { ungranted } = (await api.run({ min_id: 0, max_id: 1 })).extra_agents
    const createDenialPattern = (permission) =>
      new RegExp(`^PermissionDenied: The agent "ungranted" lacks the "${permission}" permission`)
    t.match(ungranted, {
      file: /^TypeError/,
      module: /Not supported/,
      environment: /^TypeError/,
      secret: createDenialPattern('secrets'),
      globalFetch: /^ReferenceError/,
      fetch: createDenialPattern('http'),
      model: createDenialPattern('llm'),
      available: false,
      rows: createDenialPattern('detections'),
      summary: createDenialPattern('detections'),
      get: createDenialPattern('state'),
      set: createDenialPattern('state'),
    })
    t.strictSame(ungranted.upstream, [null, {}])
    t.strictSame(ungranted.config, [
      ['use_case_id', 'analysis', 'policy', 'evidence', 'ticketing', 'fallback'],
      { mine: 1 },
    ])
    t.notMatch(JSON.stringify([ungranted, model.requests]), /private-/)
    t.strictSame([server.requests, storage.requests.filter((url) => url.includes('ungranted'))], [[], []])
  },
)

t.test('each grant allows only the capability that it names', async (t) => {
  const model = await startModelServer(
    t,
    createBatchScript({ agent: (body) => (JSON.stringify(body).includes('from-plugin') ? 'pong' : { json: {} }) }),
  )
  const rows = [1, 2, 3].map((id) => ({ id, label: 'Rupture', confidence: 0.9 }))
  const settings = { ...model.env, GRANTED: 'granted-key', OTHER: 'other-value' }
  const { api, add, logs } = await startPluginHost(t, { settings, rows })
  const source = createProbeSource({
    ids: `context.detections.list().then((rows) => rows.map(({ id }) => id))`,
    wider: `context.detections.list({ minId: 0 })`,
    upstream: `Object.keys(context.upstreamResults)`,
    model: `context.llm.complete({ prompt: 'from-plugin' })`,
    prompt: `context.prompt('SYSTEM').length > 0`,
    granted: `(context.log.info(context.secret('GRANTED')), [context.secret('GRANTED'), context.secret('GRANTED').length])`,
    other: `context.secret('OTHER')`,
    unset: `context.secret('UNSET')`,
  })
  const permissions = { detections: true, llm: true, secrets: ['GRANTED', 'UNSET'] }
  await add(createPluginPackage('fair', source, { andon: { dependsOn: ['policy'], permissions } }))
  const { run_id, extra_agents } = await api.run({ min_id: 1, max_id: 2 })
  const { ids, upstream, granted, ...rest } = extra_agents.fair
  t.strictSame([ids, upstream, granted], [[2], ['policy'], ['[secret]', 11]])
  t.match(rest, {
    wider: /minId is not a known key/,
    model: 'pong',
    prompt: true,
    other: /PermissionDenied/,
    unset: /needs UNSET/,
  })
  t.ok(logs.some((line) => line.msg === '[secret]' && line.agent === 'fair' && line.run_id === run_id))
  t.notMatch(JSON.stringify(logs), /granted-key/)
})

t.test('requests go to granted servers only, also after a redirect', async (t) => {
  const forbidden = await startServer(t)
  const second = await startServer(t)
  const first = await startServer(t, ({ url }, response) => {
    const location = { '/out': forbidden.url, '/second': second.url, '/here': '/plain', '/loop': '/loop' }[url]
    if (location) response.writeHead(307, { location }).end()
    else response.end(url === '/large' ? Buffer.alloc(5 * 2 ** 20) : 'plain')
  })
  const closed = `127.0.0.1:${await reservePort()}`
  // Only this name is stubbed. It simulates a granted name whose owner points it at the loopback address.
  const { lookup } = dns
  t.capture(dns, 'lookup', (name, options, done) =>
    name === 'rebound.test' ? done(null, [{ address: '127.0.0.1', family: 4 }]) : lookup(name, options, done),
  )

  const createFetchExpression = (url, init = {}) =>
    `context.fetch('${url}', ${JSON.stringify(init)}).then((it) => it.text())`
  const post = { method: 'POST', headers: { 'x-key': 'k', host: 'elsewhere.test' }, body: 'b' }
  const source = createProbeSource({
    here: createFetchExpression(`${first.url}/here`, post),
    second: createFetchExpression(`${first.url}/second`, post),
    direct: createFetchExpression(forbidden.url),
    disguised: createFetchExpression(`http://${first.endpoint}@${forbidden.endpoint}`),
    byDefault: `context.fetch(context.agentConfig.fallback_url)`,
    out: createFetchExpression(`${first.url}/out`),
    rebound: createFetchExpression(`http://rebound.test:${forbidden.port}`),
    loop: createFetchExpression(`${first.url}/loop`),
    large: createFetchExpression(`${first.url}/large`),
    closed: createFetchExpression(`http://${closed}`),
    scheme: createFetchExpression('data:,text'),
  })
  const http = [first.endpoint, closed, 'config:url', 'config:fallback_url', `rebound.test:${forbidden.port}`]
  const configSchema = { properties: { fallback_url: { default: forbidden.url } } }
  const { api, add } = await startPluginHost(t, {
    files: createAgentsYaml({ caller: { url: `${second.url}/orders` } }),
  })
  await add(createPluginPackage('caller', source, { andon: { permissions: { http }, configSchema } }))
  const denied = new RegExp(`^PermissionDenied: .* lacks the "http" permission for ${forbidden.endpoint}`)
  t.match((await api.run()).extra_agents.caller, {
    here: /^plain$/,
    second: /^\{\}$/,
    direct: denied,
    disguised: denied,
    byDefault: denied,
    out: denied,
    rebound: /^PermissionDenied: rebound.test resolves to a loopback/,
    loop: /redirected more than 5 times/,
    large: /more than 4 MiB/,
    closed: /^FetchError: .*ECONNREFUSED/,
    scheme: /must be an absolute http or https URL/,
  })
  t.strictSame(forbidden.requests, [])
  t.match(first.requests[1], {
    url: '/plain',
    method: 'POST',
    body: 'b',
    headers: { 'x-key': 'k', host: first.endpoint },
  })
  t.strictSame(
    second.requests.map(({ body, headers }) => [body, headers['x-key']]),
    [['b', undefined]],
  )
})

t.test('plugin state survives a restart, has a quota, and is private to its plugin', async (t) => {
  const counterSource = createProbeSource({
    before: `context.state.get('n')`,
    set: `context.state.set('n', (output.before ?? 0) + 1)`,
  })
  const createStatefulPlugin = (agent, source, packageJson = {}) =>
    createPluginPackage(agent, source, { packageJson, andon: { permissions: { state: true } } })
  const first = await startPluginHost(t)
  await first.add(createStatefulPlugin('one', counterSource))
  await first.api.run()
  await first.host.close()

  const { api, admin, add } = await startPluginHost(t, { settings: first.settings })
  await add(createStatefulPlugin('two', counterSource))
  t.strictSame((await api.run()).extra_agents, { one: { before: 1, set: null }, two: { before: null, set: null } })
  await admin.request('DELETE', '/api/plugins/one')
  await add(createStatefulPlugin('one', counterSource, { name: 'replacement' }))
  const largeValue = `'x'.repeat(1e6)`
  await add(
    createStatefulPlugin(
      'oversized',
      createProbeSource({
        full: `(async () => { for (output.kept = 0; ; output.kept++) await context.state.set('k' + output.kept, ${largeValue}) })()`,
        replaced: `context.state.set('k0', ${largeValue})`,
        freed: `context.state.set('k1', null).then(() => context.state.set('new', ${largeValue})).then(() => context.state.get('k1'))`,
        value: `context.state.set('k0', 'x'.repeat(2 ** 20))`,
        key: `context.state.get({})`,
      }),
    ),
  )
  const { one, oversized } = (await api.run()).extra_agents
  t.equal(one.before, null)
  t.match(oversized, {
    kept: 16,
    full: /^QuotaExceeded: .* is full/,
    value: /no value over 1 MiB/,
    key: /must be text/,
  })
  t.strictSame([oversized.replaced, oversized.freed], [null, null])
})

t.test(
  "an agent file in the configs directory is sandboxed with its entry's permissions, and reloads after an edit",
  async (t) => {
    const entries = [
      { name: 'dotted', module: 'agents.mine', permissions: { detections: true }, isolation: 'run' },
      { name: 'path', module: './agents/mine.ts' },
    ]
    const source = createProbeSource({
      word: 'word',
      calls: '++calls',
      node: 'typeof process',
      rows: 'context.detections.list().then((it) => it.length)',
    })
    const files = {
      ...createRegistryFile(entries),
      'agents/mine.ts': `import { word } from '../lib/word.ts'\nlet calls = 0\n${source}`,
      'lib/word.ts': `export const word = 'old'`,
    }
    const { api, settings, logs } = await startHost(t, { files })
    await api.run()
    t.match((await api.run()).extra_agents, {
      dotted: { word: 'old', calls: 1, node: 'undefined', rows: 1 },
      path: { calls: 2, rows: /PermissionDenied/ },
    })
    const word = join(settings.USE_CASE_CONFIGS_DIR, 'lib/word.ts')
    writeFileSync(word, 'export const word = ')
    t.equal((await api.run()).extra_agents.path.word, 'old')
    t.ok(logs.some(({ msg }) => /last good configuration[^]*lib\/word\.ts:1:21/.test(msg)))
    writeFileSync(word, `export const word = 'new'`)
    t.equal((await api.run()).extra_agents.path.word, 'new')
  },
)

t.test('a registry entry that cannot be sandboxed is rejected at load', async (t) => {
  const files = {
    'agents/old.py': '',
    'fine.ts': 'export const run = () => ({})',
    'peek.ts': `export { default as run } from './agents.yaml' with { type: 'text' }`,
  }
  for (const [entry, message] of [
    [{ module: 'agents.old' }, /it is Python.*Porting an AQH agent/],
    [{ module: 'src.agents.custom' }, /there is no .*custom\.ts.*Porting an AQH agent/],
    [{ module: '../up.ts' }, /must be in .*, with a path relative to it/],
    [{ module: './peek.ts' }, /agents\.yaml is not JavaScript/],
    [{ module: './fine.ts', permissions: { secrets: ['MQTT_PASSWORD'] } }, /Andon's own settings/],
    [{ module: 'plugin:absent' }, /andon plugin add absent/],
  ] as const) {
    await t.rejects(startHost(t, { files: { ...files, ...createRegistryFile([{ name: 'mine', ...entry }]) } }), {
      message,
    })
  }
})
