import { join } from 'node:path'
import { DatabaseSync } from 'node:sqlite'
import { connect as createClient } from 'mqtt'
import t from 'tap'
import { spawnHost } from '../support/cli.ts'
import { collectMessages, connect, createEventPayload, TOPIC } from '../support/mqtt.ts'
import { connectRawClient, createConnectPacket, createSubscribePacket } from '../support/raw-mqtt.ts'
import { waitUntil } from '../support/wait-until.ts'

const RESULTS_TOPIC = 'andon/results'
const MQTT_3_SESSION = { clientId: 'mes', clean: false }
const createMqtt5Session = (clientId, sessionExpiryInterval) => ({
  clientId,
  clean: false,
  protocolVersion: 5,
  properties: { sessionExpiryInterval },
})

const startHost = (t) => spawnHost(t, { settings: { MQTT_DISABLED: false } })

async function restartHost(t, host, signal) {
  await host.stop(signal)
  return spawnHost(t, { settings: host.settings })
}

function countRows(host, table) {
  using database = new DatabaseSync(join(host.settings.DATA_DIR, 'andon.db'), { readOnly: true })
  return database.prepare(`SELECT count(*) AS count FROM ${table}`).get().count
}

async function createSession(t, host, session) {
  const client = await connect(t, host.mqtt, session)
  await client.subscribeAsync([RESULTS_TOPIC, '+/results'], { qos: 1 })
  await client.endAsync()
}

/** Resolves once the broker has taken the result of each run from the outbox. */
async function runBatches(t, host, runIds) {
  const results = await collectMessages(t, host.mqtt, RESULTS_TOPIC)
  const producer = await connect(t, host.mqtt)
  for (const [index, runId] of runIds.entries()) {
    await producer.publishAsync(TOPIC, createEventPayload(runId), { qos: 1 })
    await waitUntil(() => results.length > index)
  }
  await waitUntil(async () => (await host.api.get('/outbox')).body.every(({ pending }) => pending === 0))
}

/** Reconnects without subscribing, runs the batch `last`, and returns the run ids that the session received. */
async function resumeSession(t, host, session) {
  const runIds = []
  // The listener must exist before CONNACK, which the queued messages follow immediately.
  const client = createClient(host.mqtt, { ...session, reconnectPeriod: 0 })
  t.teardown(() => client.endAsync(true))
  client.on('error', () => {}).on('message', (_topic, payload) => runIds.push(JSON.parse(payload).run_id))
  await waitUntil(() => client.connected)
  await runBatches(t, host, ['last'])
  await waitUntil(() => runIds.includes('last'))
  return runIds
}

for (const [signal, session] of [
  ['SIGTERM', MQTT_3_SESSION],
  ['SIGKILL', MQTT_3_SESSION],
  ['SIGKILL', createMqtt5Session('mes', 3600)],
] as const) {
  const version = session.protocolVersion ?? '3.1.1'
  t.test(`an offline MQTT ${version} subscriber gets its results in order after two ${signal} restarts`, async (t) => {
    let host = await startHost(t)
    await createSession(t, host, session)
    await runBatches(t, host, ['a', 'b'])
    host = await restartHost(t, host, signal)
    await runBatches(t, host, ['c'])
    host = await restartHost(t, host, signal)
    t.same(await resumeSession(t, host, session), ['a', 'b', 'c', 'last'])
    await t.resolves(waitUntil(() => countRows(host, 'mqtt_session_messages') === 0))
  })
}

t.test('after SIGKILL, a subscriber gets only the results that it had not acknowledged', async (t) => {
  let host = await startHost(t)
  const subscriber = connectRawClient(t, host.mqtt)
  subscriber.send(createConnectPacket('mes', { clean: false }), createSubscribePacket(RESULTS_TOPIC))
  await waitUntil(() => subscriber.getPackets('suback').length === 1)
  await runBatches(t, host, ['a', 'b', 'c'])
  await waitUntil(() => subscriber.getPackets('publish').length === 3)
  subscriber.send({ cmd: 'puback', messageId: subscriber.getPackets('publish')[1].messageId })
  await waitUntil(() => countRows(host, 'mqtt_session_messages') === 2)
  host = await restartHost(t, host, 'SIGKILL')
  t.same(await resumeSession(t, host, MQTT_3_SESSION), ['a', 'c', 'last'])
})

t.test('a clean connection, an UNSUBSCRIBE and an expired session each remove their stored rows', async (t) => {
  let host = await startHost(t)
  await createSession(t, host, MQTT_3_SESSION)
  const expiring = await connect(t, host.mqtt, createMqtt5Session('expiring', 1))
  await expiring.subscribeAsync('other', { qos: 1 })
  await runBatches(t, host, ['a'])
  t.same([countRows(host, 'mqtt_subscriptions'), countRows(host, 'mqtt_session_messages')], [3, 1])

  host = await restartHost(t, host, 'SIGKILL')
  await connect(t, host.mqtt, { clientId: 'mes', clean: true })
  const unsubscribing = await connect(t, host.mqtt, { clientId: 'unsubscribing', clean: false })
  await unsubscribing.subscribeAsync('other', { qos: 1 })
  await unsubscribing.unsubscribeAsync('other')
  await waitUntil(() => countRows(host, 'mqtt_subscriptions') === 0)
  t.equal(countRows(host, 'mqtt_session_messages'), 0)
  t.equal((await host.api.get('/ready')).status, 200)
})
