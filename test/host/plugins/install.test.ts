import { execFileSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import t from 'tap'
import { CLI_PATH, runAndon, startNode } from '../../support/cli.ts'
import { RUPTURE, startHost } from '../../support/host.ts'
import { packTarball, startRegistry } from '../../support/npm-registry.ts'
import { createDirectory, createPluginPackage, startPluginHost, startServer } from '../../support/plugins.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { interceptTimeouts } from '../../support/timeouts.ts'
import { waitUntil } from '../../support/wait-until.ts'

const createVersionedPlugin = (agent, version, options = {}) =>
  createPluginPackage(agent, `export const run = () => ({ version: '${version}' })`, { version, ...options })

async function startFixture(t) {
  const registry = await startRegistry(t)
  const host = await startPluginHost(t)
  const options = {
    cwd: createTempDirectory(),
    env: { ...registry.env, TMPDIR: createTempDirectory(), DATA_DIR: host.settings.DATA_DIR },
  }
  const runPluginCommand = (...args) => runAndon(['plugin', ...args], options)
  const runAndGetOutputs = async () => (await host.api.run()).extra_agents
  return { ...host, registry, options, runPluginCommand, runAndGetOutputs }
}

t.test('plugin add installs from every type of source, with dependencies and without running scripts', async (t) => {
  const { registry, options, runPluginCommand, runAndGetOutputs } = await startFixture(t)
  const markerDirectory = createTempDirectory()
  const hooks = ['preinstall', 'install', 'postinstall', 'prepare', 'prepack', 'prepublish', 'build']
  const scripts = Object.fromEntries(hooks.map((hook) => [hook, `touch ${join(markerDirectory, hook)}`]))
  const createLibrary = (name, source, dependencies = {}) =>
    createDirectory({ 'package.json': { name, version: '1.0.0', scripts, dependencies }, 'index.js': source })
  registry.publish(createLibrary('deep', `exports.base = 40; exports.fail = () => { throw new Error('deep') }`))
  registry.publish(createLibrary('helper', `exports.answer = require('deep').base + 2`, { deep: '1' }))
  const createDependentPlugin = (agent) =>
    createPluginPackage(agent, `import { answer } from 'helper'\nexport const run = () => ({ answer })`, {
      packageJson: { scripts, dependencies: { helper: '^1.0.0' }, devDependencies: { unpublished: '1' } },
    })

  const repository = createDependentPlugin('git')
  const identity = ['-c', 'user.name=test', '-c', 'user.email=test@example.com']
  for (const command of ['init -q', 'add .', 'commit -qm first']) {
    execFileSync('git', [...identity, ...command.split(' ')], { cwd: repository })
  }
  registry.publish(createDependentPlugin('named'))
  const specs = [
    createDependentPlugin('directory'),
    packTarball(createDependentPlugin('tarball')),
    `git+${pathToFileURL(repository).href}`,
    'andon-plugin-named',
  ]
  // The installs run concurrently, to check that none overwrites another's change.
  for (const result of await Promise.all(specs.map((spec) => runPluginCommand('add', spec, '--yes')))) {
    t.match(result, { code: 0, stderr: /^$/ })
  }

  const packed = /andon plugin (add .*)/.exec(
    (await runPluginCommand('pack', createDependentPlugin('packed'))).stdout,
  )![1]!
  const requestCount = registry.requests.length
  t.match(await runPluginCommand(...packed.split(' '), '--yes'), { code: 0, stderr: /^$/ })
  const answer = { answer: 42 }
  t.strictSame(await runAndGetOutputs(), {
    directory: answer,
    tarball: answer,
    git: answer,
    named: answer,
    packed: answer,
  })
  t.equal(registry.requests.length, requestCount, 'a packed plugin needs no registry')
  t.strictSame(readdirSync(markerDirectory), [])
  t.strictSame(readdirSync(options.env.TMPDIR), [])
})

t.test("a plugin directory's node_modules is used only if its versions satisfy the dependencies", async (t) => {
  const { registry, runPluginCommand, runAndGetOutputs } = await startFixture(t)
  const createHelperFiles = (version, prefix = '') => ({
    [`${prefix}package.json`]: { name: 'helper', version },
    [`${prefix}index.js`]: `exports.version = '${version}'`,
  })
  registry.publish(createDirectory(createHelperFiles('2.0.0')))
  const source = `import { version } from 'helper'\nexport const run = () => ({ version })`
  for (const [agent, range] of Object.entries({ fitting: '^1.0.0', linked: 'file:../helper', stale: '^2.0.0' })) {
    t.strictSame(registry.requests, [])
    const files = createHelperFiles('1.2.0', 'node_modules/helper/')
    await runPluginCommand(
      'add',
      createPluginPackage(agent, source, { files, packageJson: { dependencies: { helper: range } } }),
      '--yes',
    )
  }
  t.strictSame(await runAndGetOutputs(), {
    fitting: { version: '1.2.0' },
    linked: { version: '1.2.0' },
    stale: { version: '2.0.0' },
  })
})

t.test('--integrity is verified for every tarball source, and rejected if malformed or unverifiable', async (t) => {
  const { registry, runPluginCommand, admin, runAndGetOutputs } = await startFixture(t)
  const directory = createVersionedPlugin('hashed', '1.0.0')
  const bytes = registry.publish(directory)
  const file = join(createTempDirectory({ 'hashed.tgz': bytes }), 'hashed.tgz')
  const tarballServer = await startServer(t, (_request, response) => response.end(bytes))
  const computeSha256 = (content) => createHash('sha256').update(content).digest('base64')
  const add = (spec, integrity) => runPluginCommand('add', spec, '--yes', '--integrity', integrity)
  const sources = [file, `${tarballServer.url}/hashed.tgz`, 'andon-plugin-hashed']
  const assertRejected = (stderr, pairs) =>
    Promise.all(pairs.map(async ([spec, hash]) => t.match(await add(spec, hash), { code: 1, stderr }, spec)))

  await assertRejected(
    /tampered with/,
    sources.map((spec) => [spec, `sha256-${computeSha256('other')}`]),
  )
  const unhashable = [directory, `file:${directory}`, `git+${pathToFileURL(directory).href}`]
  await assertRejected(
    /has no integrity to check/,
    unhashable.map((spec) => [spec, computeSha256(bytes)]),
  )
  await assertRejected(/not a whole SHA-256/, [
    [file, 'nonsense'],
    [file, ''],
  ])
  t.equal((await admin.post('/api/plugins', { spec: file, integrity: 'nonsense', approve: true })).status, 422)
  t.equal(await runAndGetOutputs(), undefined)

  for (const spec of sources) t.match(await add(spec, `sha256-${computeSha256(bytes)}`), { code: 0 }, spec)
  t.strictSame(await runAndGetOutputs(), { hashed: { version: '1.0.0' } })
})

t.test("a packed plugin's stack traces still point into its source", async (t) => {
  const { runPluginCommand, api } = await startFixture(t)
  const files = { 'lib/fail.ts': `type Unused = 1\nexport function fail() {\n  throw new Error('packed')\n}` }
  await runPluginCommand(
    'pack',
    createPluginPackage('traced', `export { fail as run } from './lib/fail.ts'`, { files }),
  )
  await runPluginCommand('add', 'andon-plugin-traced-1.0.0.tgz', '--yes')
  t.match((await api.run()).error, /threw Error: packed, at .*\(lib\/fail\.ts:3:9\)/)
})

t.test('runs in flight keep their version through an upgrade, a rollback and a removal', async (t) => {
  // The first run waits for four commands, which may exceed the agent timeout.
  interceptTimeouts(t, 30)
  const pendingResponses = []
  const gate = await startServer(t, (_request, response) => pendingResponses.push(response))
  const { host, logs, runPluginCommand, add } = await startFixture(t)
  // Each run blocks in the `gate` agent, so it calls `subject` only after the lock has changed.
  const blockingSource = `export const run = async ({ fetch }) => (await fetch('${gate.url}')).json()`
  await add(createPluginPackage('gate', blockingSource, { andon: { permissions: { http: [gate.endpoint] } } }))
  const createSubjectPlugin = (version) => createVersionedPlugin('subject', version, { andon: { dependsOn: ['gate'] } })
  await add(createSubjectPlugin('1.0.0'))

  const runs = []
  const startRun = async () => {
    runs.push(host.run(RUPTURE))
    await waitUntil(() => pendingResponses.length === runs.length)
  }
  await startRun()
  t.match(
    await runPluginCommand('add', createSubjectPlugin('2.0.0')),
    { code: 0, stdout: /returns to 1.0.0[^]*loaded the change/ },
    'no new grants',
  )
  await startRun()
  t.match(
    (await runPluginCommand('rollback', 'subject')).stdout,
    /Rolled back to andon-plugin-subject@1.0.0, from 2.0.0/,
  )
  await startRun()
  t.match(await runPluginCommand('remove', 'gate'), { code: 1, stderr: /the agent "subject" depends on "gate"/ })
  t.match(await runPluginCommand('remove', 'andon-plugin-subject'), { code: 0 })
  await startRun()
  for (const response of pendingResponses) response.end('{}')
  const versions = (await Promise.all(runs)).map(({ status, extra_agents }) => [status, extra_agents.subject?.version])
  t.strictSame(
    versions,
    ['1.0.0', '2.0.0', '1.0.0', undefined].map((version) => ['completed', version]),
  )
  const logged = logs.filter(({ msg }) => msg.startsWith('Installed plugins: '))
  t.strictSame(
    logged.map(({ msg }) => /subject@([\d.]+)/.exec(msg)?.[1]),
    [undefined, '1.0.0', '2.0.0', '1.0.0', undefined],
    'the log has each change once',
  )
})

t.test('a failed, tampered or interrupted install names the cause and leaves the old version', async (t) => {
  const { registry, options, runPluginCommand, runAndGetOutputs, add, settings } = await startFixture(t)
  await add(createVersionedPlugin('kept', '1.0.0'))
  const lockFile = join(settings.DATA_DIR, 'plugins/lock.json')
  const lock = readFileSync(lockFile, 'utf8')
  const createUpgrade = (source, pluginOptions = {}) =>
    createPluginPackage('kept', source, { version: '2.0.0', ...pluginOptions })

  const outside = createDirectory({
    'secret.json': { key: 'outside' },
    'package.json': { name: 'out', version: '1.0.0' },
  })
  const linked = createUpgrade(`import key from './link.json'; export const run = () => key`)
  symlinkSync(join(outside, 'secret.json'), join(linked, 'link.json'))
  registry.publish(
    createDirectory({ 'package.json': { name: 'sly', version: '1.0.0', dependencies: { out: `file:${outside}` } } }),
  )
  const otherServer = await startServer(t)
  const createUpgradeWithDependencies = (dependencies) =>
    createUpgrade('export const run = () => ({})', { packageJson: { dependencies } })
  const bytes = readFileSync(packTarball(createVersionedPlugin('kept', '2.0.0')))
  const damaged = createTempDirectory({
    'cut.tgz': bytes.subarray(0, -40),
    'flipped.tgz': bytes.map((byte, index) => (index === bytes.length - 6 ? ~byte : byte)),
  })
  registry.publish(createVersionedPlugin('kept', '2.0.0'))
  registry.serve = (_bytes, response) => response.end(readFileSync(packTarball(createVersionedPlugin('kept', '6.6.6'))))

  const cases = [
    [[createUpgrade('export const run = (')], /does not build:\n {2}- index\.ts:1:21: Unexpected end of file/],
    [
      [createUpgrade(`import fs from 'node:fs'; export const run = () => fs`)],
      /index\.ts:1:16: "node:fs" is unsupported/,
    ],
    [
      [createUpgrade(`import key from '${outside}/secret.json'; export const run = () => key`)],
      /is outside the plugin directory/,
    ],
    [
      [createUpgrade(`import it from '${otherServer.url}/it.js'; export const run = it`)],
      /index\.ts:1:16: .*from a URL/,
    ],
    [[linked], /is outside the plugin directory/],
    [[packTarball(linked)], /Could not resolve "\.\/link\.json"/],
    [[createUpgradeWithDependencies({ out: `file:${outside}` })], /only on packages of the registry/],
    [[createUpgradeWithDependencies({ sly: '1' })], /only on packages of the registry/],
    [[createUpgradeWithDependencies({ far: `${otherServer.url}/far.tgz` })], /only on packages of the registry/],
    [[createUpgradeWithDependencies({ absent: '1' })], /the plugin's dependencies: 404/],
    [[createUpgrade(`throw new Error('at load')\nexport const run = 1`)], /failed to start: it threw Error: at load/],
    [[createUpgrade('export const walk = () => ({})')], /does not export a function named run/],
    [[join(damaged, 'cut.tgz')], /truncated|damaged/],
    [[join(damaged, 'flipped.tgz')], /damaged/],
    [
      [packTarball(createVersionedPlugin('kept', '2.0.0')), '--integrity', `sha512-${'A'.repeat(86)}==`],
      /tampered with/,
    ],
    [['andon-plugin-kept'], /tampered with/],
    [['andon-plugin-unknown'], /Cannot get andon-plugin-unknown: 404/],
    [[`${registry.url.replace('//', '//me:hunter2@')}none.tgz?token=hunter2`], /^(?!.*hunter2).*404/s],
  ]
  for (let index = 0; index < cases.length; index += 3) {
    const chunk = cases.slice(index, index + 3)
    await Promise.all(
      chunk.map(async ([args, stderr]) =>
        t.match(await runPluginCommand('add', ...args, '--yes'), { code: 1, stderr }),
      ),
    )
  }
  t.strictSame(otherServer.requests, [])

  const requested = new Promise(
    (resolve) => (registry.serve = (start, response) => resolve(response.write(start.subarray(0, 50)))),
  )
  const interrupted = startNode([CLI_PATH, 'plugin', 'add', 'andon-plugin-kept', '--yes'], options)
  await requested
  await interrupted.stop('SIGKILL')
  await waitUntil(() => readdirSync(options.env.TMPDIR).length === 0)

  t.equal(readFileSync(lockFile, 'utf8'), lock)
  t.strictSame(await runAndGetOutputs(), { kept: { version: '1.0.0' } })

  // Simulates an install that was killed while it held the file lock, after it wrote the bundle.
  const bundles = join(settings.DATA_DIR, 'plugins/bundles')
  mkdirSync(`${bundles}.lock`)
  writeFileSync(join(bundles, 'orphan.json'), '{')
  await add(createVersionedPlugin('kept', '3.0.0'))
  t.strictSame(await runAndGetOutputs(), { kept: { version: '3.0.0' } })
  t.equal(existsSync(join(bundles, 'orphan.json')), false)
})

t.test('a bundle or lock that was altered fails only its agent, until a rollback', async (t) => {
  const { host, settings, add, runPluginCommand } = await startFixture(t)
  await add(createVersionedPlugin('altered', '1.0.0'))
  await add(createVersionedPlugin('altered', '2.0.0'))
  await host.close()
  const bundles = join(settings.DATA_DIR, 'plugins/bundles')
  for (const file of readdirSync(bundles).map((name) => join(bundles, name))) {
    writeFileSync(file, readFileSync(file, 'utf8').replaceAll('2.0.0', '6.6.6'))
  }
  const { api } = await startHost(t, { settings })
  t.match(await api.run(), {
    ticket: { priority: 'HIGH' },
    errors: [{ agent: 'altered', message: /fails the integrity check/ }],
  })
  t.match((await api.get('/api/plugins')).body, [{ agents: [{ state: 'failing', last_error: /tampered/ }] }])
  t.match((await runPluginCommand('list')).stdout, /tampered/)
  await runPluginCommand('rollback', 'altered')
  t.strictSame((await api.run()).extra_agents, { altered: { version: '1.0.0' } })

  const lockFile = join(settings.DATA_DIR, 'plugins/lock.json')
  writeFileSync(lockFile, readFileSync(lockFile, 'utf8').replace('"permissions": {}', '"permissions": {"llm": true}'))
  t.match((await api.run()).error, /grants in the lock are not those of its bundle/)
})

t.test(
  'the plugin routes require an admin, the approval of each new grant, and a registry without conflicts',
  async (t) => {
    const { api, admin, add } = await startFixture(t)
    const createPluginWithGrants = (version, permissions) =>
      createVersionedPlugin('rest', version, { packageJson: { name: '@acme/rest' }, andon: { permissions } })
    const spec = createPluginWithGrants('1.0.0', { state: true })
    t.equal((await api.post('/api/plugins', { spec, approve: true })).status, 401)
    const {
      status,
      body: { grants },
    } = await admin.post('/api/plugins', { spec })
    t.match([status, grants], [409, [/the block "rest"/, 'keep its own state']])
    t.match(await admin.post('/api/plugins', { spec, approve: grants }), { status: 201, body: { version: '1.0.0' } })
    const upgradeResponse = await admin.post('/api/plugins', {
      spec: createPluginWithGrants('2.0.0', { state: true, llm: true }),
      approve: grants,
    })
    t.strictSame([upgradeResponse.status, upgradeResponse.body.grants], [409, ["use the host's model"]])
    t.match((await api.get('/api/plugins')).body, [{ name: '@acme/rest', agents: [{ state: 'idle', processes: 0 }] }])
    await api.run()
    t.match((await api.get('/api/plugins')).body, [
      { agents: [{ state: 'ok', processes: 1, calls: 1, up_to_date: true }] },
    ])

    await t.rejects(add(createVersionedPlugin('Rest', '1.0.0')), /"Rest" is taken by plugin:@acme\/rest/)
    await t.rejects(add(createVersionedPlugin('ticket', '1.0.0')), /taken by builtin:ticketing/)
    await t.rejects(add(createVersionedPlugin('router', '1.0.0')), /reserved/)
    await t.rejects(
      add(createVersionedPlugin('needy', '1.0.0', { andon: { dependsOn: ['absent'] } })),
      /depends on the agent "absent"/,
    )
    await add(createVersionedPlugin('second', '1.0.0', { andon: { dependsOn: ['rest'] } }))
    const circular = createVersionedPlugin('rest', '2.0.0', {
      packageJson: { name: '@acme/rest' },
      andon: { dependsOn: ['second'] },
    })
    await t.rejects(add(circular), /makes a cycle/)

    t.equal((await admin.post('/api/plugins/second/rollback')).status, 409)
    t.equal((await api.request('DELETE', '/api/plugins/second')).status, 401)
    t.equal((await admin.request('DELETE', '/api/plugins/second')).status, 204)
    t.equal((await admin.request('DELETE', '/api/plugins/%40acme%2Frest')).status, 204)
    t.equal((await admin.request('DELETE', '/api/plugins/second')).status, 404)
  },
)
