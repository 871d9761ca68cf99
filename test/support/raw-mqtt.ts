import { connect } from 'node:net'
import { generate, parser } from 'mqtt-packet'
import { TOPIC } from './mqtt.ts'

export const createConnectPacket = (clientId, overrides = {}) => ({
  cmd: 'connect',
  clientId,
  keepalive: 0,
  ...overrides,
})
export const createPublishPacket = (payload, overrides = {}) => ({
  cmd: 'publish',
  topic: TOPIC,
  payload,
  ...overrides,
})
export const createSubscribePacket = (...topics) => ({
  cmd: 'subscribe',
  messageId: 1,
  subscriptions: topics.map((topic) => ({ topic, qos: 1 })),
})

/** Opens a connection that never acknowledges. Each `send` call writes its packets in one chunk. */
export function connectRawClient(t, url: string) {
  const { hostname, port } = new URL(url)
  const socket = connect(Number(port), hostname).on('error', () => {})
  t.teardown(() => socket.destroy())
  const packets = []
  const reader = parser().on('packet', (packet) => packets.push(packet))
  socket.on('data', (chunk) => reader.parse(chunk))
  return {
    socket,
    reader,
    closed: new Promise((resolve) => socket.once('close', resolve)),
    send: (...outgoing) => socket.write(Buffer.concat(outgoing.map((packet) => generate(packet)))),
    getPackets: (cmd) => packets.filter((packet) => packet.cmd === cmd),
  }
}
