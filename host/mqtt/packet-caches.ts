import { createRequire } from 'node:module'
import type * as MqttPacket from 'mqtt-packet'

const CACHED_LENGTH_COUNT = 16_384

/** Returns `writeToStream` of the mqtt-packet copy that `library` uses. aedes needs version 10 and mqtt.js version 9. */
export function loadPacketWriter(library: 'aedes' | 'mqtt'): typeof MqttPacket.writeToStream {
  return (createRequire(import.meta.resolve(library))('mqtt-packet') as typeof MqttPacket).writeToStream
}

/** Disables the cache that holds one Buffer for each of the 65,536 packet ids. */
export function limitBrokerPacketCaches(): void {
  loadPacketWriter('aedes').cacheNumbers = false
}

/**
 * Disables the packet id cache, and fills the packet length cache. In mqtt-packet 9 each cached length retains the
 * Buffer pool block that it was allocated from. Allocated consecutively, all lengths share a few blocks.
 */
export function limitClientPacketCaches(): void {
  const writeToStream = loadPacketWriter('mqtt')
  if (!writeToStream.cacheNumbers) return
  writeToStream.cacheNumbers = false
  const nullStream = { write: () => true } as never
  const bytes = Buffer.alloc(CACHED_LENGTH_COUNT)
  for (let length = 0; length < CACHED_LENGTH_COUNT; length++) {
    const payload = bytes.subarray(0, length)
    writeToStream({ cmd: 'publish', topic: 'a', qos: 0, dup: false, retain: false, payload }, nullStream)
  }
}
