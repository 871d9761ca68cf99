import { parse } from 'csv-parse/sync'
import t from 'tap'
import { createApiClient, createRegistryFile, RUPTURE, startHost } from '../../support/host.ts'
import { connect, createEventPayload, TOPIC } from '../../support/mqtt.ts'
import { createAgentsFile, startReceiver, waitForEmptyOutbox } from '../../support/receiver.ts'
import { waitUntil } from '../../support/wait-until.ts'

const createBatch = (device, label, confidence = 0.93, extraFields = {}) => ({
  device,
  detections: [{ label, confidence, ...extraFields }],
})
const INCIDENT_EVENTS = ['opened', 'escalated', 'acknowledged', 'closed'].map((change) => `incident.${change}`)
const ticketing = { priority_rules: { critical: { classes: ['Rupture'], confidence_threshold: 0.95 }, low: ['Dent'] } }

t.test('500 concurrent alarms, each sent twice, make one incident and one webhook', async (t) => {
  const receiver = await startReceiver(t)
  const { api, mqtt } = await startHost(t, {
    settings: { MQTT_DISABLED: false, MQTT_ACK: 'terminal', MQTT_PUBLISH: false },
    files: createAgentsFile({ webhooks: [{ url: receiver.url }] }),
  })
  const producer = await connect(t, mqtt)
  const publishEvent = (_, index) =>
    producer.publishAsync(TOPIC, createEventPayload(`${index % 500}`, RUPTURE), { qos: 1 })
  await Promise.all(Array.from({ length: 1000 }, publishEvent))
  await waitForEmptyOutbox(api)
  const { body } = await api.get('/incidents')
  t.match(body, {
    length: 1,
    0: { device: 'cam', label: 'Rupture', status: 'open', priority: 'HIGH', occurrences: 500 },
  })
  t.same(receiver.getEventTypes(), ['incident.opened'])
  t.match(receiver.requests[0].json.data, { id: body[0].id, occurrences: 1 })
})

t.test('an incident keeps its first and worst evidence through every status change', async (t) => {
  const receiver = await startReceiver(t)
  const files = createAgentsFile({ ticketing, webhooks: [{ url: receiver.url, events: INCIDENT_EVENTS }] })
  const { api, url } = await startHost(t, { files, settings: { API_TOKEN: 'a-token-for-this-test' } })
  const runDetection = (confidence) =>
    api.run(createBatch('cam', 'Rupture', confidence, { x: 4, picture: 'A'.repeat(1000) }))
  const first = await runDetection(0.85)
  const [{ id }] = (await api.get('/incidents')).body
  t.match((await api.post(`/incidents/${id}/acknowledge`, { by: 'night shift' })).body, {
    status: 'acknowledged',
    acknowledged_by: 'night shift',
    acknowledged_at: /^20.*Z$/,
  })
  t.match((await api.post(`/incidents/${id}/acknowledge`)).body, { acknowledged_by: 'night shift' })
  const [, worst, last] = [await runDetection(0.96), await runDetection(0.99), await runDetection(0.9)]

  const admin = createApiClient(url, { authorization: 'Bearer a-token-for-this-test' })
  const { body: closed } = await admin.post(`/incidents/${id}/close`)
  t.match(closed, {
    status: 'closed',
    closed_by: 'admin',
    priority: 'CRITICAL',
    occurrences: 4,
    last_run_id: last.run_id,
    first_evidence: { run_id: first.run_id, ticket_id: first.ticket.ticket_id, priority: 'HIGH', threshold: 0.7 },
    worst_evidence: { run_id: worst.run_id, max_confidence: 0.99 },
  })
  t.same(closed.worst_evidence.detection, { label: 'Rupture', confidence: 0.99, x: 4 })
  t.equal((await api.post(`/incidents/${id}/acknowledge`)).status, 409)
  t.equal((await api.post('/incidents/INC-0/close')).status, 404)
  t.equal((await api.post(`/incidents/${id}/close`, { by: 7 })).status, 422)

  await runDetection(0.9)
  const [reopened, old] = (await api.get('/incidents')).body
  t.match(reopened, { status: 'open', occurrences: 1, priority: 'HIGH' })
  t.same(old, closed)
  t.equal((await api.post(`/incidents/${reopened.id}/close`)).body.closed_by, 'anonymous')
  await waitForEmptyOutbox(api)
  t.same(
    receiver.requests.map(({ json: { type, data } }) => [type, data.status, data.occurrences, data.by].join()),
    [
      'incident.opened,open,1,',
      'incident.acknowledged,acknowledged,1,night shift',
      'incident.escalated,acknowledged,2,',
      'incident.closed,closed,4,admin',
      'incident.opened,open,1,',
      'incident.closed,closed,1,anonymous',
    ],
  )
})

