import t from 'tap'
import { startHost } from '../../support/host.ts'

const AGENTS = 'use_case_id: test\npolicy:\n  alert_threshold: 0.2\n  critical_classes:\n    - Dent\n'
const POLICY = '{\n  "actions": {\n    "Dent": "REWORK",\n    "Crack": "HALT"\n  }\n}\n'
const BATCH = { detections: ['Dent', 'Crack'].map((label) => ({ label, confidence: 0.3 })) }
const startWithFiles = (t, agents, policy) =>
  startHost(t, { files: { 'agents.yaml': agents, 'policy_fallback.json': policy } })

for (const [variant, transformText] of Object.entries({
  'with CR line ends': (text) => text.replaceAll('\n', '\r'),
  'with no-break spaces': (text) => text.replaceAll(' ', '\u00a0'),
  'with no-break spaces as indentation': (text) => text.replaceAll('  ', '\u00a0\u00a0'),
  'with spaces around an action': (text) => text.replace('HALT', ' HALT '),
})) {
  t.test(`the rules are the same ${variant}`, async (t) => {
    const { api } = await startWithFiles(t, transformText(AGENTS), transformText(POLICY))
    t.match(await api.run(BATCH), { routing: { severity: 'HIGH' }, policy: { recommendation: /HALT/ } })
  })
}

t.test('an empty policy file is rejected, instead of making every action MONITOR', async (t) => {
  for (const text of ['', '\uFEFF \r\n'])
    await t.rejects(startWithFiles(t, AGENTS, text), /policy_fallback.json: it is empty/)
})

t.test('the error for a policy file with a comment says that JSON has no comments', async (t) => {
  await t.rejects(startWithFiles(t, AGENTS, `// Line 1\n${POLICY}`), /JSON cannot have comments/)
})

t.test('a file with 1,000 YAML errors reports only 20 issues', async (t) => {
  const { issues } = await startWithFiles(t, '@a: b: c\n'.repeat(1000), POLICY).catch((error) => error)
  t.equal(issues.length, 20)
})
