import { once } from 'node:events'
import { connect, createServer, type AddressInfo, type Socket } from 'node:net'
import { parser } from 'mqtt-packet'
import { parseSequenceNumber } from './events.ts'

/**
 * Proxies Andon's connection to the broker, and reports its acknowledgements and results. A killed broker loses
 * messages in both directions, so a publisher or subscriber could not attribute a loss to Andon.
 */
export async function startMqttProxy(t, brokerPort: number, { onAcknowledged, onResult }) {
  const sockets = new Set<Socket>()
  const parsePackets = (socket: Socket, protocolVersion: number | undefined, onPacket) => {
    const packets = parser({ protocolVersion }).on('packet', onPacket)
    socket.on('data', (bytes) => packets.parse(bytes))
  }
  const relay = (from: Socket, to: Socket) => {
    sockets.add(from.setNoDelay())
    from.on('error', () => {}).on('close', () => (sockets.delete(from), to.destroy()))
    from.pipe(to)
  }
  const server = createServer((hostSocket) => {
    const brokerSocket = connect(brokerPort, '127.0.0.1')
    const sequenceNumbers = new Map<number, number>()
    const onBrokerPacket = ({ cmd, messageId, payload }) =>
      cmd === 'publish' && sequenceNumbers.set(messageId, parseSequenceNumber(payload))
    parsePackets(hostSocket, undefined, ({ cmd, protocolVersion, messageId, topic, payload }) => {
      if (cmd === 'connect') parsePackets(brokerSocket, protocolVersion, onBrokerPacket)
      if (cmd === 'puback') onAcknowledged(sequenceNumbers.get(messageId))
      if (cmd === 'publish' && topic === 'andon/results') onResult(JSON.parse(String(payload)))
    })
    relay(hostSocket, brokerSocket)
    relay(brokerSocket, hostSocket)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => (server.close(), sockets.forEach((socket) => socket.destroy())))
  return (server.address() as AddressInfo).port
}
