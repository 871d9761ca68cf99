import { serialize } from 'node:v8'
import type { Aedes, Client, PublishPacket } from 'aedes'
import { formatMebibytes } from '../../../core/util/limits.ts'
import { createThrottledWarn, type Logger } from '../../../core/util/logger.ts'
import type { BoundedSocket } from '../bounded-socket.ts'
import { MQTT_LIMITS } from '../limits.ts'
import { removeSession, type BrokerInternals } from './persistence.ts'
import { SessionUsage } from './session-usage.ts'

/** Limits the messages that aedes queues for persistent subscribers that are offline or do not acknowledge. */
export function limitStoredSessions(aedes: Aedes, logger: Logger): void {
  const { persistence } = aedes as Aedes & BrokerInternals
  const offlineUsage = new SessionUsage()
  const onlineUsage = new SessionUsage()
  /** The connected clients, each with the limit on its session. */
  const connections = new Map<string, { client: Client; maxBytes: number }>()
  const getUsage = (id: string): SessionUsage => (connections.has(id) ? onlineUsage : offlineUsage)
  const isFull = (id: string): boolean => offlineUsage.getBytes(id) >= MQTT_LIMITS.unsentBytes

  function markOffline(id: string): void {
    connections.delete(id)
    onlineUsage.removeSession(id, offlineUsage)
  }

  function disconnectSubscriber(id: string, reason: string): void {
    const { client } = connections.get(id)!
    logger.warn({ client: id }, `Closed an MQTT connection: ${reason}`)
    markOffline(id)
    client.close()
  }

  /** `clientIds` are the sessions that have grown or gone offline. */
  async function enforceLimits(clientIds: readonly string[]): Promise<void> {
    for (const id of clientIds) {
      if (onlineUsage.getBytes(id) <= (connections.get(id)?.maxBytes ?? 0)) continue
      disconnectSubscriber(id, `it left more than ${formatMebibytes(MQTT_LIMITS.unacknowledgedBytes)} unacknowledged`)
    }
    while (onlineUsage.totalBytes > MQTT_LIMITS.totalUnacknowledgedBytes) {
      const limit = formatMebibytes(MQTT_LIMITS.totalUnacknowledgedBytes)
      const reason = `subscribers left more than ${limit} unacknowledged, and its session is the largest`
      disconnectSubscriber(onlineUsage.findLargestSession(), reason)
    }
    for (const client of clientIds.filter(isFull)) {
      logger.warn({ client }, 'The session of an offline MQTT subscriber is full, so it misses new messages')
    }
    while (offlineUsage.totalBytes > MQTT_LIMITS.totalOfflineBytes) {
      const id = offlineUsage.findLargestSession()
      offlineUsage.removeSession(id)
      logger.warn({ client: id }, 'Removed the largest session of an offline MQTT subscriber to free memory')
      await removeSession(persistence, { id })
    }
  }

  aedes.on('client', (client) => {
    const storedBytes = offlineUsage.getBytes(client.id)
    ;(client.conn as BoundedSocket).raiseUnsentLimit(storedBytes)
    connections.set(client.id, { client, maxBytes: storedBytes + MQTT_LIMITS.unacknowledgedBytes })
    offlineUsage.removeSession(client.id, onlineUsage)
  })
  aedes.on('clientDisconnect', (client) => {
    if (connections.get(client.id)?.client !== client) return
    markOffline(client.id)
    // In a session takeover, the new connection is registered before this microtask runs.
    queueMicrotask(() => void enforceLimits([client.id]))
  })

  const enqueue = persistence.outgoingEnqueueCombi.bind(persistence)
  persistence.outgoingEnqueueCombi = async (subscriptions, packet) => {
    const recipients = subscriptions.filter(({ clientId }) => !isFull(clientId))
    if (recipients.length === 0) return
    const clientIds = recipients.map(({ clientId }) => clientId)
    const bytes = getContentBytes(packet)
    for (const id of clientIds) getUsage(id).addMessage(id, packet.brokerCounter!, bytes)
    await Promise.all([enqueue(recipients, copyPayload(packet)), enforceLimits(clientIds)])
  }

  const clearMessage = persistence.outgoingClearMessageId.bind(persistence)
  persistence.outgoingClearMessageId = async (client, packet) => {
    const cleared = await clearMessage(client, packet)
    if (cleared) getUsage(client.id).removeMessage(client.id, cleared)
    return cleared
  }

  const updateMessage = persistence.outgoingUpdate.bind(persistence)
  persistence.outgoingUpdate = (client, packet) => {
    if (packet.qos === 2) getUsage(client.id).recordPacketId(client.id, packet)
    return updateMessage(client, packet)
  }
}

/** Copies the payload of a packet to be stored. A received payload is a view that retains the whole read buffer. */
function copyPayload(packet: PublishPacket): PublishPacket {
  const payload = Buffer.allocUnsafeSlow(packet.payload.length)
  payload.set(packet.payload as Buffer)
  return { ...packet, payload }
}

/** Returns the size of the payload and the MQTT 5 properties, which can be as large. A PUBREL has no payload. */
function getContentBytes({ payload = '', properties }: Partial<PublishPacket>): number {
  return payload.length + (properties ? serialize(properties).length : 0)
}

/** Limits retained messages. A detector that retains an image on a new topic for each event would exhaust memory. */
export function limitRetained(aedes: Aedes, logger: Logger): void {
  const { persistence } = aedes as Aedes & BrokerInternals
  const { retainedBytes, bytesPerMessage } = MQTT_LIMITS
  const warn = createThrottledWarn(logger)
  const bytesByTopic = new Map<string, number>()
  let totalBytes = 0

  const storeRetained = persistence.storeRetained.bind(persistence)
  persistence.storeRetained = (packet) => {
    const { topic, payload } = packet
    totalBytes -= bytesByTopic.get(topic) ?? 0
    bytesByTopic.delete(topic)
    if (payload.length === 0) return storeRetained(packet)
    const sizeBytes = getContentBytes(packet) + topic.length + bytesPerMessage
    if (totalBytes + sizeBytes > retainedBytes) {
      const limit = formatMebibytes(retainedBytes)
      warn({ topic }, `A message is delivered but not retained, since ${limit} are retained already`)
      // Clears the topic, so that an older message is not taken for the latest.
      return storeRetained({ ...packet, payload: '' })
    }
    bytesByTopic.set(topic, sizeBytes)
    totalBytes += sizeBytes
    return storeRetained(copyPayload(packet))
  }
}
