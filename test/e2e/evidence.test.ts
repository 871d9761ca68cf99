import t from 'tap'
import { createDefaultFiles } from '../support/entry-points.ts'
import { createRegistryFile, startHost } from '../support/host.ts'
import { collectMessages } from '../support/mqtt.ts'
import { createAgentsFile, startReceiver } from '../support/receiver.ts'
import { waitUntil } from '../support/wait-until.ts'

const RUPTURE = { id: 900, label: 'Rupture', confidence: 0.75, x: 4, y: 2, width: 8, height: 6 }
const createRows = (length, fields) => Array.from({ length }, (_, index) => ({ id: index + 1, ...fields }))
const RANGE = { min_id: 0, max_id: 1000 }

t.test('a violation and its incident carry the most confident detection, without its image', async (t) => {
  const rows = [...createRows(600, { label: 'Obstacle', confidence: 0.99 }), { ...RUPTURE, image: 'a'.repeat(1000) }]
  for (const request of [RANGE, { detections: rows }]) {
    const { api } = await startHost(t, { rows })
    const { policy, ticket } = await api.run(request)
    for (const { violations } of [policy, ticket]) t.strictSame(violations[1].detection, RUPTURE)
    t.strictSame((await api.get('/incidents?label=Rupture')).body[0].first_evidence.detection, RUPTURE)
  }
})

t.test('a violation below analysis.min_confidence has its detection too', async (t) => {
  const { api } = await startHost(t, {
    rows: [RUPTURE],
    files: createAgentsFile({ analysis: { min_confidence: 0.9 } }),
  })
  t.strictSame((await api.run(RANGE)).ticket.violations[0].detection, RUPTURE)
})

t.test("a retry completes the evidence, and the incident keeps the time of the batch's arrival", async (t) => {
  const { api, storage } = await startHost(t, { rows: [RUPTURE] })
  storage.fail = { '/detections': 503 }
  const { run_id, verdict, routing } = await api.run(RANGE)
  t.strictSame([verdict, routing.reason.slice(0, 13)], ['fail', 'HIGH: 1 total'])
  const [opened] = (await api.get('/incidents')).body
  t.equal(opened.first_evidence.detection, undefined)

  storage.fail = {}
  await api.post(`/agents/runs/${run_id}/retry`)
  const { policy, ticket } = await api.waitForResult(run_id)
  for (const { violations } of [policy, ticket]) t.strictSame(violations[0].detection, RUPTURE)
  const evidence = { ...opened.first_evidence, ticket_id: ticket.ticket_id, detection: RUPTURE }
  t.strictSame((await api.get('/incidents')).body, [{ ...opened, first_evidence: evidence, worst_evidence: evidence }])
})

t.test("a late retry of an old batch does not advance the incident's last_seen", async (t) => {
  const { api, storage } = await startHost(t, { rows: [RUPTURE] })
  storage.fail = { '/detections/summary': 400 }
  const old = await api.run(RANGE)
  t.equal(old.verdict, 'unknown')
  storage.fail = {}
  const fresh = await api.run(RANGE)
  await api.post(`/agents/runs/${old.run_id}/retry`)
  await api.waitForResult(old.run_id)
  const getArrival = async ({ run_id }) =>
    new Date((await api.get(`/api/console/run?run_id=${run_id}`)).body.created_at).toISOString()
  t.hasStrict((await api.get('/incidents')).body[0], {
    occurrences: 2,
    first_seen: await getArrival(old),
    last_seen: await getArrival(fresh),
    last_run_id: fresh.run_id,
    first_evidence: { run_id: old.run_id },
  })
})

t.test('a run fails if the storage service returns fewer rows than its summary counts', async (t) => {
  const rows = [...createRows(30, { label: 'Obstacle', confidence: 0.76 }), RUPTURE]
  const { api, storage } = await startHost(t, { rows })
  storage.intercept = (request) => void (request.url = request.url.replace(/limit=\d+/, 'limit=10'))
  const { status, verdict, errors, policy } = await api.run(RANGE)
  t.strictSame([status, verdict, policy.violations[0].detection], ['error', 'fail', RUPTURE])
  t.match(errors[0], { type: 'StorageContractError', message: /fewer rows than its summary proves: 10 of at least 30/ })
})

t.test("the spellings of a class in storage's summary are one class", async (t) => {
  const rows = ['rupture', 'RUPTURE ', 'Rupture'].map((label, index) => ({
    id: index + 1,
    label,
    confidence: (index + 1) / 4,
  }))
  const { api } = await startHost(t, { rows, files: createDefaultFiles() })
  const { violations } = (await api.run(RANGE)).ticket
  t.strictSame(violations, [
    {
      label: 'Rupture',
      avg_confidence: 0.5,
      max_confidence: 0.75,
      threshold: 0.6,
      action: 'HALT_PIPELINE',
      detection: rows[2],
    },
  ])
})

t.test('the verdict is in the result, the MQTT message and the webhook', async (t) => {
  const receiver = await startReceiver(t)
  const files = createAgentsFile({
    webhooks: [{ url: receiver.url, events: ['run.completed', 'run.failed'], body: { verdict: '{{verdict}}' } }],
  })
  const { api, mqtt, storage } = await startHost(t, { files, settings: { MQTT_DISABLED: false } })
  const messages = await collectMessages(t, mqtt, 'andon/results')
  storage.fail = { '/detections/summary': 400 }
  const results = []
  for (const request of [{ detections: [RUPTURE] }, { detections: [] }, RANGE]) results.push(await api.run(request))
  await waitUntil(() => messages.length === 3 && receiver.requests.length === 3)
  for (const list of [results, messages, receiver.requests.map(({ json }) => json)]) {
    t.strictSame(list.map(({ verdict }): string => verdict).toSorted(), ['fail', 'pass', 'unknown'])
  }
})

t.test('a route without the policy passes only a batch in which the rules find no violation', async (t) => {
  const { api } = await startHost(t, { files: createRegistryFile([{ name: 'evidence', module: 'builtin:evidence' }]) })
  t.equal((await api.run({ detections: [] })).verdict, 'pass')
  t.equal((await api.run({ detections: [RUPTURE] })).verdict, 'unknown')
})
