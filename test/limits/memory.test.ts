// Tests the limits that bound the memory of the host and of a sandbox.
import { once } from 'node:events'
import t from 'tap'
import { bundleProgram } from '../../plugins/install/bundler.ts'
import { Sandbox } from '../../plugins/sandbox/sandbox.ts'
import { testContext } from '../../plugins/sdk/index.ts'
import { startIntake } from '../host/mqtt/harness.ts'
import { collectMessages, connect, createEventPayload, TOPIC } from '../support/mqtt.ts'
import { createDirectory } from '../support/plugins.ts'
import {
  connectRawClient,
  createConnectPacket,
  createPublishPacket,
  createSubscribePacket,
} from '../support/raw-mqtt.ts'
import { waitUntil } from '../support/wait-until.ts'
import { createRange, MIB, slowTestOptions } from './harness.ts'

t.test('MiB of messages that wait for their acknowledgement: 128', slowTestOptions, async (t) => {
  let release
  const released = new Promise((resolve) => (release = resolve))
  const intake = await startIntake(t, { MQTT_ACK: 'terminal' }, { end: () => released })
  const producer = await connect(t, intake.address, { keepalive: 0 })
  const ids = createRange(160).map(String)
  // Each message counts as its size plus 1 KiB.
  const send = (id) => producer.publishAsync(TOPIC, createEventPayload(id).padEnd(MIB - 1024), { qos: 1 })

  const publishes = ids.slice(0, 127).map(send)
  await waitUntil(() => intake.storedRunIds.length === 127)
  await t.resolves(connect(t, intake.address), 'below the limit, a client is accepted')
  publishes.push(...ids.slice(127).map(send))
  await waitUntil(() => intake.storedRunIds.length >= 128)
  await t.rejects(connect(t, intake.address), 'at the limit, a client is rejected')
  t.equal(intake.storedRunIds.length, 128, 'at the limit, no further message is read')

  release()
  await Promise.all(publishes)
  t.same(intake.storedRunIds, ids)
  await t.resolves(connect(t, intake.address))
})

/**
 * Publishes `mebibytes` messages of 1 MiB to a paused subscriber, then resumes it and counts those that it receives.
 */
async function publishToPausedSubscriber(t, mebibytes) {
  const intake = await startIntake(t)
  const subscriber = connectRawClient(t, intake.address)
  subscriber.send(createConnectPacket('frozen'), createSubscribePacket('frames'))
  await waitUntil(() => subscriber.getPackets('suback').length === 1)
  subscriber.socket.pause()
  const producer = await connect(t, intake.address, { keepalive: 0 })
  for (let count = 0; count < mebibytes; count++) await producer.publishAsync('frames', Buffer.alloc(MIB), { qos: 1 })
  subscriber.socket.resume()
  await waitUntil(() => subscriber.socket.closed || subscriber.getPackets('publish').length === mebibytes)
  return { receivedCount: subscriber.getPackets('publish').length, log: intake.getLog() }
}

t.test('MiB that a peer leaves unread: 32', async (t) => {
  t.same(await publishToPausedSubscriber(t, 32), { receivedCount: 32, log: '' })
  // The socket buffers hold several MiB as well.
  const { receivedCount, log } = await publishToPausedSubscriber(t, 96)
  t.ok(receivedCount < 96, 'over the limit, the peer is disconnected')
  t.match(log, /Closed an MQTT connection: it left more than 32 MiB unread/)
})

t.test(
  "a session's stored messages count towards the offline queue limit, not the unread limit, on reconnection",
  async (t) => {
    const intake = await startIntake(t)
    const producer = await connect(t, intake.address, { keepalive: 0 })
    const send = (topic, payload) => producer.publishAsync(topic, payload, { qos: 1 })
    const session = createConnectPacket('dashboard', { clean: false })
    const subscriber = connectRawClient(t, intake.address)
    // The subscriber reads but never acknowledges, so its session fills regardless of the socket buffer size.
    subscriber.send(session, createSubscribePacket('frames', 'end'))
    await waitUntil(() => subscriber.getPackets('suback').length === 1)
    for (let count = 1; count <= 80; count++) {
      const nextPacket = once(subscriber.reader, 'packet')
      await Promise.all([send('frames', Buffer.alloc(MIB)), nextPacket])
    }
    const disconnectedIds = await collectMessages(t, intake.address, '$SYS/+/disconnect/clients')
    subscriber.socket.destroy()
    await waitUntil(() => disconnectedIds.includes('dashboard'))
    await send('frames', 'no room for this')

    const resumed = connectRawClient(t, intake.address)
    resumed.socket.pause()
    // Once this event is stored, the broker has begun to send the stored messages. 'end' must arrive after them.
    resumed.send(session, createPublishPacket(createEventPayload('returned')))
    await waitUntil(() => intake.storedRunIds.length > 0 || disconnectedIds.length > 1)
    await send('end', '')
    resumed.socket.resume()
    await waitUntil(() => resumed.socket.closed || resumed.getPackets('publish').at(-1)?.topic === 'end')
    t.equal(resumed.getPackets('publish').length, 81)
    t.match(intake.getLog(), /session of an offline MQTT subscriber is full/)
  },
)