t.test('a violation is counted even if another agent fails, and not again on a retry', async (t) => {
  let callCount = 0
  const { api } = await startHost(t, {
    files: createRegistryFile([{ name: 'policy', module: 'builtin:policy' }, { name: 'flaky' }]),
    modules: { flaky: { run: () => (++callCount < 3 ? Promise.reject(new Error('no')) : {}) } },
  })
  const { run_id } = await api.run()
  for (const status of ['error', 'completed']) {
    t.match((await api.get('/incidents')).body, [{ device: 'manual', occurrences: 1 }])
    await api.post(`/agents/runs/${run_id}/retry`)
    t.equal((await api.waitForResult(run_id)).status, status)
  }
  t.equal((await api.get('/incidents')).body[0].occurrences, 1)
})

t.test('with malformed policy output, the run completes and only valid violations open incidents', async (t) => {
  const malformedViolations = [
    null,
    7,
    { label: 7 },
    { label: 'A', max_confidence: 'high', action: {} },
    { label: 'A' },
  ]
  const manyViolations = Array.from({ length: 1500 }, (_, index) => ({
    label: `${index}`,
    max_confidence: index / 1500,
  }))
  const policyOutputs = [{ violations: 'none' }, { violations: malformedViolations }, { violations: manyViolations }]
  const { api } = await startHost(t, {
    files: createRegistryFile([{ name: 'policy' }]),
    modules: { policy: { run: () => policyOutputs.shift() } },
  })
  for (const device of ['none', 'odd', 'many']) t.equal((await api.run(createBatch(device, 'A'))).status, 'completed')
  t.match((await api.get('/incidents?device=odd')).body, {
    length: 1,
    0: { occurrences: 1, recommended_action: 'MONITOR' },
  })
  const rows = parse((await api.get('/incidents.csv')).text, { columns: true })
  t.equal(rows.length, 1001)
  t.equal((await api.get('/incidents?label=499')).body.length, 0, 'the lowest-ranked violations are omitted')
})

t.test('incidents outlive their runs, and can be filtered and paged', async (t) => {
  const { api, host } = await startHost(t, {
    files: createAgentsFile({ ticketing }),
    settings: { MAX_RETAINED_RUNS: 0 },
  })
  for (const request of [
    createBatch('a', 'Rupture', 0.99),
    createBatch('a', 'Dent'),
    createBatch("b'%", 'Rupture'),
    createBatch('c', 'Dent', 0.1),
  ]) {
    await host.run(request)
  }
  await waitUntil(async () => (await api.get('/health')).body.run_count === 0)
  const listIncidents = async (query) =>
    (await api.get(`/incidents?${query}`)).body.map(({ device, label }) => `${device} ${label}`)
  const [newest] = (await api.get('/incidents')).body
  await api.post(`/incidents/${newest.id}/close`)

  t.same(await listIncidents('status=&device='), ["b'% Rupture", 'a Dent', 'a Rupture'])
  t.same(await listIncidents('status=Open,acknowledged&label=Rupture'), ['a Rupture'])
  t.same(await listIncidents(`device=${encodeURIComponent("b'%")}`), ["b'% Rupture"])
  t.same(await listIncidents('priority=low'), ['a Dent'])
  t.same(await listIncidents('min_priority=HIGH'), ["b'% Rupture", 'a Rupture'])
  t.same(await listIncidents('until=2020-01-01T01:00:00+01:00'), [])
  t.same(await listIncidents(`since=${newest.last_seen}&label=Rupture&priority=HIGH`), ["b'% Rupture"])
  t.same(await listIncidents('since=2999-01-01'), [])
  const page = await api.get('/incidents?limit=2')
  t.same(await listIncidents(`cursor=${page.headers.get('x-next-cursor')}`), ['a Rupture'])
  const invalidResponse = await api.get('/incidents?status=done&since=yesterday')
  t.match(invalidResponse, {
    status: 422,
    body: { detail: [{ loc: ['query', 'status'] }, { loc: ['query', 'since'] }] },
  })
})

