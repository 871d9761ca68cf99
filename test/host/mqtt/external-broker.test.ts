import { once } from 'node:events'
import { connect as connectTcp, createServer } from 'node:net'
import t from 'tap'
import { AndonError } from '../../../core/util/errors.ts'
import { needsMosquitto, startMosquitto, startShippedMosquitto } from '../../support/mosquitto.ts'
import { connect, createEventPayload, TOPIC } from '../../support/mqtt.ts'
import { waitUntil } from '../../support/wait-until.ts'
import { createCertificates, startIntake } from './harness.ts'

const waitUntilConnected = (intake) => waitUntil(() => intake.getHealth().state === 'ok').then(() => intake)

for (const qos of [1, 2] as const) {
  t.test(`QoS ${qos}: the broker resends exactly what was not stored`, needsMosquitto, async (t) => {
    const broker = await startMosquitto(t)
    const env = { ...broker.env, MQTT_QOS: qos }
    const store = (id: string) => (id < 'c' ? 0 : Promise.reject(new AndonError('StoreUnavailable', 'disk full')))
    const first = await waitUntilConnected(await startIntake(t, env, { store }))
    t.match(first.getHealth().detail, 'MQTT 5')
    const client = await connect(t, broker.url)
    for (const id of 'abcd') await client.publishAsync(TOPIC, createEventPayload(id), { qos })
    await waitUntil(() => /cannot be stored/.test(first.getLog()))
    await first.close()
    await client.publishAsync(TOPIC, createEventPayload('e'), { qos })

    const second = await startIntake(t, env)
    await waitUntil(() => second.storedRunIds.includes('e'))
    t.same([first.storedRunIds.join(), second.storedRunIds.join()], ['a,b', 'c,d,e'])
  })
}

t.test(
  'with the shipped mosquitto.conf, QoS 0 events survive restarts of Andon and Mosquitto',
  needsMosquitto,
  async (t) => {
    const broker = await startShippedMosquitto(t)
    const store = () => Promise.reject(new AndonError('StoreUnavailable', 'disk full'))
    const first = await waitUntilConnected(await startIntake(t, broker.env, { store }))
    const producer = await connect(t, broker.url)
    await producer.publishAsync(TOPIC, createEventPayload('in-flight'), { qos: 0 })
    await waitUntil(() => /cannot be stored/.test(first.getLog()))
    await first.close()
    // More than Mosquitto's default queue of 1,000 messages.
    const runIds = Array.from({ length: 1500 }, (_, index) => `queued-${index}`)
    for (const runId of runIds) producer.publish(TOPIC, createEventPayload(runId), { qos: 0 })
    await producer.publishAsync(TOPIC, createEventPayload('last'), { qos: 1 })
    await broker.stop()
    await broker.start()

    const second = await startIntake(t, broker.env)
    await waitUntil(() => second.storedRunIds.includes('last'))
    t.same(second.storedRunIds, ['in-flight', ...runIds, 'last'])
  },
)

t.test('all 5,000 events of a burst are stored while every acknowledgement is pending', needsMosquitto, async (t) => {
  const broker = await startMosquitto(t)
  const intake = await startIntake(t, { ...broker.env, MQTT_ACK: 'terminal' }, { end: () => new Promise(() => {}) })
  await waitUntilConnected(intake)
  const client = await connect(t, broker.url)
  await Promise.all(
    Array.from({ length: 5000 }, (_, id) => client.publishAsync(TOPIC, createEventPayload(`${id}`), { qos: 1 })),
  )
  await waitUntil(() => intake.storedRunIds.length >= 5000)
  t.equal(new Set(intake.storedRunIds).size, 5000)
})

t.test('an oversize event is acknowledged once, and the next one runs', needsMosquitto, async (t) => {
  const broker = await startMosquitto(t)
  const first = await waitUntilConnected(await startIntake(t, broker.env))
  const client = await connect(t, broker.url)
  await client.publishAsync(TOPIC, Buffer.alloc(70_000_000), { qos: 1 })
  await client.publishAsync(TOPIC, createEventPayload('next'), { qos: 1 })
  await waitUntil(() => first.storedRunIds.length > 0)
  t.same(first.outcomes, ['unusable', 'accepted'])
  await first.close()

  // The session still holds the subscription to the first topic.
  const second = await waitUntilConnected(await startIntake(t, { ...broker.env, MQTT_BATCH_TOPIC: 'new/#' }))
  await client.publishAsync(TOPIC, createEventPayload('stale'), { qos: 1 })
  await client.publishAsync('new/topic', createEventPayload('fresh'), { qos: 1 })
  await waitUntil(() => second.storedRunIds.length > 0)
  t.same([second.storedRunIds, second.outcomes], [['fresh'], ['accepted']])
})

t.test('the client starts without its broker, and resubscribes when the session is lost', needsMosquitto, async (t) => {
  const broker = await startMosquitto(t)
  await broker.stop()
  const intake = await startIntake(t, broker.env)
  await waitUntil(() => intake.getHealth().detail !== 'connecting')
  t.match(intake.getHealth(), { state: 'down', detail: /ECONNREFUSED/ })
  for (const id of ['first', 'second']) {
    await broker.start()
    await waitUntilConnected(intake)
    await (await connect(t, broker.url)).publishAsync(TOPIC, createEventPayload(id), { qos: 1 })
    await waitUntil(() => intake.storedRunIds.includes(id))
    await broker.stop('SIGKILL')
    await waitUntil(() => intake.getHealth().state === 'down')
  }
  t.same(intake.storedRunIds, ['first', 'second'])
})

