import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import t from 'tap'
import { AndonError } from '../../../core/util/errors.ts'
import { connect, createEventPayload, TOPIC } from '../../support/mqtt.ts'
import { connectRawClient, createConnectPacket } from '../../support/raw-mqtt.ts'
import { waitUntil } from '../../support/wait-until.ts'
import { createCertificates, startIntake } from './harness.ts'

const createRunIds = (count: number) => Array.from({ length: count }, (_, index) => `run-${index}`)

for (const [protocolVersion, qos] of [
  [4, 1],
  [4, 2],
  [5, 1],
  [5, 2],
] as const) {
  t.test(`protocol level ${protocolVersion}, QoS ${qos}: events are acknowledged in order, once stored`, async (t) => {
    let isDiskFull = true
    const store = () => {
      if (isDiskFull) throw new AndonError('StoreUnavailable', 'disk full')
    }
    const intake = await startIntake(t, {}, { store })
    const client = await connect(t, intake.address, { protocolVersion })
    const acknowledged: string[] = []
    const publishEvent = (id: string, topic = TOPIC) =>
      client.publish(topic, createEventPayload(id), { qos }, () => acknowledged.push(id))
    for (const id of createRunIds(2000)) publishEvent(id)
    publishEvent('other', 'another/topic')

    await waitUntil(() => /cannot be stored/.test(intake.getLog()))
    await sleep(700)
    t.same(acknowledged, [])
    isDiskFull = false
    await waitUntil(() => acknowledged.length === 2001)
    t.same(intake.storedRunIds, createRunIds(2000))
    t.same(acknowledged, [...createRunIds(2000), 'other'])
  })
}

t.test('pending acknowledgements block neither pings nor later events', async (t) => {
  let endRuns!: () => void
  const ended = new Promise<void>((resolve) => (endRuns = resolve))
  const intake = await startIntake(t, { MQTT_ACK: 'terminal' }, { end: () => ended })
  const client = await connect(t, intake.address, { keepalive: 0 })
  const responses: string[] = []
  client.on('packetreceive', ({ cmd }) => responses.push(cmd))
  for (const id of createRunIds(50)) client.publish(TOPIC, createEventPayload(id), { qos: 1 })
  await waitUntil(() => intake.storedRunIds.length === 50)
  client.publish(TOPIC, createEventPayload('later'), { qos: 1 })
  await waitUntil(() => intake.storedRunIds.includes('later'))
  client.sendPing()
  await waitUntil(() => responses.length > 0)
  endRuns()
  await waitUntil(() => responses.length === 52)
  t.same(responses, ['pingresp', ...Array(51).fill('puback')])
})

t.test('an event that is not stored at shutdown is not acknowledged, nor is any later event', async (t) => {
  const store = (id: string) => (id === 'b' ? Promise.reject(new AndonError('ShuttingDown', 'stopping')) : 0)
  const intake = await startIntake(t, {}, { store })
  const client = await connect(t, intake.address)
  const acknowledged: string[] = []
  for (const id of 'abc')
    client.publish(TOPIC, createEventPayload(id), { qos: 1 }, (error) => error || acknowledged.push(id))
  await waitUntil(() => intake.storedRunIds.length === 2)
  await Promise.all([once(client, 'close'), intake.close()])
  t.same(acknowledged, ['a'])
})

t.test('invalid and oversize messages are acknowledged and counted, and oversize ones are not forwarded', async (t) => {
  const intake = await startIntake(t, { MQTT_MAX_PAYLOAD_BYTES: 200, MQTT_PUBLISH: false })
  const client = await connect(t, intake.address)
  const sizes: number[] = []
  client.on('message', (_topic, payload) => sizes.push(payload.length))
  await client.subscribeAsync('#')
  const payloads = [
    '',
    '{',
    createEventPayload('big').padEnd(201),
    Buffer.alloc(20_000_000),
    createEventPayload('fits').padEnd(200),
  ]
  await Promise.all(payloads.map((payload) => client.publishAsync(TOPIC, payload, { qos: 1 })))
  t.same(intake.storedRunIds, ['fits'])
  t.same(intake.outcomes, ['unusable', 'unusable', 'unusable', 'unusable', 'accepted'])
  t.match(intake.getLog(), 'larger than MQTT_MAX_PAYLOAD_BYTES (200)')
  await waitUntil(() => sizes.includes(200))
  t.same(sizes, [0, 1, 200])
})

t.test('reading pauses at the backlog limit and resumes below it', async (t) => {
  let release!: () => void
  const released = new Promise<void>((resolve) => (release = resolve))
  let readCount = 0
  const intake = await startIntake(t, {}, { store: () => (readCount++, released) })
  const client = await connect(t, intake.address)
  const payload = Buffer.from(createEventPayload('big').padEnd(1024 * 1024))
  for (let sent = 0; sent < 150; sent++) client.publish(TOPIC, payload)
  await waitUntil(() => readCount >= 128)
  await sleep(500)
  t.ok(readCount < 131, `read ${readCount}`)
  release()
  await waitUntil(() => intake.storedRunIds.length === 150)
})

