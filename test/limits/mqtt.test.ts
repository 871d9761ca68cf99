import t from 'tap'
import { MQTT_LIMITS } from '../../host/mqtt/limits.ts'
import { createStore, openSqlite } from '../../host/store/index.ts'
import { spawnHost } from '../support/cli.ts'
import { collectMessages, connect } from '../support/mqtt.ts'
import { createAgentsFile } from '../support/receiver.ts'
import { createTempDirectory } from '../support/temp-directory.ts'
import { waitUntil } from '../support/wait-until.ts'
import { createRange, HEAP_LIMITED_ARGS, MIB, slowTestOptions, testLimit } from './harness.ts'

async function startWithPublisher(t) {
  const sources = [{ topic: 'rows', format: 'rows', window_seconds: 86_400 }]
  const running = await spawnHost(t, {
    args: HEAP_LIMITED_ARGS,
    files: createAgentsFile({ sources }),
    settings: { MQTT_DISABLED: false },
  })
  const client = await connect(t, running.mqtt)
  return {
    ...running,
    publish: async (topic, payloads) => {
      for (let offset = 0; offset < payloads.length; offset += 5000) {
        const chunk = payloads.slice(offset, offset + 5000)
        await Promise.all(chunk.map((message) => client.publishAsync(topic, JSON.stringify(message), { qos: 1 })))
      }
    },
    /** Waits until a window has closed, and returns the results of all closed windows. */
    waitForWindowResults: async () => {
      const stubs = await waitUntil(() => running.api.get('/agents/runs').then(({ body }) => body.length > 0 && body))
      return Promise.all(stubs.map(({ run_id }) => running.api.waitForResult(run_id)))
    },
  }
}

t.test('connections: 4096', slowTestOptions, async (t) => {
  const { mqtt, api, output } = await startWithPublisher(t)
  const clients = []
  const openConnection = () => connect({ teardown() {} }, mqtt, { keepalive: 0 }).then((client) => clients.push(client))
  t.teardown(() => clients.forEach((client) => client.end(true)))
  // `startWithPublisher` has opened one connection.
  while (clients.length < 4095) await Promise.all(createRange(117).map(openConnection))
  await t.rejects(openConnection(), 'connection 4097 is rejected')
  await waitUntil(() => output.stderr.includes('Refused an MQTT connection, since 4096 are open'))
  t.ok(clients.every(({ connected }) => connected))
  t.equal((await api.run()).status, 'completed')
  await clients.pop().endAsync()
  await waitUntil(() => openConnection().catch(() => false))
})

t.test('open windows: 10000', slowTestOptions, async (t) => {
  const { publish, waitForWindowResults, api } = await startWithPublisher(t)
  const createRow = (index) => ({ device: `d${index}`, label: `l${index}`, confidence: 1 })
  await publish('rows', [...createRange(10_000), 0].map(createRow))
  await publish('rows', [createRow(10_000)])
  // The first window was still open for its second row, and is the only one to close.
  t.match(await waitForWindowResults(), [{ analysis: { total_detections: 2, by_class: [{ label: 'l0' }] } }])
  t.equal((await api.get('/agents/runs')).body.length, 1)
})

t.test(`bytes of a window: ${16 * MIB}`, async (t) => {
  const { publish, waitForWindowResults } = await startWithPublisher(t)
  const createRowsOfSize = (bytes) => [{ label: 'a', confidence: 1, note: 'x'.repeat(bytes - 40) }]
  t.equal(JSON.stringify(createRowsOfSize(100)).length, 100)
  await publish('rows', [...Array(15).fill(MIB), MIB - 1, 100, 100].map(createRowsOfSize))
  t.match(await waitForWindowResults(), [{ status: 'completed', ticket: { summary: /^17 detections/ } }])
})

t.test('the last 200,000 tracked objects are kept, and older ones are deleted', slowTestOptions, async (t) => {
  const store = await createStore(await openSqlite(createTempDirectory()), { shared: false })
  t.teardown(() => store.close())
  const addTrack = (index, id = 'first') =>
    store.windows.addPart({ window: { id, device: 'a' }, json: '[]', track: { key: `${index}`, confidence: 1 } }, index)
  await Promise.all(createRange(200_002).map((index) => addTrack(index)))
  await store.windows.pruneKeys(MQTT_LIMITS.deduplicationKeys)
  t.same([await addTrack(2, 'later'), await addTrack(0, 'later')], [false, true])
})

testLimit(t, 'MiB for an offline subscriber', 32, /^32 of 33$/, async (size, t) => {
  const { mqtt, publish } = await startWithPublisher(t)
  const session = { clientId: 'absent', clean: false }
  const subscriber = await connect(t, mqtt, session)
  await subscriber.subscribeAsync('frames', { qos: 1 })
  await subscriber.endAsync()
  // Each message counts as its size plus 1 KiB.
  await publish('frames', Array(size).fill('x'.repeat(MIB - 1024 - 2)))
  const messages = await collectMessages(t, mqtt, 'frames', session)
  await publish('frames', [0])
  await waitUntil(() => messages.includes('0'))
  const delivered = await waitUntil(() => messages.length > 32 && messages.length - 1)
  return delivered === size || `${delivered} of ${size}`
})

testLimit(t, 'MiB of retained messages', 128, /^128 of 129$/, async (size, t) => {
  const { mqtt } = await startWithPublisher(t)
  const client = await connect(t, mqtt)
  const retain = (topic, payload) => client.publishAsync(topic, payload, { qos: 1, retain: true })
  await retain('andon/status', '')
  const topics = createRange(size).map((index) => `picture/${1000 + index}`)
  // Each message counts as its size plus its topic and 1 KiB. A topic's second message replaces the first.
  for (const topic of [topics[0], ...topics]) await retain(topic, 'x'.repeat(MIB - 1024 - topic.length))
  const delivered = new Set()
  client.on('message', (topic) => delivered.add(topic))
  for (const topic of topics) await client.subscribeAsync(topic)
  await waitUntil(() => delivered.size >= 128)
  await retain('andon/status', '')
  return delivered.size === size || `${delivered.size} of ${size}`
})

testLimit(t, 'MiB for all offline subscribers', 256, /^fullest$/, async (size, t) => {
  const { mqtt, publish } = await startWithPublisher(t)
  const createSessionOptions = (clientId) => ({ clientId, clean: false })
  const createOfflineSession = async (clientId, topic) => {
    const client = await connect(t, mqtt, createSessionOptions(clientId))
    await client.subscribeAsync(topic, { qos: 1 })
    await client.endAsync()
  }
  const others = createRange(size - 3).map((index) => `other-${index}`)
  for (const id of ['first', 'fullest', ...others]) await createOfflineSession(id, id)
  await createOfflineSession('sharer', 'first')
  // A shared payload counts once, plus 1 KiB for each session.
  await publish('first', ['x'.repeat(MIB - 2 * 1024 - 2)])
  for (const topic of [...others, 'fullest', 'fullest']) await publish(topic, ['x'.repeat(MIB - 1024 - 2)])
  const removed = []
  for (const id of ['first', 'sharer', 'fullest', others[0]]) {
    const messages = await collectMessages(t, mqtt, `${id}/back`, createSessionOptions(id))
    await publish(`${id}/back`, [0])
    await waitUntil(() => messages.includes('0'))
    if (messages.length === 1) removed.push(id)
  }
  return removed.length === 0 || removed.join()
})
