import { execFileSync } from 'node:child_process'
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { resolvePackagePath } from '../../../core/util/package.ts'
import { CLI_PATH, runAndon, spawnHost, startNode } from '../../support/cli.ts'
import { createPluginPackage } from '../../support/plugins.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

t.test('a plugin from plugin new can be tested, added to a running host, listed and removed', async (t) => {
  const { api, settings } = await spawnHost(t)
  const options = { cwd: createTempDirectory(), env: { DATA_DIR: settings.DATA_DIR } }
  t.equal((await api.run()).extra_agents, undefined)

  t.match(await runAndon(['plugin', 'new', 'Andon-Plugin-Tally'], options), {
    code: 0,
    stdout: /andon-plugin-tally[^]*add \.\/Andon-Plugin-Tally\n/,
  })
  const [, printedArgument] = /plugin add (.*)/.exec((await runAndon(['plugin', 'new', "Line's own"], options)).stdout)!
  t.equal(execFileSync('sh', ['-c', `printf '[%s]' ${printedArgument}`], { encoding: 'utf8' }), "[./Line's own]")
  const testResult = await runAndon(['plugin', 'test', 'Andon-Plugin-Tally'], options)
  t.match(testResult, { code: 0, stderr: /^debug: Counted \d+ detections\n$/ })
  t.match(JSON.parse(testResult.stdout), { by_class: [{ label: 'Rupture' }], recommendation: 'HALT_PIPELINE' })

  const addProcess = startNode([CLI_PATH, 'plugin', 'add', 'Andon-Plugin-Tally'], options)
  addProcess.child.stdin.end('y\n')
  const { stdout } = await addProcess.exited
  t.match(stdout, /read the detections of each run[^]*read the output of the agent "policy"/)
  t.match(stdout, `Data directory: ${settings.DATA_DIR}\nThe running host has loaded the change.`)

  const output = {
    summary: '1 detections at 0.8 or more',
    by_class: [{ label: 'Rupture', count: 1 }],
    recommendation: 'HALT_PIPELINE',
  }
  const { run_id: runId, extra_agents: extraAgents } = await api.run()
  t.strictSame(extraAgents, { tally: output })
  t.strictSame((await api.get('/agents/outputs/tally')).body.runs[runId].output, output)
  const file = join(settings.DATA_DIR, 'output/tally.json')
  const record = await waitUntil(() => existsSync(file) && JSON.parse(readFileSync(file, 'utf8')).runs[runId])
  t.strictSame(record.output, output)

  writeFileSync(join(options.cwd, 'rows.csv'), 'label,confidence\nRupture,0.9')
  t.match((await runAndon(['run', 'rows.csv'], options)).stdout, /tally +1 detections/, 'andon run uses it too')
  t.match(JSON.parse((await runAndon(['plugin', 'list', '--json'], options)).stdout), [{ agent: 'tally', fault: null }])
  t.match(
    (await runAndon(['plugin', 'remove', 'tally'], options)).stdout,
    /Removed andon-plugin-tally@0.1.0[^]*loaded the change/,
  )
  t.equal((await api.run()).extra_agents, undefined)

  const packOptions = { cwd: join(options.cwd, 'Andon-Plugin-Tally'), encoding: 'utf8' } as const
  const [{ files }] = JSON.parse(execFileSync('npm', ['pack', '--dry-run', '--json'], packOptions))
  t.same(files.map(({ path }) => path).toSorted(), [
    'README.md',
    'andon.d.ts',
    'index.ts',
    'package.json',
    'tsconfig.json',
  ])
})

t.test('a plugin from plugin new type-checks against its generated andon.d.ts, without dependencies', async (t) => {
  const cwd = createTempDirectory()
  await runAndon(['plugin', 'new', 'typed'], { cwd })
  const tscPath = resolvePackagePath('node_modules/typescript/bin/tsc')
  const checkTypes = () => startNode([tscPath, '--project', 'typed'], { cwd }).exited
  t.hasStrict(await checkTypes(), { code: 0, stdout: '' })

  const source = `import type { AgentContext } from './andon.js'
    export const getThreshold = (context: AgentContext): string => context.config.policy.alert_threshold`
  writeFileSync(join(cwd, 'typed/invalid.ts'), source)
  t.match((await checkTypes()).stdout, /invalid\.ts.*Type 'number' is not assignable to type 'string'/)
})

