import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { createRegistryFile, startHost } from '../support/host.ts'
import { startModelServer } from '../support/model-server.ts'
import { createPluginPackage, startPluginHost, startServer } from '../support/plugins.ts'
import { createAgentsFile } from '../support/receiver.ts'
import { createTempDirectory } from '../support/temp-directory.ts'
import {
  checkCompleted,
  createNestedJson,
  createRange,
  createSchema,
  MIB,
  slowTestOptions,
  testLimit,
} from './harness.ts'

const runAgentReturning = async (t, output) => {
  const { api } = await startHost(t, {
    files: createRegistryFile([{ name: 'mine' }]),
    modules: { mine: { run: () => output } },
  })
  return checkCompleted(await api.run())
}
testLimit(
  t,
  'bytes of an output',
  16 * MIB,
  /more than 16 MiB/,
  (size, t) => runAgentReturning(t, { a: 'x'.repeat(size - 8) }),
  slowTestOptions,
)
testLimit(t, 'levels of an output', 128, /deeper than 128/, (size, t) =>
  runAgentReturning(t, JSON.parse(createNestedJson(size))),
)

testLimit(t, 'bytes of the rows that analysis lists', 8 * MIB, /^1 listed, cut: true$/, async (size, t) => {
  const createRowWithImage = (bytes) => ({ label: 'a', confidence: 1, image: 'x'.repeat(bytes - 39) })
  const { api } = await startHost(t, { files: createAgentsFile() })
  const { analysis } = await api.run({ detections: [createRowWithImage(100), createRowWithImage(size - 100)] })
  const { length } = analysis.high_confidence
  return length === 2 || `${length} listed, cut: ${analysis.high_confidence_truncated}`
})

/** By limit name: its value, its error pattern, and the body of a plugin that uses the amount `n`. */
const PLUGIN_CASES: Record<string, [number, RegExp, string]> = {
  'bytes of a result': [4 * MIB, /larger than 4 MiB/, `return { a: 'x'.repeat(n - 8) }`],
  'levels of a result': [64, /more than 64 levels/, `let a = 1; while (n--) a = { a }; return a`],
  'log lines': [10_000, /flooded the log/, `while (n--) console.debug('a')`],
  'requests to the host': [10_000, /flooded the host/, `while (--n) await context.detections.summary()`],
  timers: [100_000, /timers/, `Array.from({ length: n }, () => setTimeout(() => {}, 1e6)).forEach(clearTimeout)`],
  'bytes of a state value': [MIB, /over 1 MiB/, `await context.state.set('k', 'x'.repeat(n - 2))`],
  'characters of a state key': [256, /256/, `await context.state.set('k'.repeat(n), 1)`],
  'bytes of an HTTP response': [4 * MIB, /4 MiB/, `if ((await get('bytes', n)).length !== n) throw new Error('cut')`],
  redirects: [5, /redirect/, `await get('redirects', n)`],
}

testLimit(t, "characters of the schema for a model's answer", 65_536, /over 65536/, async (size, t) => {
  const { env } = await startModelServer(t, [{ json: {} }])
  const run = ({ llm }) => llm.complete({ prompt: 'Answer', schema: createSchema(size) })
  const { api } = await startHost(t, {
    files: createRegistryFile([{ name: 'mine' }]),
    modules: { mine: { permissions: { llm: true }, run } },
    settings: {
      ...env,
      LLM_CONTEXT_TOKENS: 200_000,
      USE_CASE_PROMPTS_DIR: createTempDirectory({ 'test.txt': '[SYSTEM]\nBe brief.' }),
    },
  })
  return checkCompleted(await api.run())
})

async function storeStateKeys(t, keyCount) {
  const run = async ({ state }) => (await Promise.all(createRange(keyCount).map((key) => state.set(`${key}`, 1))), {})
  const modules = { mine: { permissions: { state: true }, run } }
  const files = createRegistryFile([{ name: 'mine', timeout_seconds: 200 }])
  return checkCompleted(await (await startHost(t, { files, modules })).api.run())
}
testLimit(t, 'keys of a state', 16_384, /is full at 16 MiB/, (size, t) => storeStateKeys(t, size), slowTestOptions)

t.test('limits of a plugin', async (t) => {
  const server = await startServer(t, ({ url }, response) => {
    const [, resource, size] = url.split('/')
    if (resource === 'bytes') return response.end('x'.repeat(Number(size)))
    return (size === '0' ? response : response.writeHead(302, { location: `/redirects/${size - 1}` })).end()
  })
  const source = `export async function run(context) {
    const get = async (what, n) => (await context.fetch(['${server.url}', what, n].join('/'))).text()
    let [{ label, n }] = await context.detections.list()
    ${Object.entries(PLUGIN_CASES)
      .map(([name, [, , body]]) => `if (label === '${name}') { ${body} }`)
      .join('\n')}
    return {}
  }`
  const { api, add, settings } = await startPluginHost(t, { files: createAgentsFile() })
  await add(
    createPluginPackage('user', source, {
      andon: { permissions: { detections: true, state: true, http: [server.endpoint] } },
    }),
  )
  // On a loaded machine, the default timeout would expire before the limit is reached.
  const longTimeoutRegistry = createRegistryFile([
    { name: 'user', module: 'plugin:andon-plugin-user', timeout_seconds: 120 },
  ])
  writeFileSync(join(settings.USE_CASE_CONFIGS_DIR, 'agents.yaml'), longTimeoutRegistry['agents.yaml'])
  for (const [label, [limit, errorPattern]] of Object.entries(PLUGIN_CASES)) {
    const attempt = async (size) => checkCompleted(await api.run({ detections: [{ label, confidence: 0, n: size }] }))
    await testLimit(t, label, limit, errorPattern, attempt, limit >= 10_000 && limit < MIB ? slowTestOptions : {})
  }

  await t.test('a bundle is accepted just under 5 MiB, and rejected over it', slowTestOptions, async (t) => {
    const installBundle = (bytes) =>
      add(createPluginPackage('large', `export const run = () => ({ a: '${'x'.repeat(bytes)}'.at(Date.now()) })`))
    await t.resolves(installBundle(5 * MIB - 2000))
    await t.rejects(installBundle(5 * MIB), /5 MiB/)
  })
})
