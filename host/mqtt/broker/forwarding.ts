import type { Aedes, Client } from 'aedes'
import type { BrokerInternals, QueuedPacket } from './persistence.ts'

interface Emitter {
  emit(packet: unknown, callback: unknown): unknown
}

/** `duplicates` holds, by broker id, the highest `brokerCounter` that was forwarded to the client. */
type DeduplicatingClient = Client & { duplicates: Record<string, number> }

/** Makes aedes forward the next message to `client` whatever its `brokerCounter`. */
function resetDeduplication(aedes: Aedes, client: Client): void {
  ;(client as DeduplicatingClient).duplicates[aedes.id] = 0
}

/**
 * Forwards each message to a subscriber exactly once, however many of its filters match.
 *
 * aedes deduplicates by dropping every message whose `brokerCounter` is not above the last one forwarded, which also
 * drops a message that a later one overtook while it was being retained or queued. Resetting that counter after each
 * `emit` limits the deduplication to one message. This requires `concurrency: 0`, which makes `emit` synchronous.
 */
export function forwardOnce(aedes: Aedes): void {
  const { mq: emitter } = aedes as Aedes & { mq: Emitter }
  const recipients = new Set<Client>()
  aedes.authorizeForward = (client, packet) => {
    recipients.add(client)
    return packet
  }

  const emit = emitter.emit.bind(emitter)
  emitter.emit = (packet, callback) => {
    emit(packet, callback)
    if (recipients.size === 0) return
    for (const client of recipients) resetDeduplication(aedes, client)
    recipients.clear()
  }
}

type DeliveringClient = Client & { deliverQoS(packet: QueuedPacket, callback: () => void): void }

/**
 * Delivers new QoS 1 and 2 messages to a resumed session only after its stored messages.
 *
 * aedes replays one stored message per event loop iteration and forwards new ones meanwhile, so they overtake the stored
 * ones. Publishers do not wait for a replay.
 */
export function deferDeliveryDuringReplay(aedes: Aedes): void {
  const { persistence } = aedes as Aedes & BrokerInternals
  /** For each client in replay, its deferred packets by `brokerCounter`: one packet for each matching filter. */
  const deferredByClient = new WeakMap<object, Map<number | undefined, QueuedPacket[]>>()

  // A restored subscription captures `deliverQoS` before aedes emits any event for the client.
  const preConnect = aedes.preConnect.bind(aedes)
  aedes.preConnect = (client, connectPacket, done) => {
    if (!connectPacket.clean) wrapDelivery(client as DeliveringClient)
    preConnect(client, connectPacket, done)
  }

  function wrapDelivery(client: DeliveringClient): void {
    const deliver = client.deliverQoS.bind(client)
    client.deliverQoS = (packet, callback) => {
      const deferred = deferredByClient.get(client)
      // A retained message that answers a SUBSCRIBE has no `brokerId`, and is not in the session.
      if (!deferred || packet.qos === 0 || !packet.brokerId) return deliver(packet, callback)
      deferred.getOrInsert(packet.brokerCounter, []).push(packet)
      setImmediate(callback)
    }
  }

  // A message that was queued just before the replay began is part of it, and must not be delivered twice.
  const updateMessage = persistence.outgoingUpdate.bind(persistence)
  persistence.outgoingUpdate = (client, packet) => {
    deferredByClient.get(client)?.delete(packet.brokerCounter)
    return updateMessage(client, packet)
  }

  aedes.on('client', (client) => void deferredByClient.set(client, new Map()))
  aedes.on('clientReady', (client) => {
    const deferred = deferredByClient.get(client)
    deferredByClient.delete(client)
    for (const packets of deferred?.values() ?? []) {
      for (const packet of packets) (client as DeliveringClient).deliverQoS(packet, () => {})
      resetDeduplication(aedes, client)
    }
  })
}