t.test('plugin new rejects a non-empty directory, and an agent name that is in use', async (t) => {
  const cwd = createTempDirectory({ 'used/notes.txt': 'mine' })
  t.match(await runAndon(['plugin', 'new', 'used'], { cwd }), { code: 1, stderr: /not empty/ })
  t.match(await runAndon(['plugin', 'new', 'ticket'], { cwd }), { code: 1, stderr: /taken by builtin:ticketing/ })
})

t.test('plugin test accepts detections, settings and stub outputs, and reports where a plugin threw', async (t) => {
  const source = `export async function run({ detections, agentConfig, upstreamResults }) {
    if (agentConfig.fail) throw new Error('on purpose')
    return { rows: await detections.list(), agentConfig, other: upstreamResults.other, priority: upstreamResults.ticketing.priority }
  }`
  const directory = createPluginPackage('echo', source, {
    andon: { dependsOn: ['other', 'ticketing'], permissions: { detections: true } },
  })
  const cwd = createTempDirectory({ 'rows.csv': 'Label;Confidence\nRupture;0,9' })
  const flags = ['--input', 'rows.csv', '--config', '{limit: 3}', '--upstream', '{other: {a: 1}}']
  t.strictSame(JSON.parse((await runAndon(['plugin', 'test', directory, ...flags], { cwd })).stdout), {
    rows: [{ label: 'Rupture', confidence: 0.9 }],
    agentConfig: { limit: 3 },
    other: { a: 1 },
    priority: 'HIGH',
  })
  t.match(await runAndon(['plugin', 'test', directory, '--config', 'fail: true'], { cwd }), {
    code: 1,
    stdout: /^$/,
    stderr: /andon-plugin-echo@1.0.0 threw Error: on purpose, at .*index\.ts:2:33/,
  })
})

t.test('plugin test names --config when a required setting is missing', async (t) => {
  const directory = createPluginPackage('needy', 'export const run = ({ agentConfig }) => agentConfig', {
    andon: { configSchema: { type: 'object', required: ['limit'] } },
  })
  t.match(await runAndon(['plugin', 'test', directory]), { code: 1, stderr: /which --config gives: .*limit/ })
  t.strictSame(JSON.parse((await runAndon(['plugin', 'test', directory, '--config', 'limit: 3'])).stdout), { limit: 3 })
})

t.test('plugin add and plugin test grant nothing without a confirmation', async (t) => {
  const directory = createPluginPackage('reader', 'export const run = () => ({})', {
    andon: { permissions: { secrets: ['SOME_TOKEN'] } },
  })
  const env = { DATA_DIR: createTempDirectory() }
  for (const [command, answer] of [
    ['add', ''],
    ['add', 'n\n'],
    ['test', ''],
  ]) {
    const running = startNode([CLI_PATH, 'plugin', command, directory], { env })
    running.child.stdin.end(answer)
    t.match(await running.exited, { code: 1, stderr: /not granted.*--yes/ })
  }
  t.match((await runAndon(['plugin', 'list'], { env })).stdout, /No plugins are installed/)
})

t.test('with an agent_registry, plugin add prints the entry that makes it run', async (t) => {
  const registry = 'use_case_id: test\nagent_registry:\n  - { name: policy, module: builtin:policy }\n'
  const env = {
    DATA_DIR: createTempDirectory(),
    USE_CASE_CONFIGS_DIR: createTempDirectory({ 'agents.yaml': registry }),
  }
  const directory = createPluginPackage('late', 'export const run = () => ({})', { andon: { dependsOn: ['policy'] } })
  const { stdout } = await runAndon(['plugin', 'add', directory, '--yes'], { env })
  t.match(stdout, /No host is running/)
  writeFileSync(join(env.USE_CASE_CONFIGS_DIR, 'agents.yaml'), registry + stdout.slice(stdout.indexOf('  - name:')))
  t.match((await runAndon(['check'], { env })).stdout, '2. late (plugin:andon-plugin-late), after policy')
  t.match(await runAndon(['plugin', 'remove', 'late'], { env }), { code: 1, stderr: /remove that entry first/ })
})
