// Clients that send packets without waiting for a response, as MQTT allows.
import t from 'tap'
import { connect, createEventPayload } from '../../support/mqtt.ts'
import {
  connectRawClient,
  createConnectPacket,
  createPublishPacket,
  createSubscribePacket,
} from '../../support/raw-mqtt.ts'
import { waitUntil } from '../../support/wait-until.ts'
import { startIntake } from './harness.ts'

const CREDENTIALS = { MQTT_USERNAME: 'line', MQTT_PASSWORD: 'right' }
const createLoginPacket = (password) =>
  createConnectPacket('producer', { username: 'line', password: Buffer.from(password) })
/** Payload sizes around multiples of the 64 KiB read buffer. */
const SIZES = [0, 70_000, 100_000, 140_000, 300_000]
const createSizedPacket = (size) =>
  createPublishPacket(createEventPayload(`run-${size}`, { note: 'x'.repeat(size) }), { qos: 1, messageId: 1 })

t.test('packets pipelined after a CONNECT are processed only if the password is correct', async (t) => {
  const intake = await startIntake(t, CREDENTIALS)
  for (const size of SIZES) {
    const client = connectRawClient(t, intake.address)
    client.send(createLoginPacket('wrong'), createSizedPacket(size), createSubscribePacket('#'))
    await client.closed
    t.same([...client.getPackets('suback'), ...client.getPackets('publish')], [])
  }
  t.same(intake.storedRunIds, [])

  for (const size of SIZES) {
    const client = connectRawClient(t, intake.address)
    client.send(createLoginPacket('right'), createSizedPacket(size))
    await waitUntil(() => client.getPackets('puback').length === 1)
  }
  t.same(
    intake.storedRunIds,
    SIZES.map((size) => `run-${size}`),
  )
})

t.test('a PUBLISH before CONNECT closes the connection before its payload arrives', async (t) => {
  const client = connectRawClient(t, (await startIntake(t)).address)
  // The fixed header of a 32 MiB PUBLISH. The CONNECT timeout of aedes is 30 s.
  client.socket.write(Buffer.of(0x30, 0x80, 0x80, 0x80, 0x10))
  await t.resolves(waitUntil(() => client.socket.closed, 20_000))
})

for (const qos of [0, 1]) {
  t.test(`QoS ${qos}: events sent before CONNACK are all stored in order`, async (t) => {
    const intake = await startIntake(t)
    const ids = Array.from({ length: 2000 }, (_, index) => `run-${index}`)
    const client = connectRawClient(t, intake.address)
    client.send(
      createConnectPacket('producer'),
      ...ids.map((id, index) => createPublishPacket(createEventPayload(id), { qos, messageId: index + 1 })),
    )
    await waitUntil(() => client.socket.closed || intake.storedRunIds.length === ids.length)
    t.same(intake.storedRunIds, ids)
  })
}

for (const clean of [true, false]) {
  t.test(`a subscriber receives each message once, even if it was reordered (clean: ${clean})`, async (t) => {
    const { address } = await startIntake(t)
    const offlineClient = await connect(t, address, { clientId: 'offline', clean: false })
    await offlineClient.subscribeAsync('line/queued', { qos: 1 })
    await offlineClient.endAsync()
    const subscriber = connectRawClient(t, address)
    subscriber.send(createConnectPacket('subscriber', { clean }), createSubscribePacket('line/#', 'line/+'))
    await waitUntil(() => subscriber.getPackets('suback').length === 1)
    const listReceived = () => subscriber.getPackets('publish').map(({ topic, payload }) => `${topic} ${payload}`)

    // Each kind takes a different number of asynchronous steps in the broker. Every ordered pair of kinds is sent.
    const kinds = [0, 1].flatMap((qos) => [
      { topic: 'line/retained', qos, retain: true },
      { topic: 'line/queued', qos },
      { topic: 'line/plain', qos },
    ])
    const messages = kinds
      .flatMap((first) => kinds.flatMap((second) => [first, second]))
      .map((kind, index) => createPublishPacket(String(index), { ...kind, messageId: index + 1 }))
    const producer = connectRawClient(t, address)
    producer.send(createConnectPacket('producer'))
    await waitUntil(() => producer.getPackets('connack').length === 1)
    producer.send(...messages)
    await waitUntil(() => producer.getPackets('puback').length === messages.length / 2)
    producer.send(createPublishPacket('end', { topic: 'line/end', qos: 1, messageId: 1, retain: true }))
    await waitUntil(() => subscriber.socket.closed || listReceived().includes('line/end end'))
    const expected = [...messages.map(({ topic, payload }) => `${topic} ${payload}`), 'line/end end']
    t.same(listReceived().toSorted(), expected.toSorted())
  })
}
