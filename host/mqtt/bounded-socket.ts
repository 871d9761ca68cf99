import type { Socket } from 'node:net'
import { Duplex } from 'node:stream'
import { formatMebibytes } from '../../core/util/limits.ts'
import type { Backlog } from './backlog.ts'
import { MQTT_LIMITS } from './limits.ts'
import { isPublishHeader, PacketFramer } from './packet-framer.ts'

/** The `code` of the error that destroys a socket whose peer does not read. */
export const SEND_BUFFER_FULL = 'ERR_SEND_BUFFER_FULL'

/** Wraps a socket for an MQTT library, and limits the memory that the peer can make the library use. */
export class BoundedSocket extends Duplex {
  readonly #socket: Socket
  readonly #backlog: Pick<Backlog, 'waitForCapacity'>
  readonly #framer: PacketFramer
  #maxUnsentBytes: number = MQTT_LIMITS.unsentBytes
  /** Added to `#maxUnsentBytes`, so that one large payload does not count as a stalled peer. */
  #largestChunkBytes = 0
  #hasReceivedData = false

  constructor(socket: Socket, backlog: Pick<Backlog, 'waitForCapacity'>, maxPayloadBytes: number) {
    super({ allowHalfOpen: false })
    this.#socket = socket
    this.#backlog = backlog
    this.#framer = new PacketFramer(maxPayloadBytes)
    socket.setNoDelay(true)
    socket.on('data', (chunk: Buffer) => this.#receiveChunk(chunk))
    socket.on('error', (error) => this.destroy(error))
    // Unlike `destroy`, ending the stream lets the library read the data that arrived before the close.
    socket.on('close', () => this.push(null))
  }

  /** Raises the limit on unsent data by `bytes`, for a session replay, which is written faster than a peer reads. */
  raiseUnsentLimit(bytes: number): void {
    this.#maxUnsentBytes += bytes
  }

  #receiveChunk(chunk: Buffer): void {
    try {
      // Otherwise a peer that has not authenticated could make the library buffer a payload of the maximum size.
      if (!this.#hasReceivedData && isPublishHeader(chunk[0]!))
        throw new Error('the first packet is a PUBLISH, not a CONNECT or CONNACK')
      this.#hasReceivedData = true
      for (const bytes of this.#framer.filterChunk(chunk)) this.push(bytes)
    } catch (error) {
      this.destroy(error as Error)
    }
    const capacity = this.#backlog.waitForCapacity()
    if (capacity || this.readableLength > this.readableHighWaterMark) this.#socket.pause()
    void capacity?.then(() => this._read())
  }

  override _read(): void {
    if (!this.#backlog.waitForCapacity()) this.#socket.resume()
  }

  /** Calls `done` without waiting for the socket, or one stalled subscriber would block every publisher. */
  override _writev(chunks: { chunk: Buffer }[], done: (error?: Error) => void): void {
    if (this.#socket.writableLength > this.#maxUnsentBytes + this.#largestChunkBytes) {
      const error = new Error(`it left more than ${formatMebibytes(MQTT_LIMITS.unsentBytes)} unread`)
      return done(Object.assign(error, { code: SEND_BUFFER_FULL }))
    }
    for (const { chunk } of chunks) this.#largestChunkBytes = Math.max(this.#largestChunkBytes, chunk.length)
    // One commit releases many acknowledgements. Corking sends them in one system call.
    if (this.#socket.writableCorked === 0) {
      this.#socket.cork()
      process.nextTick(() => this.#socket.uncork())
    }
    if (this.#socket.writable) this.#socket.write(Buffer.concat(chunks.map(({ chunk }) => chunk)))
    done()
  }

  override _final(done: () => void): void {
    this.#socket.end()
    done()
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#socket.uncork()
    this.#socket.destroy()
    done(error)
  }
}
