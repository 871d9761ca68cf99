import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { createHost } from '../../../host/index.ts'
import { runAndon } from '../../support/cli.ts'
import { createRegistryFile, createTestSettings, RUPTURE, startHost } from '../../support/host.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

async function getStartupError(t, options) {
  const { settings } = await createTestSettings(t, options)
  return createHost({ settings }).then(
    (host) => host.close(),
    ({ message }) => message,
  )
}

t.test('andon check lists all invalid settings together', async (t) => {
  const env = {
    PORT: 'http',
    MQTT_QOS: 3,
    MQTT_DISABLED: 'maybe',
    LLM_MODE: 'gpt',
    STORAGE_SERVICE_URL: 'u:pw@storage',
    HOST: '0.0.0.0',
  }
  const { code, stderr } = await runAndon(['check'], { env })
  t.equal(code, 1)
  for (const name of [...Object.keys(env).slice(0, -1), 'MQTT_USERNAME']) t.match(stderr, `  - ${name} `)
  t.notMatch(stderr, /pw@|\n +at /)
})

t.test('settings may be empty, or in any letter case', async (t) => {
  const OUTPUT_DIR = createTempDirectory()
  const settings = {
    DATA_DIR: '',
    OUTPUT_DIR,
    LLM_MODE: 'Fallback',
    LOG_LEVEL: 'WARNING',
    MQTT_DISABLED: 'Yes',
    MQTT_QOS: ' ',
  }
  const { host } = await startHost(t, { settings })
  t.match(host.settings, { DATA_DIR: join(OUTPUT_DIR, '.andon'), LOG_LEVEL: 'warn', MQTT_QOS: 1 })
})

t.test('issues in agents.yaml and the policy file are listed by line and column', async (t) => {
  const files = {
    'agents.yaml': 'use_case_id: x\nanalysis:\n  min_confidence: high\n',
    'policy_fallback.json': '{\n  "min_conf_global": 70\n}',
  }
  const message = await getStartupError(t, { files })
  t.match(message, 'agents.yaml:3:19: analysis.min_confidence must be a number')
  t.match(message, 'policy_fallback.json:2:22: min_conf_global must be <= 1')
  t.match(await getStartupError(t, { files: {} }), /agents.yaml: no such file.*AGENTS_CONFIG_PATH/)
})

t.test('an invalid registry is rejected with an error that names the agent', async (t) => {
  const createEntry = (name, ...depends_on) => ({ name, module: 'builtin:evidence', depends_on })
  const registries = [
    [[createEntry('a'), createEntry('a')], '"a" is a duplicate'],
    [[createEntry('a', 'ghost')], 'unknown agent "ghost"'],
    [[createEntry('a', 'a')], '"a" names the agent itself'],
    [[createEntry('a', 'b'), createEntry('b', 'c'), createEntry('c', 'a')], 'a -> b -> c -> a'],
    [[createEntry('../a')], '"../a" is not valid as a file name'],
    [[createEntry('ticketing'), createEntry('ticket')], '"ticket" and "ticketing"'],
    [[{ name: 'a', module: 'builtin:ghost' }], '"builtin:ghost" of "a" does not load'],
  ]
  for (const [entries, expectedMessage] of registries)
    t.match(await getStartupError(t, { files: createRegistryFile(entries) }), expectedMessage)
})

t.test('configuration files may use YAML 1.1 syntax, a byte order mark and CRLF line endings', async (t) => {
  const yaml = `\uFEFFuse_case_id: x
policy:
base: &base { module: src.agents.evidence_agent, required: yes }
agent_registry:
  - { <<: *base, name: y, min_severity: critical }
  - { <<: *base, name: b, min_severity: critical, required: off }
`
  const files = {
    'agents.yaml': yaml.replaceAll('\n', '\r\n'),
    'policy_fallback.json': '\uFEFF{\r\n\t"default_action": "WAIT"\r\n}',
  }
  const { api } = await startHost(t, { files })
  t.strictSame((await api.run({ detections: [] })).routing.route, ['y'])
})

t.test('an edit applies to the next run, and an invalid edit keeps the last valid configuration', async (t) => {
  const { api, settings, logs } = await startHost(t, { files: { 'agents.yaml': 'use_case_id: one' } })
  const writeConfigFile = (name, text) => writeFileSync(join(settings.USE_CASE_CONFIGS_DIR, name), text)
  writeConfigFile('agents.yaml', 'use_case_id: two')
  writeConfigFile('policy_fallback.json', '{"actions": {"Rupture": "STOP"}}')
  t.match(await api.run(), { use_case_id: 'two', ticket: { recommended_action: 'STOP' } })

  writeConfigFile('agents.yaml', 'use_case_id: [')
  t.match(await api.run(), { use_case_id: 'two', status: 'completed' })
  t.match((await api.get('/ready')).body, { ready: true, config: { state: 'down', detail: /agents.yaml:1/ } })
  t.ok(logs.some(({ msg }) => msg.includes('last good configuration')))

  writeConfigFile('agents.yaml', 'use_case_id: three')
  t.equal((await api.run()).use_case_id, 'three')
  t.equal((await api.get('/ready')).body.config.state, 'ok')
})

t.test('a run keeps the configuration that it began with', async (t) => {
  const resolvers = []
  const modules = {
    gate: { run: () => new Promise((resolve) => resolvers.push(resolve)) },
    echo: { run: ({ agentConfig }) => agentConfig },
  }
  const files = (value) =>
    createRegistryFile([{ name: 'gate' }, { name: 'echo', depends_on: ['gate'] }], { echo: { value } })
  const { host, settings } = await startHost(t, { files: files('old'), modules })
  const first = host.run(RUPTURE)
  await waitUntil(() => resolvers.length === 1)
  writeFileSync(join(settings.USE_CASE_CONFIGS_DIR, 'agents.yaml'), files('new')['agents.yaml'])
  const second = host.run(RUPTURE)
  await waitUntil(() => resolvers.length === 2)
  for (const release of resolvers) release({})
  t.strictSame(
    [(await first).extra_agents.echo, (await second).extra_agents.echo],
    [{ value: 'old' }, { value: 'new' }],
  )
})

t.test('a disabled agent is not loaded, and its dependents are disabled too', async (t) => {
  const files = createRegistryFile([
    { name: 'policy', module: 'builtin:policy' },
    { name: 'absent', enabled_flag: 'ABSENT_ENABLED' },
    { name: 'follower', module: 'builtin:evidence', depends_on: ['absent'] },
  ])
  const { api } = await startHost(t, { files, settings: { ABSENT_ENABLED: 'off' } })
  const { routing, warnings } = await api.run()
  t.strictSame(routing.route, ['policy'])
  t.match(warnings, [/"follower" is off/])
})

t.test('andon check prints the agent order and the unused keys', async (t) => {
  const entries = [
    { name: 'late', module: 'builtin:evidence', depends_on: ['early'] },
    { name: 'early', module: 'builtin:policy' },
  ]
  const files = {
    ...createRegistryFile(entries, { late: { own: 1 }, analysis: { window: 5 }, sql: {} }),
    'policy_fallback.json': '{"bbox_min_size": 4}',
  }
  const { code, stdout } = await runAndon(['check'], {
    env: { USE_CASE_CONFIGS_DIR: createTempDirectory(files), DATA_DIR: createTempDirectory() },
  })
  t.equal(code, 0)
  t.match(stdout, /1\. early .*\n {2}2\. late .*after early/)
  t.match(stdout, 'agents.yaml: these keys have no effect: analysis.window, sql\n')
  t.match(stdout, 'policy_fallback.json: these keys have no effect: bbox_min_size\n')
})
