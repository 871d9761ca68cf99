import { deepStrictEqual } from 'node:assert'
import * as fc from 'fast-check'
import t from 'tap'
import { createTopicMatcher } from '../../../core/util/topics.ts'
import { PacketFramer, wasDiscarded } from '../../../host/mqtt/packet-framer.ts'

function encodePacket(firstByte: number, body: Buffer) {
  const length = []
  let remaining = body.length
  do length.push((remaining % 128) + (remaining >= 128 ? 128 : 0))
  while ((remaining = Math.floor(remaining / 128)) > 0)
  return Buffer.concat([Buffer.of(firstByte, ...length), body])
}

function splitPackets(bytes: Buffer) {
  const packets = []
  for (let offset = 0; offset < bytes.length;) {
    const firstByte = bytes[offset++]
    let size = 0
    for (let shift = 0, hasMoreBytes = true; hasMoreBytes; shift += 7) {
      hasMoreBytes = bytes[offset] >= 128
      size += (bytes[offset++] & 127) << shift
    }
    packets.push({ firstByte, body: bytes.subarray(offset, (offset += size)) })
  }
  return packets
}

t.test('PacketFramer changes only oversize payloads, for any chunk boundaries', async (t) => {
  const publish = fc.record({
    qos: fc.constantFrom(0, 1, 2),
    topicSize: fc.constantFrom(1, 120, 20_000, 65_535),
    size: fc.constantFrom(0, 1, 1000, 140_000, 300_000),
  })
  const chunkSizes = fc.array(fc.constantFrom(1, 2, 3, 7, 5000, 65_536, 900_000), { maxLength: 12 })
  const property = fc.property(fc.array(publish, { maxLength: 5 }), chunkSizes, (publishes, sizes) => {
    const sent = publishes.map(({ qos, topicSize, size }, id) => {
      const topic = Buffer.concat([Buffer.of(topicSize >> 8, topicSize), Buffer.alloc(topicSize, 't')])
      return { firstByte: 0x30 | (qos << 1), head: qos ? Buffer.concat([topic, Buffer.of(0, id)]) : topic, size }
    })
    const ping = encodePacket(0xc0, Buffer.alloc(0))
    const stream = Buffer.concat(
      sent.flatMap(({ firstByte, head, size }) => [
        encodePacket(firstByte, Buffer.concat([head, Buffer.alloc(size, 0xff)])),
        ping,
      ]),
    )
    const framer = new PacketFramer(1000)
    const output = []
    for (let offset = 0, chunkIndex = 0; offset < stream.length; chunkIndex++) {
      output.push(
        ...framer.filterChunk(stream.subarray(offset, (offset += sizes[chunkIndex % (sizes.length + 1)] ?? 30_000))),
      )
    }

    const actual = splitPackets(Buffer.concat(output))
    deepStrictEqual(
      actual.map(({ firstByte }) => firstByte),
      sent.flatMap(({ firstByte }) => [firstByte, 0xc0]),
    )
    return sent.every(({ head, size }, index) => {
      const { body } = actual[2 * index]
      const payload = body.subarray(head.length)
      const isExpectedPayload = size > 1000 ? wasDiscarded(payload) : payload.equals(Buffer.alloc(size, 0xff))
      return isExpectedPayload && body.subarray(0, head.length).equals(head)
    })
  })
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 300 }))
})

t.test('PacketFramer throws for an oversize control packet and for a stream that is not MQTT', async (t) => {
  t.throws(() => new PacketFramer(10).filterChunk(Buffer.of(0x10, 0xff, 0xff, 0xff, 0x7f)), /too large/)
  t.throws(() => new PacketFramer(2 ** 26).filterChunk(Buffer.of(0x10, 0x81, 0x80, 0x40)), /1048577 bytes is too large/)
  t.throws(() => new PacketFramer(10).filterChunk(Buffer.alloc(6, 0xff)), /does not speak MQTT/)
})

t.test('topic filters match as the MQTT specification requires', async (t) => {
  const cases = [
    ['a/b', ['a/b'], ['a/b/', 'A/b', 'a']],
    ['a/#', ['a', 'a/', 'a/b/c'], ['ab', 'b/a']],
    ['a/+', ['a/b', 'a/'], ['a', 'a/b/c']],
    ['+/+', ['/a', 'a/b'], ['$SYS/a']],
    ['#', ['a', '/', 'a/$b'], ['$SYS/a']],
    ['$SYS/#', ['$SYS/a'], ['a']],
    ['$share/hosts/a/+', ['a/b'], ['hosts/a/b']],
  ] as const
  for (const [filter, matching, nonMatching] of cases) {
    t.same([...matching, ...nonMatching].filter(createTopicMatcher(filter)), matching, filter)
  }
})
