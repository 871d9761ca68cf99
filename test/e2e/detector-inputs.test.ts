// The files in fixtures/detections are invented, in the shape of real detectors' output.
import { readFileSync } from 'node:fs'
import t from 'tap'
import { createDefaultFiles, SOURCE_TOPIC, startEntryPoints } from '../support/entry-points.ts'
import { startHost } from '../support/host.ts'
import { connect, getMetric } from '../support/mqtt.ts'
import { waitUntil } from '../support/wait-until.ts'

const readFixture = (name) => readFileSync(new URL(`../fixtures/detections/${name}`, import.meta.url))
const listClasses = ({ evidence, analysis }) =>
  (evidence.unique_labels ?? analysis.by_class.map(({ label }) => label)).toSorted()
const wrapInEvent = (run_id, record) =>
  JSON.stringify({ run_id, status: 'completed', device: 'cam', detections: [record] })

t.test('a weak detection does not cancel a strong one, and letter case does not change an action', async (t) => {
  const { send } = await startEntryPoints(t)
  for (const name of ['strong-and-weak.json', 'label-lower-case.csv']) {
    const [{ verdict, ticket, warnings }] = await send.file(readFixture(name))
    t.hasStrict(
      { verdict, ...ticket },
      { verdict: 'fail', priority: 'HIGH', recommended_action: 'SCHEDULE_MAINTENANCE' },
    )
    t.strictSame([ticket.violations.map(({ label }) => label), warnings], [['Deformation'], undefined])
  }
})

t.test('each DL Streamer frame gives the same rows through every entry point', async (t) => {
  const { send } = await startEntryPoints(t)
  const frames = [
    ['detect-then-classify', ['Rupture', 'pipe'], { confidence: 0.97, x: 1, y: 2, width: 30, height: 40 }],
    ['no-confidence', ['Rupture'], { confidence: 1, width: 640 }],
    ['geti', ['Rupture'], { confidence: 0.97, x: 1, y: 1, width: 5, height: 5 }],
    ['search-region', ['Rupture'], { confidence: 0.97, x: 5, y: 5, width: 9, height: 9 }],
  ] as const
  for (const [name, classes, detection] of frames) {
    const payload = readFixture(`dlstreamer-${name}.jsonl`)
    for (const [entryPoint, submit] of Object.entries(send)) {
      const [result] = await submit(entryPoint === 'event' ? wrapInEvent(name, JSON.parse(payload)) : payload)
      t.strictSame(
        [listClasses(result), result.evidence.record_count],
        [classes, classes.length],
        `${name}, ${entryPoint}`,
      )
      t.hasStrict(result.ticket, { recommended_action: 'HALT_PIPELINE', violations: [{ label: 'Rupture', detection }] })
    }
  }
})

t.test('a motion region gives a row only if the configuration names motion', async (t) => {
  const payload = readFixture('dlstreamer-motion.jsonl')
  const { api, mqtt, send } = await startEntryPoints(t)
  t.hasStrict((await send.file(payload))[0], { verdict: 'pass', analysis: { total_detections: 0 } })
  await (await connect(t, mqtt)).publishAsync(SOURCE_TOPIC, payload, { qos: 1 })
  t.equal(await getMetric(api, 'andon_detector_messages_total{outcome="empty"}'), 1)

  const motionHost = await startEntryPoints(t, {
    files: createDefaultFiles((text) => text.replace('Obstacle]', 'Obstacle, Motion]')),
  })
  for (const submit of [motionHost.send.file, motionHost.send.source])
    t.strictSame(listClasses((await submit(payload))[0]), ['Motion'])
})

t.test('a Frigate object whose score rises is evaluated again, and is one occurrence', async (t) => {
  const { send, listIncidents } = await startEntryPoints(t)
  const [first, ...later] = String(readFixture('frigate-rising-score.jsonl')).trim().split('\n')
  t.equal((await send.source(first))[0].verdict, 'pass')
  t.equal((await send.source(later[0]))[0].verdict, 'fail')
  t.equal(
    (await send.source(`${later[1]}\n${later[1].replace('"top_score":0.95', '"top_score":0.99')}`))[0].verdict,
    'fail',
  )
  const incidents = await listIncidents()
  t.equal(incidents.length, 1)
  t.hasStrict(incidents[0], {
    device: 'belt',
    label: 'Obstacle',
    occurrences: 1,
    worst_evidence: { max_confidence: 0.99 },
  })
  await send.source(later[0].replace('-abc', '-def'))
  t.equal((await listIncidents())[0].occurrences, 2, 'another object is another occurrence')
  t.equal((await send.file(readFixture('frigate-rising-score.jsonl')))[0].analysis.total_detections, 1)
})

