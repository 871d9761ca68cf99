import t from 'tap'
import { loadPacketWriter } from '../../../host/mqtt/packet-caches.ts'
import { startIntake } from './harness.ts'

t.before(async () => {
  const { address } = await startIntake(t)
  await startIntake(t, { MQTT_HOST: '127.0.0.1', MQTT_PORT: new URL(address).port })
})

for (const library of ['aedes', 'mqtt'] as const) {
  t.test(`the packet caches of ${library} retain little memory, whatever the packet lengths`, async (t) => {
    const writeToStream = loadPacketWriter(library)
    const retainedBlocks = new Set<ArrayBufferLike>()
    for (let length = 0; length < 16_000; length += 16) {
      const chunks = []
      const packet = { cmd: 'publish', topic: 'a', payload: Buffer.alloc(length) }
      writeToStream(packet, { write: (chunk) => chunks.push(chunk) })
      retainedBlocks.add(chunks[1].buffer)
      // Advances the Buffer pool to a new block, as other allocations would.
      for (let count = 0; count < 3; count++) Buffer.allocUnsafe(Buffer.poolSize / 3)
    }
    const retainedBytes = retainedBlocks.values().reduce((sum, { byteLength }) => sum + byteLength, 0)
    t.ok(retainedBytes < 800 * 1024, `the lengths of 1,000 packets retain ${retainedBytes} bytes`)
    t.equal(writeToStream.cacheNumbers, false)
  })
}
