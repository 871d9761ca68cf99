import { ReadBuffer, serializeMessage, type JSONRPCMessage, type Transport } from '@modelcontextprotocol/client'
import { formatMebibytes } from '../../core/util/limits.ts'
import { ProcessGroup, type SpawnOptions } from '../child-process.ts'

export const MAX_MESSAGE_BYTES = 32 * 1024 * 1024
export const MESSAGE_TOO_LARGE = `sent a message of over ${formatMebibytes(MAX_MESSAGE_BYTES)}`
const MAX_STDERR_LENGTH = 64 * 1024

/** Unlike the library's stdio transport, this one stops the whole process group and reports why the server exited. */
export class StdioTransport implements Transport {
  onclose?: () => void
  onmessage?: (message: JSONRPCMessage) => void
  /** The last `MAX_STDERR_LENGTH` characters of the server's standard error. */
  stderr = ''
  /** Describes the server's exit. Undefined while it runs. */
  exitDescription: string | undefined
  readonly #program: SpawnOptions
  #child: ProcessGroup | undefined

  constructor(program: SpawnOptions) {
    this.#program = program
  }

  /** The library recognizes a stdio transport by its `pid` and `stderr` properties. */
  get pid(): number | undefined {
    return this.#child?.process.pid
  }

  async start(): Promise<void> {
    const child = (this.#child = new ProcessGroup(this.#program))
    const buffer = new ReadBuffer({ maxBufferSize: MAX_MESSAGE_BYTES })
    child.process.stdout.on('data', (chunk: Buffer) => {
      try {
        buffer.append(chunk)
      } catch {
        this.exitDescription = MESSAGE_TOO_LARGE
        void child.stop()
      }
      this.#deliverMessages(buffer)
    })
    child.process.stderr.setEncoding('utf8').on('data', (text: string) => {
      this.stderr = (this.stderr + text).slice(-MAX_STDERR_LENGTH)
    })
    void child.ended.then((description) => {
      this.exitDescription ??= description
      this.onclose?.()
    })
  }

  async send(message: JSONRPCMessage): Promise<void> {
    this.#child?.process.stdin.write(serializeMessage(message))
  }

  async close(): Promise<void> {
    await this.#child?.stop()
  }

  #deliverMessages(buffer: ReadBuffer): void {
    for (;;) {
      try {
        const message = buffer.readMessage()
        if (!message) return
        this.onmessage?.(message)
      } catch {
        // Some servers write log lines to standard output, between their messages.
      }
    }
  }
}
