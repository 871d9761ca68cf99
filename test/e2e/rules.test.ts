// Rules that differ from AQH's and that no case file covers. docs/migrating.md lists them for users.
import t from 'tap'
import { startHost } from '../support/host.ts'

const createRows = (count, label, confidence) => Array.from({ length: count }, () => ({ label, confidence }))

async function startRunner(t, agents = {}, policy = {}) {
  const files = {
    'agents.yaml': JSON.stringify({ use_case_id: 'x', ...agents }),
    'policy_fallback.json': JSON.stringify(policy),
  }
  const { api } = await startHost(t, { files })
  return (...rows) => api.run({ detections: rows.flat(2) })
}

t.test('non-actionable classes count only in analysis and evidence', async (t) => {
  const run = await startRunner(t, { policy: { non_actionable_classes: ['Good'] } })
  const clean = await run(createRows(60, 'Good', 0.99))
  t.match(clean, { routing: { severity: 'LOW' }, analysis: { total_detections: 60 } })
  t.match(clean.ticket, { priority: 'LOW', summary: '0 detections found; 0 policy violations.' })
  t.strictSame((await run(createRows(60, 'Good', 0.99), createRows(1, 'Rupture', 0.9))).evidence.unique_labels, [
    'Good',
    'Rupture',
  ])
})

t.test('a label in another spelling is the configured class', async (t) => {
  const run = await startRunner(t)
  const { routing, analysis, warnings } = await run(
    createRows(1, 'rupture', 0.9),
    createRows(1, 'dust', 0.9),
    createRows(1, 'Dust', 0.9),
  )
  t.strictSame([routing.severity, warnings], ['CRITICAL', undefined])
  t.strictSame(analysis.by_class, [
    { label: 'Dust', count: 2 },
    { label: 'Rupture', count: 1 },
  ])
})

t.test('severity counts confident detections, and a tracked object once', async (t) => {
  const run = await startRunner(t)
  const getSeverity = async (...rows) => (await run(...rows)).routing.severity
  const createTrack = (object_id, label = 'Dust') => createRows(60, label, 0.5).map((row) => ({ ...row, object_id }))
  t.equal(await getSeverity(createRows(60, 'Dust', 0.05)), 'LOW')
  t.equal(await getSeverity(createRows(50, 'Dust', 0.5), createRows(9, 'Dust', 0.49)), 'HIGH')
  t.equal(await getSeverity(createRows(51, 'Dust', 0.5)), 'CRITICAL')
  t.equal(await getSeverity([1, '1', 2, 3, 4, 5].map((id) => createTrack(id))), 'LOW')
  t.equal(
    await getSeverity(
      [1, 2, 3, 4, 5].map((id) => createTrack(id)),
      createTrack(1, 'Dent'),
    ),
    'MEDIUM',
  )
  for (const id of [null, -1]) t.equal(await getSeverity(createTrack(id)), 'CRITICAL')
})

t.test('a LOW ticket counts its detections', async (t) => {
  const { routing, ticket } = await (await startRunner(t))(createRows(2, 'Obstacle', 0.5625))
  t.strictSame(routing, {
    severity: 'LOW',
    reason: 'LOW: 2 total detection(s); max confidence 0.562',
    route: ['policy', 'analysis', 'ticketing'],
  })
  t.equal(ticket.summary, '2 detections found; 0 policy violations.')
})

t.test('a threshold comes from the first setting, in order of precedence, that defines one', async (t) => {
  const getThresholds = async (policy) => {
    const run = await startRunner(t, { policy: { alert_threshold: 0.4 } }, policy)
    const { violations } = (await run(['a', 'b', 'constructor'].flatMap((label) => createRows(1, label, 0.9)))).policy
    return violations.map(({ threshold }) => threshold)
  }
  const perClass = { thresholds: { a: { alert_above: 0.1 } }, per_class_thresholds: { a: 0.2, b: 0.2 } }
  t.strictSame(await getThresholds({ ...perClass, min_conf_global: 0.3 }), [0.1, 0.2, 0.3])
  t.strictSame(await getThresholds(perClass), [0.1, 0.2, 0.4])
})

t.test('the recommendation is the most urgent action, a critical class first', async (t) => {
  const actions = { go: 'CONTINUE', look: 'MONITOR', fix: 'REPAIR', stop: 'STOP_LINE', Rupture: 'HALT' }
  const run = await startRunner(t, {}, { actions, default_action: 'CONTINUE' })
  const labels = Object.keys(actions)
  for (const [index, label] of labels.entries()) {
    const lessUrgentRows = labels.slice(0, index).flatMap((otherLabel) => createRows(2, otherLabel, 0.9))
    t.equal((await run(lessUrgentRows, createRows(1, label, 0.9))).ticket.recommended_action, actions[label])
  }
})

t.test('priority rules give a violated class its tier', async (t) => {
  const priority_rules = {
    Critical: { classes: ['Rupture'], confidence_threshold: 0.9 },
    medium: ['Dent'],
    LOW: ['Dust'],
  }
  const run = await startRunner(t, { ticketing: { priority_rules } })
  const priorities = [
    [[createRows(1, 'Rupture', 0.95), createRows(9, 'Rupture', 0.1)], 'CRITICAL'],
    [[createRows(1, 'Rupture', 0.85)], 'HIGH'],
    [[createRows(1, 'Dust', 0.9)], 'LOW'],
    [[createRows(11, 'Dust', 0.9)], 'MEDIUM'],
    [[createRows(1, 'Dust', 0.9), createRows(1, 'Dent', 0.9)], 'MEDIUM'],
    [[createRows(1, 'Dent', 0.6)], 'LOW'],
  ]
  for (const [rows, priority] of priorities) t.equal((await run(rows)).ticket.priority, priority)
})

t.test('a custom agent joins every route from its min_severity up', async (t) => {
  const agent_registry = [{ name: 'audit', module: 'src.agents.generic_prompt_agent', min_severity: 'high' }]
  const run = await startRunner(t, { agent_registry })
  t.match(await run(createRows(6, 'Dent', 0.5)), { status: 'completed', extra_agents: undefined })
  t.equal((await run(createRows(21, 'Dent', 0.5))).extra_agents.audit.agent, 'audit')
})

t.test('max_detections_per_run truncates only high_confidence, and sets high_confidence_truncated', async (t) => {
  const { analysis } = await (
    await startRunner(t, { analysis: { max_detections_per_run: 2 } })
  )(createRows(3, 'Dent', 0.8))
  t.match(analysis, { total_detections: 3, high_confidence: { length: 2 }, high_confidence_truncated: true })
})
