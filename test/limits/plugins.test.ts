import { randomBytes } from 'node:crypto'
import { readdirSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { runBuildTask } from '../../plugins/install/builder.ts'
import { bundleProgram } from '../../plugins/install/bundler.ts'
import { PLUGIN_LIMITS } from '../../plugins/sandbox/limits.ts'
import { Sandbox } from '../../plugins/sandbox/sandbox.ts'
import { testContext } from '../../plugins/sdk/index.ts'
import { packTarball } from '../support/npm-registry.ts'
import { createDirectory, createPluginPackage, startPluginHost, startServer } from '../support/plugins.ts'
import { createAgentsFile } from '../support/receiver.ts'
import { waitUntil } from '../support/wait-until.ts'
import { MIB, slowTestOptions, testLimit } from './harness.ts'

const RUN = 'export const run = () => ({})'

async function installPlugin(t, spec) {
  await (await startPluginHost(t, { files: createAgentsFile() })).add(spec)
  return true
}

/** Creates a tarball that counts as `bytes`. Each of its three files counts as its size plus 4 KiB. */
function createTarball(bytes) {
  const directory = createPluginPackage('large', RUN)
  const usedBytes = readdirSync(directory).reduce((sum, file) => sum + statSync(join(directory, file)).size, 3 * 4096)
  // A file of only zeros would exceed the compression ratio limit.
  const filler = Buffer.alloc(bytes - usedBytes)
  for (let offset = 0; offset < filler.length; offset += MIB) randomBytes(4096).copy(filler, offset)
  writeFileSync(join(directory, 'filler.bin'), filler)
  return packTarball(directory)
}
testLimit(
  t,
  'bytes of a package',
  256 * MIB,
  /more than 256 MiB/,
  (size, t) => installPlugin(t, createTarball(size)),
  slowTestOptions,
)

testLimit(t, "characters of a package's andon object", 65_536, /longer than 65536/, (size, t) => {
  const createManifest = (note) => ({
    apiVersion: 1,
    agent: 'long',
    entry: 'index.ts',
    outputSchema: { description: note },
  })
  return installPlugin(
    t,
    createPluginPackage('long', RUN, {
      andon: createManifest('x'.repeat(size - JSON.stringify(createManifest('')).length)),
    }),
  )
})

async function runInSandbox(t, body, context = testContext(), preamble = '') {
  const directory = createDirectory({
    'index.ts': `${preamble}\nexport async function run(context) { ${body}; return {} }`,
  })
  const { program } = await bundleProgram({ root: directory, directory, entry: 'index.ts' })
  const sandbox = new Sandbox({ label: 'sample', program })
  t.teardown(() => sandbox.close())
  await sandbox.run(context)
  return true
}

/** Returns the source of a `context.fetch` call whose RPC message has `bytes` bytes. */
const createFetchSource = (bytes) => `context.fetch('x'.repeat(${bytes - '[1,"fetch",["",{}]]'.length}))`
const createFetchContext = () => testContext({ fetch: () => new Response() })

testLimit(t, 'bytes of a request', 4 * MIB, /larger than 4 MiB/, (size, t) =>
  runInSandbox(t, `await ${createFetchSource(size)}`, createFetchContext()),
)

testLimit(t, 'bytes of requests that wait', 16 * MIB, /flooded the host/, (size, t) => {
  const requests = [...Array(4).fill(3 * MIB), 2 * MIB, size - 14 * MIB].map(createFetchSource)
  // `context.prompt()` follows all requests and releases their responses, so all are pending at once.
  let release
  const released = new Promise((resolve) => (release = resolve))
  const context = { ...testContext({ fetch: () => released.then(() => new Response()) }), prompt: () => release() }
  return runInSandbox(t, `const all = Promise.all([${requests.join()}]); context.prompt(); await all`, context)
})

testLimit(t, 'requests served at a time', 8, /^8 of 9$/, async (size, t) => {
  let servedCount = 0
  const context = testContext({ fetch: () => new Promise(() => servedCount++) })
  await runInSandbox(t, `for (let i = 0; i < ${size}; i++) context.fetch(''); context.prompt()`, {
    ...context,
    prompt() {},
  })
  await waitUntil(() => servedCount >= 8)
  return servedCount === size || `${servedCount} of ${size}`
})

testLimit(t, 'log lines that are kept', 1000, /further lines are dropped/, async (size, t) => {
  const context = testContext()
  await runInSandbox(t, `for (let i = 1; i <= ${size}; i++) console.log(i)`, context)
  return context.logs.at(-1).message === `${size}` || context.logs.at(-1).message
})

testLimit(t, 'characters of a log line', 8192, /^8192 of 8193$/, async (size, t) => {
  const context = testContext()
  await runInSandbox(t, `console.log('x'.repeat(${size}))`, context)
  const { length } = context.logs[0].message
  return length === size || `${length} of ${size}`
})

t.test('a sandbox can allocate 200 MiB of heap, but not 300', slowTestOptions, async (t) => {
  const createAllocationSource = (
    mebibytes,
  ) => `const all = Array.from({ length: ${mebibytes} }, () => Array(2 ** 17).fill(0.5))
    await context.detections.summary(); console.log(all.length)`
  await t.resolves(runInSandbox(t, createAllocationSource(200)))
  await t.rejects(runInSandbox(t, createAllocationSource(300)), /ran out of memory/)
})

t.test('loading may take 18 s, and not more than 20', slowTestOptions, async (t) => {
  const loadSlowly = (seconds) =>
    runInSandbox(t, '', testContext(), `await new Promise((go) => setTimeout(go, ${seconds}e3))`)
  await Promise.all([t.resolves(loadSlowly(18)), t.rejects(loadSlowly(21), /took more than 20 s/)])
})

t.test('a stalled download fails at the build timeout', async (t) => {
  const { buildSeconds } = PLUGIN_LIMITS
  t.equal(buildSeconds, 300)
  t.teardown(() => Object.assign(PLUGIN_LIMITS, { buildSeconds }))
  Object.assign(PLUGIN_LIMITS, { buildSeconds: 3 })
  const { url } = await startServer(t, () => {})
  await t.rejects(runBuildTask('buildPlugin', { spec: `${url}/plugin.tgz` }), {
    name: 'InstallError',
    message: /more than 3 s/,
  })
})
