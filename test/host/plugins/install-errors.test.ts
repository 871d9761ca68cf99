import t from 'tap'
import { runAndon } from '../../support/cli.ts'
import { packTarball, startRegistry } from '../../support/npm-registry.ts'
import { createDirectory, createPluginPackage } from '../../support/plugins.ts'
import { createAgentsFile } from '../../support/receiver.ts'

const EMPTY_AGENT = 'export const run = () => ({})'

t.test('a plugin cannot be granted the signing key of a webhook', async (t) => {
  const source = `export const run = (context) => ({ key: [...context.secret('HOOK_KEY')] })`
  const plugin = createPluginPackage('reader', source, { andon: { permissions: { secrets: ['HOOK_KEY'] } } })
  const cwd = createDirectory({ 'batch.json': '[]' })
  const runWithConfig = (keys, ...args) =>
    runAndon(args, {
      cwd,
      env: { USE_CASE_CONFIGS_DIR: createDirectory(createAgentsFile(keys)), HOOK_KEY: 'signing-key' },
    })
  // Neither command sends a webhook request.
  const signing = { webhooks: [{ url: 'https://mes.invalid/', secret_env: 'HOOK_KEY' }] }
  const expectedError = /HOOK_KEY is the secret_env of a webhook, which cannot be granted/

  t.match(await runWithConfig(signing, 'plugin', 'add', plugin, '--yes'), { code: 1, stderr: expectedError })
  t.match(await runWithConfig({}, 'plugin', 'add', plugin, '--yes'), { code: 0 })
  const { errors, extra_agents } = JSON.parse((await runWithConfig(signing, 'run', 'batch.json', '--json')).stdout)
  t.match(
    errors,
    [{ agent: 'reader', message: expectedError }],
    'a webhook that is configured after the grant also blocks it',
  )
  t.same(extra_agents, { reader: {} })
})

t.test('plugin test explains a mistyped directory, a missing entry and an undeclared dependency', async (t) => {
  const registry = await startRegistry(t)
  registry.publish(createDirectory({ 'package.json': { name: 'taly', version: '1.0.0' } }))
  const cases = [
    ['taly', /directory "taly" does not exist, so the name was resolved as a registry package/],
    [
      packTarball(createPluginPackage('unbuilt', EMPTY_AGENT, { andon: { entry: 'dist/index.js' } })),
      /its entry "\.\/dist\/index\.js" is not in the package; check andon\.entry/,
    ],
    [
      createPluginPackage('peer', `import 'helper'; ${EMPTY_AGENT}`, {
        packageJson: { peerDependencies: { helper: '1' } },
      }),
      /index\.ts:1:8: Could not resolve "helper"; list its package in dependencies/,
    ],
  ]
  for (const [spec, stderr] of cases) {
    t.match(await runAndon(['plugin', 'test', spec], { cwd: createDirectory(), env: registry.env }), {
      code: 1,
      stderr,
    })
  }
})