t.test('a QoS 0 event is stored even if its publisher disconnects immediately', async (t) => {
  const intake = await startIntake(t, { MQTT_BATCH_TOPIC: 'line/+/done' })
  const client = await connect(t, intake.address)
  for (const id of createRunIds(3000)) client.publish('line/7/done', createEventPayload(id))
  client.end()
  await waitUntil(() => intake.storedRunIds.length === 3000)
  t.same(intake.storedRunIds, createRunIds(3000))
})

t.test('a stalled subscriber is disconnected, and the queue of an offline subscriber is limited', async (t) => {
  const intake = await startIntake(t)
  const offlineClient = await connect(t, intake.address, { clientId: 'offline', clean: false })
  await offlineClient.subscribeAsync('frames', { qos: 1 })
  await offlineClient.endAsync()
  const stalledClient = await connect(t, intake.address)
  await stalledClient.subscribeAsync('frames')
  stalledClient.stream.unpipe().pause()

  const client = await connect(t, intake.address)
  for (let sent = 0; sent < 60; sent++) await client.publishAsync('frames', Buffer.alloc(1_000_000), { qos: 1 })
  t.match(intake.getLog(), /session of an offline MQTT subscriber is full/)
  stalledClient.stream.resume()
  await waitUntil(() => !stalledClient.connected)
})

t.test('a resumed session receives stored and new messages in order, once each', async (t) => {
  const intake = await startIntake(t)
  const session = { clientId: 'resumed', clean: false }
  const subscriber = await connect(t, intake.address, session)
  await subscriber.subscribeAsync(['frames', 'frames/#'], { qos: 1 })
  await subscriber.endAsync()
  const producer = await connect(t, intake.address)
  const published = []
  const publishNext = () => {
    published.push(String(published.length))
    return producer.publishAsync('frames', published.at(-1), { qos: 1 })
  }
  await Promise.all(Array.from({ length: 500 }, publishNext))

  const resumed = connectRawClient(t, intake.address)
  const listPayloads = () => resumed.getPackets('publish').map(({ payload }) => String(payload))
  resumed.send(createConnectPacket(session.clientId, session))
  while (published.length < 1500) await publishNext()
  await waitUntil(() => listPayloads().length >= published.length)
  t.strictSame(listPayloads(), published)
})

t.test('MQTT 5 properties count towards the limit of an offline session', async (t) => {
  const intake = await startIntake(t)
  const subscriber = await connect(t, intake.address, { clientId: 'offline', clean: false })
  await subscriber.subscribeAsync('frames', { qos: 1 })
  await subscriber.endAsync()
  const producer = await connect(t, intake.address, { protocolVersion: 5 })
  const properties = { userProperties: { note: Array(20).fill('x'.repeat(50_000)) } }
  for (let count = 0; count < 40; count++) await producer.publishAsync('frames', 'x', { qos: 1, properties })
  t.match(intake.getLog(), /session of an offline MQTT subscriber is full/)
})

t.test('the embedded broker requires MQTT_USERNAME and MQTT_PASSWORD if they are set', async (t) => {
  const { address, getLog } = await startIntake(t, { MQTT_USERNAME: 'line', MQTT_PASSWORD: 'hunter2' })
  await t.rejects(connect(t, address), /Not authorized/)
  await t.rejects(connect(t, address, { username: 'line', password: 'hunter3' }), /Not authorized/)
  await t.rejects(connect(t, address, { username: 'other', password: 'hunter2' }), /Not authorized/)
  await t.resolves(connect(t, address, { username: 'line', password: 'hunter2' }))
  await t.rejects(connect(t, address, { protocolVersion: 5 }), /Not authorized/)
  await t.resolves(connect(t, address, { protocolVersion: 5, username: 'line', password: 'hunter2' }))
  t.notMatch(getLog(), /hunter/)
})

t.test('the embedded broker serves TLS, and requires a client certificate if MQTT_CA_FILE is set', async (t) => {
  const { ca, server, client } = createCertificates(t.testdir())
  const tls = { MQTT_TLS: true, MQTT_CERT_FILE: server.cert, MQTT_KEY_FILE: server.key }
  const clientTls = { ca: readFileSync(ca.cert) }
  await t.resolves(connect(t, (await startIntake(t, tls)).address, clientTls))

  const intake = await startIntake(t, { ...tls, MQTT_CA_FILE: ca.cert })
  await t.rejects(connect(t, intake.address, clientTls))
  const authenticatedClient = await connect(t, intake.address, {
    ...clientTls,
    cert: readFileSync(client.cert),
    key: readFileSync(client.key),
  })
  await authenticatedClient.publishAsync(TOPIC, createEventPayload('secure'), { qos: 1 })
  t.same(intake.storedRunIds, ['secure'])

  await t.rejects(startIntake(t, { MQTT_TLS: true }), /set MQTT_CERT_FILE and MQTT_KEY_FILE/)
  await t.rejects(startIntake(t, { ...tls, MQTT_TLS: false }), /set MQTT_TLS=true/)
  await t.rejects(startIntake(t, { ...tls, MQTT_KEY_FILE: client.key }), /MQTT_KEY_FILE must/)
  await t.rejects(startIntake(t, { ...tls, MQTT_CA_FILE: ca.key }), /MQTT_CA_FILE must/)
})

t.test('startup fails with a hint if MQTT_PORT is in use', async (t) => {
  const { port } = new URL((await startIntake(t)).address)
  await t.rejects(startIntake(t, { MQTT_PORT: port }), /is in use.*set MQTT_HOST/)
})