t.test('rows in a list keep their devices', async (t) => {
  const lines = String(readFixture('rows-in-array.jsonl')).trim().split('\n')
  const { send, listIncidents } = await startEntryPoints(t)
  for (const line of lines) await send.source(line)
  await send.source(JSON.stringify(lines.flatMap((line) => JSON.parse(line))), 2)
  t.strictSame(
    (await listIncidents()).map(({ device, occurrences }) => `${device} ${occurrences}`),
    ['cam-2 2', 'cam-1 2'],
  )
})

t.test('a list, a trailing NUL and a quoted confidence are read by every entry point', async (t) => {
  const { send } = await startEntryPoints(t)
  for (const name of ['event-in-array.json', 'event-trailing-nul.bin', 'event-quoted-confidence.json']) {
    for (const [entryPoint, submit] of Object.entries(send)) {
      const [{ status, ticket }] = await submit(readFixture(name))
      t.strictSame([status, ticket.recommended_action], ['completed', 'HALT_PIPELINE'], `${name}, ${entryPoint}`)
    }
  }
})

t.test('each element of a list of events runs, and an unusable one is stored as rejected', async (t) => {
  const { api, send } = await startEntryPoints(t)
  const [event] = JSON.parse(readFixture('event-in-array.json'))
  const results = await send.event(
    JSON.stringify([event, { ...event, run_id: 7, device: 12 }, { status: 'completed' }]),
    2,
  )
  t.strictSame(
    results.map(({ run_id, batch_metadata }) => [run_id, batch_metadata.device]),
    [
      ['array-1', 'cam-1'],
      ['7', '12'],
    ],
  )
  t.match((await api.get('/rejected-messages')).body[0].reason, /^element 2: its run_id/)
})

t.test('a table may be separated by spaces', async (t) => {
  const { send } = await startEntryPoints(t)
  const [{ analysis }] = await send.file(readFixture('space-separated.txt'))
  t.strictSame(analysis.high_confidence, [{ x1: 10, y1: 20, x2: 40, y2: 60, label: '1', confidence: 1 }])
})

t.test('identifiers in YAML keep their characters', async (t) => {
  const files = { 'agents.yaml': readFixture('leading-zero.yaml') }
  const { api, mqtt } = await startHost(t, { files, settings: { MQTT_DISABLED: false } })
  await (await connect(t, mqtt)).publishAsync('a', '{"label": "010", "confidence": 0.9}', { qos: 1 })
  const incident = await waitUntil(async () => (await api.get('/incidents')).body[0])
  t.hasStrict(incident, { device: '010', label: '010' })
  t.equal((await api.waitForResult(incident.last_run_id)).routing.severity, 'CRITICAL')
})

t.test('a message without a known detections field is rejected', async (t) => {
  const { api, mqtt, send } = await startEntryPoints(t)
  const finding = { class: 'Rupture', score: 0.9 }
  const messages = [
    { resolution: { width: 8, height: 8 }, results: [finding] },
    { metadata: { img_handle: 'a', gva_meta: [], pred_label: 'Anomalous' } },
    { metadata: { gva_meta: [], predictions: [finding] } },
    { objects: [{ x: 1, y: 1, w: 2, h: 2, name: 'Rupture' }] },
    { predictions: [finding] },
  ].map((message) => JSON.stringify(message))
  const producer = await connect(t, mqtt)
  for (const message of messages) {
    await producer.publishAsync(SOURCE_TOPIC, message, { qos: 1 })
    for (const submit of [send.file, send.rest]) await t.rejects(submit(message), /422/, message)
  }
  t.equal((await api.get('/rejected-messages')).body.length, messages.length)
})
