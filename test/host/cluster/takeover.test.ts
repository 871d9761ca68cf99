import { once } from 'node:events'
import { connect as connectTcp, createServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import t from 'tap'
import { spawnHost } from '../../support/cli.ts'
import { createClusterSettings, joinCluster, parseLogs } from '../../support/cluster.ts'
import { needsMosquitto, startMosquitto } from '../../support/mosquitto.ts'
import { connect, createEventPayload, TOPIC, waitForSubscription } from '../../support/mqtt.ts'
import { needsPostgres, runQuery } from '../../support/postgres.ts'
import { startStorage } from '../../support/storage.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

const LOCK_MS = 4000
const needsBoth = { skip: needsPostgres.skip || needsMosquitto.skip }
const listJobs = ({ DATABASE_URL }, queue) =>
  runQuery(DATABASE_URL, 'SELECT * FROM bullmq.job WHERE queue = $1', [`andon-${queue}`])
const hasDrainedSession = (logs) => logs.some(({ msg }) => msg.startsWith('Emptied the MQTT session'))

t.test(
  "another host resumes a killed host's run when its lock expires, before the queued runs",
  needsPostgres,
  async (t) => {
    const storage = await startStorage(t)
    const startedMaxIds = []
    const heldResponses = []
    storage.intercept = ({ url }, response) =>
      url.includes('summary') &&
      startedMaxIds.push(Number(/max_id=(\d+)/.exec(url)[1])) <= 2 &&
      heldResponses.push(response)
    const settings = await createClusterSettings(t, {
      settings: { RUN_CONCURRENCY: 1, STORAGE_SERVICE_URL: storage.url, STORAGE_READ_TIMEOUT_SECONDS: 300 },
    })
    const killed = await spawnHost(t, { settings })
    await killed.api.post('/agents/run', { min_id: 0, max_id: 1 })
    await waitUntil(() => heldResponses.length === 1)
    await killed.stop('SIGKILL')
    const [{ id, locked_until_ms }] = await listJobs(settings, 'batch')
    t.ok(locked_until_ms - Date.now() <= LOCK_MS)
    // Extends the lock until the other host is busy, however long that host takes to start.
    const setLockExpiry = (time) =>
      runQuery(settings.DATABASE_URL, 'UPDATE bullmq.job SET locked_until_ms = $1 WHERE id = $2', [time, id])
    await setLockExpiry(Number.MAX_SAFE_INTEGER)

    const { host } = await joinCluster(t, settings)
    const results = Promise.all([2, 3, 4].map((max_id) => host.run({ min_id: 0, max_id })))
    await waitUntil(async () => heldResponses.length === 2 && (await listJobs(settings, 'batch')).length === 4)
    await setLockExpiry(locked_until_ms)
    // By default, BullMQ checks for stalled jobs only every 30 s.
    await waitUntil(async () => (await listJobs(settings, 'batch')).some(({ seq }) => seq < 0), 20_000)
    heldResponses[1].end('{"by_class":[]}')
    await results
    t.same(startedMaxIds, [1, 2, 1, 3, 4])
  },
)

t.test('a host removes the last orphaned subscription only after it has subscribed itself', needsBoth, async (t) => {
  const broker = await startMosquitto(t)
  const settings = await createClusterSettings(t, { settings: broker.env })
  const stoppedHost = await joinCluster(t, settings)
  await waitForSubscription(stoppedHost.api)
  await stoppedHost.host.close()
  const [{ id, data: orphanedClientId, attempts_made }] = await listJobs(settings, 'bequest-mqtt')

  // Until `acceptsAll` is set, the proxy forwards only connections with the orphaned client id.
  let acceptsAll = false
  const proxy = createServer((socket) =>
    socket
      .on('error', () => {})
      .once('data', (connectPacket) => {
        if (!acceptsAll && !connectPacket.includes(orphanedClientId)) return void socket.destroy()
        const upstream = connectTcp(broker.port, '127.0.0.1').on('error', () => socket.destroy())
        upstream.write(connectPacket)
        socket
          .on('close', () => upstream.end())
          .pipe(upstream)
          .pipe(socket)
      }),
  )
  await once(proxy.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => void proxy.close())
  const { api, logs } = await joinCluster(t, { ...settings, MQTT_PORT: proxy.address().port })
  const isUnattempted = (job) => job.id === id && job.attempts_made === attempts_made
  await waitUntil(async () => !(await listJobs(settings, 'bequest-mqtt')).some(isUnattempted))
  t.notOk(hasDrainedSession(logs))

  await (await connect(t, broker.url)).publishAsync(TOPIC, createEventPayload('meanwhile'), { qos: 1 })
  acceptsAll = true
  t.equal((await api.waitForResult('meanwhile')).status, 'completed')
})

// Hosts that considered each other dead would remove each other's subscriptions, and the broker would drop events.
t.test('after its own outage, a host delays failover so that the other hosts can recover', needsBoth, async (t) => {
  const settings = await createClusterSettings(t, { settings: (await startMosquitto(t)).env })
  const hosts = await Promise.all(
    [0, 1].map(() => spawnHost(t, { settings: { ...settings, DATA_DIR: createTempDirectory() } })),
  )
  for (const { api } of hosts) await waitForSubscription(api)
  for (const { child } of hosts) child.kill('SIGSTOP')
  await sleep(LOCK_MS + 500)

  const resumedAt = performance.now()
  hosts[0].child.kill('SIGCONT')
  await waitUntil(() => hasDrainedSession(parseLogs(hosts[0])))
  t.ok(performance.now() - resumedAt > LOCK_MS)
})
