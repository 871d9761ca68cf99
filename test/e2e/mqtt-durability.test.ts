import { execFileSync, spawnSync } from 'node:child_process'
import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { DatabaseSync } from 'node:sqlite'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import * as fc from 'fast-check'
import t from 'tap'
import { spawnHost } from '../support/cli.ts'
import { createRegistryFile, RUPTURE } from '../support/host.ts'
import { needsMosquitto, startMosquitto } from '../support/mosquitto.ts'
import {
  collectMessages,
  connect,
  createEventPayload,
  getMetric,
  publishWithRetry,
  TOPIC,
  waitForSubscription,
} from '../support/mqtt.ts'
import { reservePort } from '../support/ports.ts'
import { createTempDirectory } from '../support/temp-directory.ts'
import { waitUntil } from '../support/wait-until.ts'

const COUNTING_HOST = fileURLToPath(new URL('../fixtures/counting-host.js', import.meta.url))
const createDefectEvent = (id) => createEventPayload(id, RUPTURE)
const waitForCompletedRuns = (api, count) =>
  waitUntil(async () => (await getMetric(api, 'aqh_agent_runs_completed')) >= count, 120_000)

async function listAllRuns(api) {
  const runs = []
  for (let cursor = ''; cursor !== null;) {
    const { body, headers } = await api.get(`/agents/runs${cursor && `?cursor=${cursor}`}`)
    runs.push(...body)
    cursor = headers.get('x-next-cursor')
  }
  return runs
}

/** Reads a copy, so that the next host has to recover the store by itself. */
function readStoredOutputs(dataDir) {
  const copy = createTempDirectory()
  cpSync(dataDir, copy, { recursive: true })
  const database = new DatabaseSync(join(copy, 'andon.db'))
  const sql = "SELECT id || ' ' || agent AS output FROM outputs JOIN runs ON seq = run_seq"
  const stored = new Set(
    database
      .prepare(sql)
      .all()
      .map(({ output }) => output),
  )
  database.close()
  return stored
}

t.test('a burst of 5,000 through Mosquitto at its default limits gives 5,000 results', needsMosquitto, async (t) => {
  const broker = await startMosquitto(t)
  const { api } = await spawnHost(t, { settings: broker.env })
  await waitForSubscription(api)
  const results = await collectMessages(t, broker.url, 'andon/results', {
    protocolVersion: 5,
    properties: { receiveMaximum: 65_535 },
  })
  const client = await connect(t, broker.url)
  await Promise.all(
    Array.from({ length: 5000 }, (_, id) => client.publishAsync(TOPIC, createDefectEvent(`${id}`), { qos: 1 })),
  )
  await waitForCompletedRuns(api, 5000)
  t.equal((await listAllRuns(api)).length, 5000)
  await waitUntil(() => results.length >= 5000)
  t.equal(new Set(results.map(({ run_id }) => run_id)).size, 5000)
})

