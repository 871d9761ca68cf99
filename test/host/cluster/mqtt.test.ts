import t from 'tap'
import { spawnHost } from '../../support/cli.ts'
import { createClusterSettings, isLeader, joinCluster } from '../../support/cluster.ts'
import { startHost } from '../../support/host.ts'
import { needsMosquitto, startMosquitto } from '../../support/mosquitto.ts'
import {
  collectMessages,
  connect,
  createEventPayload,
  getMetric,
  TOPIC,
  waitForSubscription,
} from '../../support/mqtt.ts'
import { needsPostgres } from '../../support/postgres.ts'
import { createAgentsFile } from '../../support/receiver.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

const needsBoth = { skip: needsPostgres.skip || needsMosquitto.skip }
const waitForCompletedRuns = (api, count) =>
  waitUntil(async () => (await getMetric(api, 'aqh_agent_runs_completed')) >= count)
const getEventCount = (api, outcome) => getMetric(api, `andon_mqtt_events_total{outcome="${outcome}"}`)

async function createProducer(t, broker) {
  const client = await connect(t, broker.url)
  let sentCount = 0
  return (count) =>
    Promise.all(
      Array.from({ length: count }, () =>
        client.publishAsync(TOPIC, createEventPayload(`run-${sentCount++}`), { qos: 1 }),
      ),
    )
}

t.test('hosts share batch events, and drain the MQTT sessions of stopped hosts', needsBoth, async (t) => {
  const broker = await startMosquitto(t)
  const publishEvents = await createProducer(t, broker)
  const single = await startHost(t, { settings: { ...broker.env, DATABASE_URL: undefined } })
  await waitForSubscription(single.api)
  await single.host.close()
  await publishEvents(5)

  const settings = await createClusterSettings(t, { settings: broker.env })
  const first = await joinCluster(t, settings)
  await waitForCompletedRuns(first.api, 5)
  const second = await spawnHost(t, { settings: { ...settings, DATA_DIR: createTempDirectory() } })
  await waitForSubscription(second.api)
  await publishEvents(20)
  await waitForCompletedRuns(first.api, 25)
  // Another host can complete a run before the host that stored its event has counted it.
  await waitUntil(
    async () => (await getEventCount(first.api, 'accepted')) + (await getEventCount(second.api, 'accepted')) >= 25,
  )
  t.same(
    [
      await getEventCount(first.api, 'accepted'),
      await getEventCount(second.api, 'accepted'),
      await getEventCount(first.api, 'duplicate'),
    ],
    [15, 10, 0],
  )

  await second.stop('SIGKILL')
  await publishEvents(20)
  await waitForCompletedRuns(first.api, 45)
  await waitUntil(() => first.logs.some(({ msg }) => msg.startsWith('Emptied the MQTT session')))

  await first.host.close()
  await publishEvents(20)
  const third = await joinCluster(t, settings)
  await waitForCompletedRuns(third.api, 65)
  t.equal(await getMetric(third.api, 'aqh_agent_runs_total'), 65)
})

t.test("a device's window is not split between hosts, and survives a change of leader", needsBoth, async (t) => {
  const broker = await startMosquitto(t)
  const files = createAgentsFile({ sources: [{ topic: 'cam', format: 'rows', window_seconds: 3600 }] })
  const settings = await createClusterSettings(t, { files, settings: broker.env })
  const status = await collectMessages(t, broker.url, 'andon/status')
  const hosts = await Promise.all([joinCluster(t, settings), joinCluster(t, settings)])
  const leader = await waitUntil(() => hosts.find(({ logs }) => isLeader(logs, 'mqtt')))
  const other = hosts.find((host) => host !== leader)
  await waitUntil(() => leader.logs.filter(({ msg }) => msg.startsWith('Connected to')).length === 2)

  const client = await connect(t, broker.url)
  for (let count = 0; count < 10; count++)
    await client.publishAsync('cam', '{"label":"Rupture","confidence":0.9}', { qos: 1 })
  await waitUntil(async () => (await getMetric(leader.api, 'andon_detector_messages_total{outcome="accepted"}')) === 10)
  await leader.host.close()
  await waitForCompletedRuns(other.api, 1)
  const runs = (await other.api.get('/agents/runs')).body
  t.same([runs.length, (await other.api.waitForResult(runs[0].run_id)).analysis.total_detections], [1, 10])
  await waitUntil(() => status.length === 3)
  t.same(status, ['online', 'offline', 'online'])
})