t.test('a rejected login is reported once without the password, and retried', needsMosquitto, async (t) => {
  const broker = await startMosquitto(t, { users: { line: 'right-secret' } })
  const rejectedIntake = await startIntake(t, { ...broker.env, MQTT_USERNAME: 'line', MQTT_PASSWORD: 'wrong-secret' })
  await waitUntil(() => broker.log().split('not authorised').length > 3)
  t.match(rejectedIntake.getHealth(), { state: 'down', detail: /Not authorized/ })
  t.equal(rejectedIntake.logMessages.length, 1)
  t.notMatch(rejectedIntake.getLog(), /secret/)
  await waitUntilConnected(
    await startIntake(t, { ...broker.env, MQTT_USERNAME: 'line', MQTT_PASSWORD: 'right-secret' }),
  )
})

t.test('with TLS, the client verifies the broker and presents its certificate', needsMosquitto, async (t) => {
  const { ca, server, client } = createCertificates(t.testdir())
  const config = [`cafile ${ca.cert}`, `certfile ${server.cert}`, `keyfile ${server.key}`, 'require_certificate true']
  const broker = await startMosquitto(t, { config })
  const env = { ...broker.env, MQTT_TLS: true, MQTT_CERT_FILE: client.cert, MQTT_KEY_FILE: client.key }
  const intakeWithoutCa = await startIntake(t, env)
  await waitUntil(() => /certificate/.test(intakeWithoutCa.getHealth().detail!))
  t.equal(intakeWithoutCa.getHealth().state, 'down')
  t.match(
    (await waitUntilConnected(await startIntake(t, { ...env, MQTT_CA_FILE: ca.cert }))).getHealth().detail,
    'mqtts://',
  )
})

t.test('two processes with one client id back off and name the cause', needsMosquitto, async (t) => {
  const broker = await startMosquitto(t)
  const startedAt = performance.now()
  const intakes = [await startIntake(t, broker.env), await startIntake(t, broker.env)]
  await waitUntil(() => broker.log().split('New client connected').length > 8)
  // The clients alternate, and each waits 200, 400 and 800 ms. A slow machine only increases the total.
  t.ok(performance.now() - startedAt > 2500)
  await waitUntil(() => intakes.every(({ getLog }) => getLog().includes('its own MQTT_BATCH_CLIENT_ID')))
})

t.test('the reconnect delay stays bounded when the connection keeps dropping', async (t) => {
  const CONNACK = Buffer.from([0x20, 3, 0, 0, 0])
  let connectionCount = 0
  const unstableServer = createServer((socket) => {
    connectionCount++
    socket.on('error', () => {}).once('data', () => socket.end(CONNACK))
  })
  await once(unstableServer.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => void unstableServer.close())
  const intake = await startIntake(t, { MQTT_HOST: '127.0.0.1', MQTT_PORT: unstableServer.address().port })
  // Without the maximum delay, the reconnect delays would total 51 s.
  await waitUntil(() => connectionCount >= 9, 40_000)
  t.match(intake.getLog(), 'probably using the client id')
})

/** A proxy to `brokerUrl` that handles each MQTT 5 CONNECT itself, with `answerMqtt5(socket)`. Returns its port. */
async function startMqtt3Proxy(t, brokerUrl, answerMqtt5) {
  const proxy = createServer((socket) => {
    t.teardown(() => socket.destroy())
    socket.setNoDelay().on('error', () => {})
    socket.once('data', (connectPacket) => {
      if (connectPacket.includes('MQTT\x05')) return answerMqtt5(socket)
      const upstream = connectTcp(Number(new URL(brokerUrl).port), '127.0.0.1').on('error', () => {})
      upstream.write(connectPacket)
      socket.pipe(upstream).pipe(socket)
    })
  })
  await once(proxy.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => void proxy.close())
  return proxy.address().port
}

const MQTT_5_ANSWERS = {
  'closes the connection': (socket) => socket.end(),
  'refuses with an MQTT 5 CONNACK': (socket) => socket.end(Buffer.of(0x20, 3, 0, 132, 0)),
  'refuses with a 3.1.1 CONNACK': (socket) => socket.end(Buffer.of(0x20, 2, 0, 1)),
  'refuses the client id with a 3.1.1 CONNACK': (socket) => socket.end(Buffer.of(0x20, 2, 0, 2)),
  'accepts with a 3.1.1 CONNACK': (socket) => socket.once('data', () => socket.end()).write(Buffer.of(0x20, 2, 0, 0)),
  'accepts with a fragmented 3.1.1 CONNACK': (socket) =>
    socket.write(Buffer.of(0x20), () => setTimeout(() => socket.write(Buffer.of(2, 0, 0)), 20)),
}

for (const [behavior, answerMqtt5] of Object.entries(MQTT_5_ANSWERS)) {
  t.test(`the client falls back to 3.1.1 if, on an MQTT 5 CONNECT, the broker ${behavior}`, async (t) => {
    const { address } = await startIntake(t, { MQTT_BATCH_TOPIC: 'unused' })
    const port = await startMqtt3Proxy(t, address, answerMqtt5)
    const intake = await startIntake(t, { MQTT_HOST: '127.0.0.1', MQTT_PORT: port })
    t.match((await waitUntilConnected(intake)).getHealth().detail, 'MQTT 3.1.1')
    await (await connect(t, address)).publishAsync(TOPIC, createEventPayload('old'), { qos: 1 })
    await waitUntil(() => intake.storedRunIds.length > 0)
    t.same(intake.storedRunIds, ['old'])
    t.notMatch(intake.getLog(), /client id/)
  })
}
