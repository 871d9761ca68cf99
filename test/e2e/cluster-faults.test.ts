import t from 'tap'
import { spawnHost } from '../support/cli.ts'
import { createClusterSettings, parseLogs } from '../support/cluster.ts'
import { needsMosquitto, startMosquitto } from '../support/mosquitto.ts'
import { collectMessages, connect, createEventPayload, getMetric, TOPIC, waitForSubscription } from '../support/mqtt.ts'
import { needsPostgres, runQuery, startPostgres } from '../support/postgres.ts'
import { waitForEmptyOutbox } from '../support/receiver.ts'
import { startStorage } from '../support/storage.ts'
import { createTempDirectory } from '../support/temp-directory.ts'
import { waitUntil } from '../support/wait-until.ts'

const EVENT_COUNT = 5000
const BLOCKED_RUN_COUNT = 10
const TIMEOUT_MS = 200_000
const ROWS = [{ id: 1, label: 'Rupture', confidence: 0.93 }]

/**
 * Spawns a host with its own storage service. `blockRuns` stalls its next runs there, and returns their pending
 * responses by run id.
 */
async function startMember(t, clusterSettings) {
  const storage = await startStorage(t, ROWS)
  const settings = {
    ...clusterSettings,
    DATA_DIR: createTempDirectory(),
    STORAGE_SERVICE_URL: storage.url,
    STORAGE_READ_TIMEOUT_SECONDS: 300,
  }
  const member = await spawnHost(t, { settings })
  await waitForSubscription(member.api)
  async function blockRuns() {
    const responses = new Map()
    storage.intercept = ({ url }, response) =>
      responses.size < BLOCKED_RUN_COUNT &&
      url.includes('summary') &&
      responses.set(`run-${/max_id=(\d+)/.exec(url)[1]}`, response)
    await waitUntil(() => responses.size === BLOCKED_RUN_COUNT)
    return responses
  }
  return { ...member, blockRuns }
}

t.test(
  'three hosts process 5,000 events while one is killed, one is paused, and PostgreSQL crashes',
  { skip: needsPostgres.skip || needsMosquitto.skip, timeout: 290_000 },
  async (t) => {
    const postgres = await startPostgres()
    const DATABASE_URL = await postgres.newDatabase()
    // The queue limit is for this test's subscriber, which falls behind the results.
    const broker = await startMosquitto(t, { config: ['max_queued_messages 100000'] })
    const clusterSettings = await createClusterSettings(t, { settings: { ...broker.env, DATABASE_URL } })
    const [killed, paused, healthy] = await Promise.all([0, 1, 2].map(() => startMember(t, clusterSettings)))
    const messages = await collectMessages(t, broker.url, 'andon/results')
    const producer = await connect(t, broker.url)
    let sentCount = 0
    const publishEvents = (length) =>
      Promise.all(
        Array.from({ length }, () =>
          producer.publishAsync(TOPIC, createEventPayload(`run-${++sentCount}`, { end_id: sentCount }), { qos: 1 }),
        ),
      )
    const waitForResults = async (responses) => {
      const results = []
      for (const id of responses.keys()) results.push(await healthy.api.waitForResult(id))
      return results
    }

    const [orphans] = await Promise.all([killed.blockRuns(), publishEvents(2000)])
    const killedAt = Date.now()
    await Promise.all([killed.stop('SIGKILL'), publishEvents(500)])
    await waitForResults(orphans)
    const [{ last }] = await runQuery(
      DATABASE_URL,
      'SELECT max(finished_at) AS last FROM andon.runs WHERE id = ANY ($1)',
      [[...orphans.keys()]],
    )
    t.comment(`the killed host's runs ended elsewhere after ${last - killedAt} ms`)

    const [pausedRuns] = await Promise.all([paused.blockRuns(), publishEvents(500)])
    paused.child.kill('SIGSTOP')
    await publishEvents(500)
    const takeoverResults = await waitForResults(pausedRuns)
    // If the host used these responses after SIGCONT, its runs would complete without a defect.
    for (const response of pausedRuns.values()) response.end('{"by_class":[]}')
    paused.child.kill('SIGCONT')
    await waitUntil(
      () =>
        parseLogs(paused).filter(({ run_id, msg }) => pausedRuns.has(run_id) && msg.includes('claimed by another host'))
          .length >= BLOCKED_RUN_COUNT,
    )

    await publishEvents(1000)
    await postgres.stop('SIGQUIT')
    await publishEvents(EVENT_COUNT - sentCount)
    await waitUntil(async () => (await healthy.api.get('/ready')).status === 503)
    await postgres.start()

    await waitUntil(async () => new Set(messages.map(({ run_id }) => run_id)).size === EVENT_COUNT, TIMEOUT_MS)
    await waitForEmptyOutbox(healthy.api)
    for (const { api } of [paused, healthy]) {
      t.same(await Promise.all(['total', 'completed'].map((name) => getMetric(api, `aqh_agent_runs_${name}`))), [
        EVENT_COUNT,
        EVENT_COUNT,
      ])
    }
    t.same(await waitForResults(pausedRuns), takeoverResults, 'the paused host overwrote nothing')
    t.match((await paused.api.get('/incidents')).body, [{ occurrences: EVENT_COUNT }])
    const countEndsSql = `SELECT count(*)::int FROM andon.journal, json_array_elements(entries::json) AS entry
      WHERE entry ->> 'agent' IS NULL AND entry ->> 'state' IN ('completed', 'error')`
    t.same(await runQuery(DATABASE_URL, countEndsSql), [{ count: EVENT_COUNT }], 'each run ended once')
    t.equal(new Set(messages.map(({ message_id }) => message_id)).size, EVENT_COUNT, 'each result is one message')
    t.same([...new Set(messages.map(({ ticket }) => ticket.recommended_action))], ['HALT_PIPELINE'])
    t.comment(`${messages.length - EVENT_COUNT} messages were sent again under their id`)
    t.same(
      (await Promise.all([paused.stop(), healthy.stop()])).map(({ code }) => code),
      [0, 0],
    )
  },
)
