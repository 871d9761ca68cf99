import { closeSync, openSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { DatabaseSync } from 'node:sqlite'
import t from 'tap'
import { FINAL_ATTEMPT } from '../../../core/runs/retry-schedule.ts'
import { RUPTURE, startHost } from '../../support/host.ts'
import { connect, createEventPayload, getMetric, TOPIC } from '../../support/mqtt.ts'
import { createAgentsFile, startReceiver, waitForEmptyOutbox } from '../../support/receiver.ts'
import { waitUntil } from '../../support/wait-until.ts'

const ROWS = [{ id: 1, ...RUPTURE.detections[0] }]
const OUTAGE = { '/detections/summary': 503, '/detections': 503 }

const openStore = ({ DATA_DIR }) => new DatabaseSync(join(DATA_DIR, 'andon.db'), { timeout: 10_000 })
const waitForStatus = (api, runId, status) =>
  waitUntil(async () => (await api.get(`/agents/status/${runId}`)).body.status === status)

t.test(
  'a batch is reported as failed after an hour of a storage outage, and retried until storage is back',
  async (t) => {
    const receiver = await startReceiver(t)
    const { api, storage, settings } = await startHost(t, {
      rows: ROWS,
      files: createAgentsFile({ webhooks: [{ url: receiver.url, events: ['run.completed', 'run.failed'] }] }),
      settings: { RUN_RETENTION_SECONDS: 0, STORAGE_RETRY_BACKOFF_SECONDS: 0 },
    })
    storage.fail = OUTAGE
    const { run_id } = await api.run({ min_id: 0, max_id: 1 })
    using database = openStore(settings)
    const retryAs = async (attempt) => {
      database.prepare('UPDATE runs SET attempt = ?, retry_at = 1').run(attempt - 1)
      await waitUntil(() => database.prepare('SELECT 1 FROM runs WHERE retry_at > 1 AND attempt = ?').get(attempt))
      await waitForEmptyOutbox(api)
      return database.prepare('SELECT count(*) AS count FROM journal').get().count
    }

    await retryAs(FINAL_ATTEMPT - 1)
    t.strictSame(receiver.getEventTypes(), [])
    const journalRowCount = await retryAs(FINAL_ATTEMPT)
    t.strictSame(receiver.getEventTypes(), ['run.failed'])
    t.ok((await retryAs(5000)) < journalRowCount, 'the journal keeps only the latest attempt')
    t.strictSame(receiver.getEventTypes(), ['run.failed'])
    t.ok((await api.get(`/agents/status/${run_id}`)).body.retry_at <= Date.now() / 1000 + 300)

    storage.fail = {}
    database.exec('UPDATE runs SET retry_at = 1')
    await waitUntil(() => receiver.requests.length === 2)
    t.match(receiver.requests[1].json, {
      type: 'run.completed',
      data: { ticket: { summary: '1 detections found; 1 policy violations.' } },
    })
  },
)

t.test('a resend runs a pruned batch again only if it never got a ticket', async (t) => {
  const { api, storage, mqtt } = await startHost(t, {
    rows: ROWS,
    settings: { MQTT_DISABLED: false, RUN_RETENTION_SECONDS: 0 },
  })
  const producer = await connect(t, mqtt)
  const publishAndPrune = async (more = {}) => {
    await producer.publishAsync(TOPIC, createEventPayload('batch', { end_id: 1, ...more }), { qos: 1 })
    await waitUntil(async () => (await api.get('/health')).body.run_count === 0)
  }
  const countRuns = (status) => getMetric(api, `andon_runs_ended_total{status="${status}",source="mqtt"}`)

  storage.fail = { '/detections/summary': 400, '/detections': 400 }
  await publishAndPrune()
  t.equal(await countRuns('error'), 1)
  storage.fail = {}
  await publishAndPrune({ device: 'other' })
  await publishAndPrune({ device: 'other' })
  t.equal(await countRuns('completed'), 1, 'another batch under the same id runs once')
  await publishAndPrune()
  t.equal(await countRuns('completed'), 2)
  await publishAndPrune()
  t.equal(await countRuns('completed'), 2)
})

t.test('a damaged page stops pruning visibly, and retries go on', async (t) => {
  const first = await startHost(t, { rows: ROWS })
  for (let count = 0; count < 30; count++) await first.api.run()
  await first.host.close()
  {
    using database = openStore(first.settings)
    const page = database.prepare("SELECT * FROM dbstat WHERE name = 'journal' AND pagetype = 'leaf'").get()
    const file = openSync(join(first.settings.DATA_DIR, 'andon.db'), 'r+')
    writeSync(file, Buffer.alloc(page.pgsize, 0xff), 0, page.pgsize, page.pgoffset)
    closeSync(file)
  }

  const { api, logs, settings } = await startHost(t, { settings: { ...first.settings, RUN_RETENTION_SECONDS: 0 } })
  const { maintenance } = await waitUntil(async () => {
    const { body } = await api.get('/ready')
    return body.ready && body.maintenance.state === 'down' && body
  })
  t.match(maintenance.detail, /^Pruning runs failed: .*malformed/)
  first.storage.fail = OUTAGE
  const { run_id } = await api.run({ min_id: 0, max_id: 1 })
  first.storage.fail = {}
  using database = openStore(settings)
  database.exec('UPDATE runs SET retry_at = 1 WHERE retry_at IS NOT NULL')
  await waitForStatus(api, run_id, 'completed')
  t.equal(logs.filter(({ msg }) => msg === maintenance.detail).length, 1)
})