for (const kind of ['embedded', 'Mosquitto']) {
  t.test(
    `kill -9 under load loses and repeats nothing (${kind})`,
    kind === 'embedded' ? {} : needsMosquitto,
    async (t) => {
      const broker = kind === 'embedded' ? undefined : await startMosquitto(t)
      const CALLS = join(createTempDirectory({ calls: '' }), 'calls')
      const files = createRegistryFile([
        { name: 'policy', module: 'builtin:policy' },
        { name: 'first', module: 'counting' },
        { name: 'second', module: 'counting', depends_on: ['first'] },
      ])
      const mqtt = broker?.env ?? { MQTT_DISABLED: false, MQTT_PORT: await reservePort() }
      let host = await spawnHost(t, { args: [COUNTING_HOST], files, settings: { ...mqtt, CALLS, AGENT_MS: 30 } })
      await waitForSubscription(host.api)
      const client = await connect(t, host.mqtt, { reconnectPeriod: 50 })

      const acknowledged = []
      let isSending = true
      let isHostUp = true
      let sentCount = 0
      const generateLoad = async (send) => {
        for (; isSending; await sleep(10)) if (isHostUp) acknowledged.push(...(await send()))
      }
      const publish = async (id = `event-${sentCount++}`) => (
        await publishWithRetry(client, TOPIC, createDefectEvent(id)),
        [id]
      )
      const post = () =>
        host.api.post('/agents/run', { ...RUPTURE, device: 'cam' }).then(
          ({ body }) => [body.run_id],
          () => [],
        )
      const loads = [publish, publish, publish, publish, post, post].map(generateLoad)

      let stored = new Set()
      const repeated = []
      const recordRepeatedCalls = () => {
        repeated.push(
          ...readFileSync(CALLS, 'utf8')
            .split('\n')
            .filter((call) => stored.has(call)),
        )
        writeFileSync(CALLS, '')
      }
      let interruptedRunCount = 0
      const killDelaysMs = await fc.sample(fc.noBias(fc.integer({ min: 200, max: 700 })), { seed: 9, numRuns: 20 })
      // Timing decides what a kill interrupts, so kill more than four times until one falls between a run's agents.
      for (
        let killCount = 0;
        killCount < 4 || (interruptedRunCount === 0 && killCount < killDelaysMs.length);
        killCount++
      ) {
        await waitUntil(() => readFileSync(CALLS, 'utf8'))
        await sleep(killDelaysMs[killCount])
        await host.stop('SIGKILL')
        isHostUp = false
        recordRepeatedCalls()
        stored = readStoredOutputs(host.settings.DATA_DIR)
        interruptedRunCount += [...stored].filter((call) => !stored.has(call.replace(/first$/, 'second'))).length
        host = await spawnHost(t, { args: [COUNTING_HOST], settings: host.settings })
        isHostUp = true
      }
      isSending = false
      await Promise.all(loads)

      const runs = await waitUntil(async () => {
        const listedRuns = await listAllRuns(host.api)
        const ids = new Set(listedRuns.map(({ run_id }) => run_id))
        return (
          acknowledged.every((id) => ids.has(id)) &&
          listedRuns.every(({ status }) => status === 'completed') &&
          listedRuns
        )
      })
      recordRepeatedCalls()
      t.ok(
        interruptedRunCount > 0,
        `${interruptedRunCount} of ${runs.length} runs were interrupted between their agents`,
      )
      t.same(repeated, [])
      t.equal(runs.filter(({ source }) => source === 'mqtt').length, sentCount)
      t.match((await host.api.get('/incidents')).body, { length: 1, 0: { occurrences: runs.length } })
    },
  )
}

t.test('a broker restart loses nothing', needsMosquitto, async (t) => {
  const broker = await startMosquitto(t, { persistent: true })
  const { api } = await spawnHost(t, { settings: broker.env })
  await waitForSubscription(api)
  const client = await connect(t, broker.url, { reconnectPeriod: 20 })
  const send = (firstId) =>
    Array.from({ length: 300 }, (_, id) => publishWithRetry(client, TOPIC, createDefectEvent(`${firstId + id}`)))
  await Promise.all(send(0))
  await broker.stop()
  const offlinePublishes = send(300)
  await broker.start()
  await Promise.all(offlinePublishes)
  await waitForCompletedRuns(api, 600)
  t.equal((await listAllRuns(api)).length, 600)
})

const hasPrlimit = spawnSync('prlimit', ['--version']).status === 0 || process.env.CI === 'true'

t.test(
  'no event is acknowledged while the disk is full, and processing resumes when space is available',
  { skip: !hasPrlimit && 'prlimit (util-linux) is not installed' },
  async (t) => {
    const { api, mqtt, child, output } = await spawnHost(t, { settings: { MQTT_DISABLED: false } })
    const limitFileSize = (bytes) => execFileSync('prlimit', ['--pid', String(child.pid), `--fsize=${bytes}:`])
    const client = await connect(t, mqtt)
    await client.publishAsync(TOPIC, createDefectEvent('before'), { qos: 1 })
    await api.waitForResult('before')

    limitFileSize(0)
    let acknowledged = 0
    for (let id = 0; id < 100; id++) client.publish(TOPIC, createDefectEvent(`${id}`), { qos: 1 }, () => acknowledged++)
    await waitUntil(() => output.stderr.includes('cannot be stored'))
    t.equal((await api.post('/agents/run', RUPTURE)).status, 503)
    await sleep(1200)
    t.equal(acknowledged, 0)
    t.same(await listAllRuns(api), [{ run_id: 'before', status: 'completed', source: 'mqtt', min_id: 0, max_id: 0 }])

    limitFileSize('unlimited')
    await waitUntil(() => acknowledged === 100)
    await waitForCompletedRuns(api, 101)
    t.equal((await api.get('/incidents')).body[0].occurrences, 101)
  },
)
