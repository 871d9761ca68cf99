import { randomBytes } from 'node:crypto'
import { MQTT_LIMITS } from './limits.ts'

const PUBLISH = 3
const MAX_FIXED_HEADER_BYTES = 5
/** The maximum size of a topic with its length and a packet id, doubled to allow for MQTT 5 properties. */
const MAX_VARIABLE_HEADER_BYTES = 2 * (2 + 0xffff + 2)
const EMPTY_BUFFER = Buffer.alloc(0)

const DISCARD_MARKER = randomBytes(16)
/** MQTT 5 parses the leading zero as "no properties" and 3.1.1 as payload, so one placeholder suits both. */
const PLACEHOLDER = Buffer.concat([Buffer.of(0), DISCARD_MARKER])

/** Returns whether `payload` is the placeholder with which a `PacketFramer` replaced an oversize payload. */
export function wasDiscarded(payload: Buffer): boolean {
  return payload.length <= PLACEHOLDER.length && payload.includes(DISCARD_MARKER)
}

export function isPublishHeader(firstByte: number): boolean {
  return firstByte >> 4 === PUBLISH
}

interface FixedHeader {
  size: number
  bodySize: number
}

function readFixedHeader(bytes: Buffer, start: number): FixedHeader | undefined {
  let bodySize = 0
  for (let size = 1; size < MAX_FIXED_HEADER_BYTES; size++) {
    const byte = bytes[start + size]
    if (byte === undefined) return undefined
    bodySize += (byte & 0x7f) * 128 ** (size - 1)
    if (byte < 0x80) return { size: size + 1, bodySize }
  }
  throw new Error('the peer does not speak MQTT; check the port and MQTT_TLS')
}

/** Returns the topic and packet id bytes of a PUBLISH, or undefined if `body` does not yet contain them. */
function readPublishHead(firstByte: number, body: Buffer): Buffer | undefined {
  if (body.length < 2) return undefined
  const hasId = (firstByte & 0b0110) !== 0
  const size = 2 + body.readUInt16BE(0) + (hasId ? 2 : 0)
  return body.length < size ? undefined : body.subarray(0, size)
}

function createPlaceholderPublish(firstByte: number, head: Buffer): Buffer {
  const header = [firstByte]
  for (let remaining = head.length + PLACEHOLDER.length; remaining > 0; remaining >>= 7)
    header.push(remaining > 0x7f ? remaining | 0x80 : remaining)
  return Buffer.concat([Buffer.from(header), head, PLACEHOLDER])
}

/**
 * Tracks the packet boundaries in an MQTT stream, because both MQTT libraries would buffer up to 256 MiB for one
 * packet. An oversize PUBLISH is replaced by a small one with the same topic and packet id, so that it can be
 * acknowledged in order. Unacknowledged, it would be redelivered on every connection.
 */
export class PacketFramer {
  readonly #maxBodyBytes: number
  /** The start of a packet whose header is still incomplete. */
  #partialHeader: Buffer = EMPTY_BUFFER
  #bytesToForward = 0
  #bytesToDiscard = 0

  constructor(maxPayloadBytes: number) {
    this.#maxBodyBytes = maxPayloadBytes + MAX_VARIABLE_HEADER_BYTES
  }

  /** Returns the bytes to forward. Throws if the stream is not MQTT or has an oversize control packet. */
  filterChunk(chunk: Buffer): Buffer[] {
    const bytes = this.#partialHeader.length > 0 ? Buffer.concat([this.#partialHeader, chunk]) : chunk
    const output: Buffer[] = []
    let startOffset = this.#bytesToDiscard
    let nextOffset = startOffset + this.#bytesToForward

    while (nextOffset < bytes.length) {
      const header = readFixedHeader(bytes, nextOffset)
      if (!header) break
      const end = nextOffset + header.size + header.bodySize
      const firstByte = bytes[nextOffset]!
      if (!isPublishHeader(firstByte)) {
        const limit = MQTT_LIMITS.controlPacketBytes
        if (header.bodySize > limit)
          throw new Error(`a control packet of ${header.bodySize} bytes is too large; the limit is ${limit}`)
      } else if (header.bodySize > this.#maxBodyBytes) {
        const head = readPublishHead(firstByte, bytes.subarray(nextOffset + header.size))
        if (!head) break
        output.push(bytes.subarray(startOffset, nextOffset), createPlaceholderPublish(firstByte, head))
        startOffset = end
      }
      nextOffset = end
    }

    output.push(bytes.subarray(startOffset, nextOffset))
    this.#partialHeader = nextOffset < bytes.length ? bytes.subarray(nextOffset) : EMPTY_BUFFER
    this.#bytesToDiscard = Math.max(0, startOffset - bytes.length)
    this.#bytesToForward = Math.max(0, nextOffset - bytes.length) - this.#bytesToDiscard
    return output.filter(({ length }) => length > 0)
  }
}
