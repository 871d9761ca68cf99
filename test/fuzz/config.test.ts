import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import * as fc from 'fast-check'
import t from 'tap'
import { stringify } from 'yaml'
import { loadConfig } from '../../host/config/load-config.ts'
import { prepareHost } from '../../host/create-host.ts'
import { parsePackageJson } from '../../plugins/install/manifest.ts'
import { createTempDirectory } from '../support/temp-directory.ts'
import { assertProperty, mutateDocument, mutateText, mutateValues } from './mutations.ts'

const AGENTS = {
  use_case_id: 'test',
  analysis: { min_confidence: 0.5, max_detections_per_run: 5 },
  policy: { critical_classes: ['Rupture'], alert_threshold: 0.7 },
  ticketing: { priority_rules: { critical: { classes: ['Rupture'], confidence_threshold: 0.9 }, low: ['Dent'] } },
  agent_registry: [
    { name: 'policy', module: 'builtin:policy', min_severity: 'low', retries: 1, timeout_seconds: 2 },
    { name: 'mine', module: 'builtin:generic_prompt', depends_on: ['policy'], enabled_flag: 'ON', prompt_section: 'A' },
  ],
  mine: { instructions: 'Count.', max_tokens: 5, output_schema: { type: 'object' } },
  sources: [{ topic: 'line/+', format: 'rows', device: 'cam', window_seconds: 1 }],
  webhooks: [
    { name: 'a', url: 'http://127.0.0.1/', events: ['run.failed'], headers: { a: 'b' }, body: { a: '{{summary}}' } },
  ],
}
const POLICY = {
  thresholds: { Rupture: { alert_above: 0.6 } },
  actions: { Rupture: 'HALT' },
  per_class_thresholds: { Dent: 0.7 },
  min_conf_global: 0.5,
}

for (const [name, texts] of [
  ['agents.yaml', fc.oneof(mutateValues(AGENTS), mutateText(stringify(AGENTS)))],
  ['policy_fallback.json', mutateDocument(POLICY)],
] as const) {
  t.test(`a mutated ${name} gives valid rules, or an error that names the file`, async (t) => {
    const configDirectory = createTempDirectory({ 'agents.yaml': 'use_case_id: test' })
    const setup = await prepareHost({
      settings: { USE_CASE_CONFIGS_DIR: configDirectory, DATA_DIR: createTempDirectory() },
    })
    t.teardown(() => setup.shutdown.run())
    const property = fc.property(texts, async (text) => {
      writeFileSync(join(configDirectory, name), text)
      const config = await loadConfig(setup.configOptions).catch((error) => {
        assert.ok(error.name === 'ConfigError' && error.issues.every((issue) => issue.includes(name)), error)
      })
      if (!config) return
      const { analysis, policy, fallback } = config.shared
      const thresholds = [analysis.min_confidence, policy.alert_threshold, fallback.min_conf_global ?? 0]
      for (const threshold of [...thresholds, ...Object.values(fallback.per_class_thresholds ?? {})]) {
        assert.ok(typeof threshold === 'number' && threshold >= 0 && threshold <= 1)
      }
    })
    await assertProperty(t, 400, property)
  })
}

t.test("a plugin's mutated package.json is parsed, or rejected with InstallError", async (t) => {
  const permissions = { detections: true, http: ['a.example:443', 'config:url'], secrets: ['TOKEN'] }
  const andon = { apiVersion: 1, agent: 'a', entry: 'a.js', dependsOn: ['policy'], permissions, configSchema: {} }
  const property = fc.property(
    mutateDocument({ name: 'a', version: '1.0.0', dependencies: { b: '1' }, andon }),
    (text) => {
      let packageJson
      try {
        packageJson = parsePackageJson(text)
      } catch (error) {
        return assert.equal(error.name, 'InstallError', error)
      }
      assert.match(packageJson.andon.agent, /^[\w-]{1,64}$/)
    },
  )
  await assertProperty(t, 2000, property)
})