t.test('the CSV export escapes text that a spreadsheet would read as a formula, number or date', async (t) => {
  const { api, host } = await startHost(t)
  const escapedDevices = [
    '=1+1',
    '+1',
    '-x',
    '@SUM(A1)',
    ' =A1',
    '007',
    '1-2',
    '1e5',
    '12:30',
    'MAR1',
    '3-Dec',
    'TRUE',
    '＝1',
  ]
  const plainDevices = ['cam-1', 'Kamera Süd', 'a,"b"\nc', 'march', '1f81eb52-5198-4599-803e-771906343485']
  for (const device of [...escapedDevices, ...plainDevices, 'a;=1+1']) await host.run(createBatch(device, 'Rupture'))
  const response = await fetch(`${(await host.listen()).url}/incidents.csv`)
  const bytes = Buffer.from(await response.arrayBuffer())
  t.same([...bytes.subarray(0, 3)], [0xef, 0xbb, 0xbf])
  const rows = parse(bytes, { bom: true, columns: true }).toReversed()
  t.same(
    rows.map(({ device }) => device),
    [...escapedDevices.map((text) => `'${text.trim()}`), ...plainDevices, "a;'=1+1"],
  )
  t.match(rows[0], { occurrences: /^1$/, first_seen: /^20.*Z$/, closed_by: /^$/ })
  t.match((await api.get('/incidents.csv?status=closed')).text, /^id,device,label,.*\r\n$/)
})

t.test('the CSV export escapes a formula after a leading space', async (t) => {
  // Device names are trimmed on arrival, but the labels of a custom policy are not.
  const { api } = await startHost(t, {
    files: createRegistryFile([{ name: 'policy' }]),
    modules: { policy: { run: () => ({ violations: [{ label: ' =A1' }] }) } },
  })
  await api.run()
  t.equal(parse((await api.get('/incidents.csv')).text, { columns: true })[0].label, "' =A1")
})

t.test('with API_AUTH=on, incidents and the outbox need the token', async (t) => {
  const { api } = await startHost(t, { settings: { API_AUTH: 'on' } })
  for (const path of ['/incidents', '/incidents.csv', '/incidents/x', '/outbox'])
    t.equal((await api.get(path)).status, 401)
  t.equal((await api.post('/incidents/x/close')).status, 401)
})

t.test('a logged-in user cannot close an incident under another name', async (t) => {
  const { api, url } = await startHost(t, { settings: { API_TOKEN: 'a-token-for-this-test' } })
  const account = { username: 'day-shift', password: 'correct horse' }
  await api.post('/api/users', account, { authorization: 'Bearer a-token-for-this-test' })
  const { body: login } = await api.post('/api/auth/login', account)
  await api.run()
  const [{ id }] = (await api.get('/incidents')).body
  const operator = createApiClient(url, { authorization: `Bearer ${login.access_token}` })
  t.equal((await operator.post(`/incidents/${id}/close`, { by: 'night-shift' })).body.closed_by, 'day-shift')
})
