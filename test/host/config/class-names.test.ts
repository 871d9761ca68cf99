import t from 'tap'
import { runAndon } from '../../support/cli.ts'
import { createTestSettings, startHost } from '../../support/host.ts'

async function runCheck(t, agentsText, policy = {}) {
  const files = { 'agents.yaml': `use_case_id: line\n${agentsText}`, 'policy_fallback.json': JSON.stringify(policy) }
  const { settings } = await createTestSettings(t, { files })
  const { code, stdout, stderr } = await runAndon(['check'], { env: settings })
  t.equal(code, 0, stderr)
  return stdout.split('\nNotes\n')[1]?.trim().split(/\n */) ?? []
}

t.test('andon check reports a missing class, a null threshold and two spellings', async (t) => {
  const notes = await runCheck(
    t,
    'policy: { defect_classes: [Rupture, Hot Spot], non_actionable_classes: [Good], alert_threshold: }',
    {
      thresholds: { Rupure: { alert_above: 0.5 }, hot_spot: { alert_above: null }, Good: { alert_above: 0 } },
    },
  )
  t.match(notes, [
    /agents.yaml:2:\d+: policy.alert_threshold is null, so the default applies/,
    /policy_fallback.json:1:\d+: thresholds.hot_spot.alert_above is null/,
    '"Hot Spot" and "hot_spot" are spellings of one class',
    'thresholds names "Rupure", which is not in policy.defect_classes; the nearest name is "Rupture"',
  ])
  t.equal(notes.length, 4)
})

t.test('a key that a custom agent can read is not reported as unused', async (t) => {
  const agentsText =
    'use_case_id: line\npolicy: { zone: a }\nother: 1\nagent_registry: [{ name: mine, module: MODULE }]'
  const listUnusedKeys = async (module) => {
    const files = { 'agents.yaml': agentsText.replace('MODULE', module), 'policy_fallback.json': '{"extra": 1}' }
    const { logs } = await startHost(t, { files, modules: { custom: { run: () => ({}) } } })
    return logs.flatMap(({ msg }) => msg.split('have no effect: ')[1] ?? [])
  }
  t.strictSame(await listUnusedKeys('"builtin:evidence"'), ['policy.zone, other', 'extra'])
  t.strictSame(await listUnusedKeys('custom'), ['other'])
})

t.test('YAML identifiers keep their characters, also behind an alias or a merge key', async (t) => {
  const text = `
use_case_id: 1.10
names: &names [010, 1.10, no, 0x1F, 12:30, null]
base: &base { non_actionable_classes: [off] }
policy: { <<: *base, critical_classes: *names, alert_threshold: 0.50 }
agent_registry: [{ name: echo, module: echo, required: yes }]
echo: { 007: 010, on: true }`
  const echo = { run: ({ config, agentConfig }) => ({ ...config.policy, agentConfig }) }
  const { api } = await startHost(t, { files: { 'agents.yaml': text }, modules: { echo } })
  const { use_case_id, extra_agents } = await api.run()
  t.equal(use_case_id, '1.10')
  t.strictSame(extra_agents.echo, {
    non_actionable_classes: ['off'],
    critical_classes: ['010', '1.10', 'no', '0x1F', '12:30', 'null'],
    alert_threshold: 0.5,
    agentConfig: { '007': '010', on: true },
  })
})

t.test('an exact class name takes precedence if the configuration distinguishes two spellings', async (t) => {
  const files = {
    'agents.yaml': 'use_case_id: line\npolicy: { critical_classes: [Dent], non_actionable_classes: [dent] }',
    'policy_fallback.json': JSON.stringify({ actions: { DENT: 'HALT', Chip: 'STOP', chip: 'REPAIR' } }),
  }
  const { api } = await startHost(t, { files })
  const getAction = async (label) =>
    (await api.run({ detections: [{ label, confidence: 0.9 }] })).ticket.recommended_action
  const expected = { Dent: 'HALT', dent: 'MONITOR', DeNt: 'HALT', Chip: 'STOP', chip: 'REPAIR', CHIP: 'STOP' }
  for (const [label, action] of Object.entries(expected)) t.equal(await getAction(label), action, label)
})