/** Starts a broker and a producer. Each message from `publishMessage` counts as exactly 1 MiB. */
async function startPublisher(t) {
  const intake = await startIntake(t)
  const producer = await connect(t, intake.address, { keepalive: 0 })
  const payload = Buffer.alloc(MIB - 1024)
  const publishMessage = (topic, qos = 1) => producer.publishAsync(topic, payload, { qos })
  /** Connects a persistent subscriber of the topic `clientId`, which reads every message and acknowledges none. */
  async function connectNonAcknowledging(clientId) {
    const subscriber = connectRawClient(t, intake.address)
    subscriber.send(createConnectPacket(clientId, { clean: false }), createSubscribePacket(clientId))
    await waitUntil(() => subscriber.getPackets('suback').length === 1)
    const fillSession = async (mebibytes) => {
      for (let count = 0; count < mebibytes; count++) {
        await Promise.all([once(subscriber.reader, 'packet'), publishMessage(clientId)])
      }
    }
    return { ...subscriber, fillSession }
  }
  return { intake, publishMessage, connectNonAcknowledging }
}

t.test('MiB that a connected persistent subscriber leaves unacknowledged: 128', async (t) => {
  const { intake, publishMessage, connectNonAcknowledging } = await startPublisher(t)
  const subscriber = await connectNonAcknowledging('dashboard')
  await subscriber.fillSession(128)
  t.equal(intake.getLog(), '')
  await publishMessage('dashboard')
  await waitUntil(() => subscriber.socket.closed)
  t.match(intake.getLog(), /Closed an MQTT connection: it left more than 128 MiB unacknowledged/)

  await publishMessage('dashboard')
  const resumed = connectRawClient(t, intake.address)
  resumed.send(createConnectPacket('dashboard', { clean: false }), createSubscribePacket('end'))
  await waitUntil(() => resumed.getPackets('suback').length === 1)
  await publishMessage('end')
  await waitUntil(() => resumed.getPackets('publish').at(-1)?.topic === 'end')
  t.equal(resumed.getPackets('publish').length, 130, "the session keeps 129 messages, which precede 'end'")
})

t.test('MiB that all connected persistent subscribers leave unacknowledged: 256', async (t) => {
  const { intake, connectNonAcknowledging } = await startPublisher(t)
  const subscribers = await Promise.all(['first', 'largest', 'last'].map(connectNonAcknowledging))
  for (const [index, mebibytes] of [80, 96, 80].entries()) await subscribers[index].fillSession(mebibytes)
  t.equal(intake.getLog(), '')
  await subscribers[2].fillSession(1)
  await waitUntil(() => subscribers[1].socket.closed)
  t.match(intake.getLog(), /subscribers left more than 256 MiB unacknowledged/)
  t.strictSame([subscribers[0].socket.closed, subscribers[2].socket.closed], [false, false])
})

for (const qos of [1, 2]) {
  t.test(`acknowledged QoS ${qos} messages do not count towards the limit of a session`, async (t) => {
    const { intake, publishMessage } = await startPublisher(t)
    const subscriber = await connect(t, intake.address, { clientId: 'dashboard', clean: false, keepalive: 0 })
    await subscriber.subscribeAsync('frames', { qos })
    for (let count = 0; count < 140 && subscriber.connected; count++) {
      const received = Promise.withResolvers()
      subscriber.once('message', received.resolve).once('close', received.resolve)
      await Promise.all([received.promise, publishMessage('frames', qos)])
      subscriber.off('close', received.resolve)
    }
    t.equal(intake.getLog(), '')
    t.ok(subscriber.connected)
  })
}

t.test('MiB that a sandbox has resident: 512', slowTestOptions, async (t) => {
  // A resizable buffer is allocated outside the heap, so the heap limit does not apply.
  const source = `export async function run({ agentConfig: { bytes, waitMs } }) {
    const held = new Uint8Array(new ArrayBuffer(bytes, { maxByteLength: bytes })).fill(1)
    await new Promise((resolve) => setTimeout(resolve, waitMs))
    return { bytes: held.length }
  }`
  const directory = createDirectory({ 'index.ts': source })
  const { program } = await bundleProgram({ root: directory, directory, entry: 'index.ts' })
  const sandbox = new Sandbox({ label: 'sample', program, timeoutSeconds: 86_400 })
  t.teardown(() => sandbox.close())
  const allocate = (bytes, waitMs) => sandbox.run(testContext({ agentConfig: { bytes, waitMs } }))

  await t.rejects(allocate(512 * MIB, 1e9), /its process is limited to 512 MiB/)
  // Node.js itself takes some 60 MiB.
  t.same(await allocate(420 * MIB, 200), { bytes: 420 * MIB })
})
