// The host and the child exchange lines of `<type> <callId> <JSON>`. The child forwards the JSON without parsing it.
import type { Readable } from 'node:stream'

export type ToChild = 'load' | 'start' | 'rows' | 'response' | 'abort'
/** The messages from the isolate. The child handles `timer`, `clear`, `uuid` and `random` itself. */
export type FromGuest =
  'ready' | 'done' | 'failed' | 'request' | 'syncRequest' | 'log' | 'timer' | 'clear' | 'uuid' | 'random'
export type FromChild = FromGuest | 'busy' | 'unhandled' | 'limitExceeded' | 'fatal'

/** The call id of messages that belong to no call. */
export const NO_CALL = 0
/** The child blocks on this descriptor for the response to a `syncRequest`. */
export const RESPONSE_FD = 3
/** The child's watchdog thread kills the process when this descriptor closes, or receives an out-of-memory notice. */
export const WATCHDOG_FD = 4

export interface LoadMessage {
  runtime: string
  prelude: string
  code: string
  /** Whether each call gets its own V8 context. */
  freshContext: boolean
}

export interface ThrownError {
  name: string
  message: string
  stack?: string
}

/** A plugin can throw anything, and can give an error's fields any type and length. */
export function toThrownError(value: unknown): ThrownError {
  const { name, message = value, stack } = Object(value) as Record<string, unknown>
  const toText = (field: unknown): string => (typeof field === 'string' ? field : '')
  return { name: toText(name), message: toText(message), stack: toText(stack) }
}

export type RpcResponse = { value?: unknown } | { error: ThrownError }

export function formatLine(type: ToChild | FromChild, callId: number, json: string): string {
  return `${type} ${callId} ${json}\n`
}

const LARGE_CHUNK_LENGTH = 32_768
const LINES_PER_TURN = 200

/**
 * Calls `onLine` for each line, and yields to the event loop after `LINES_PER_TURN` lines or a large chunk. A full pipe
 * holds thousands of lines, and Node reads it several times in one turn.
 */
export function readLines<Type>(stream: Readable, onLine: (type: Type, callId: number, json: string) => void): void {
  let partialLine = ''
  let remainingLines = LINES_PER_TURN
  stream.setEncoding('utf8').on('data', (chunk: string) => {
    const lines = chunk.split('\n')
    lines[0] = partialLine + lines[0]
    const batch = lines.splice(0, Math.min(remainingLines, lines.length - 1))
    remainingLines -= batch.length
    partialLine = remainingLines > 0 ? lines.pop()! : ''
    for (const text of batch) {
      const typeEnd = text.indexOf(' ')
      const callIdEnd = text.indexOf(' ', typeEnd + 1)
      onLine(text.slice(0, typeEnd) as Type, Number(text.slice(typeEnd + 1, callIdEnd)), text.slice(callIdEnd + 1))
    }
    if (remainingLines > 0 && chunk.length < LARGE_CHUNK_LENGTH) return
    remainingLines = LINES_PER_TURN
    stream.pause().unshift(lines.join('\n'))
    setImmediate(() => stream.resume())
  })
}

export interface Codec {
  encode: (value: unknown) => string
  decode: (json: string) => unknown
}

/** Encodes bigints as strings prefixed with `marker`. Also runs in the isolate: see `guest.ts`. */
export function createCodec(marker: string): Codec {
  const { parse, stringify } = JSON
  const markBigint = (_key: string, item: unknown): unknown => (typeof item === 'bigint' ? marker + item : item)
  const markedBigint = new RegExp(`^${marker}-?\\d{1,400}$`)
  // Several times faster than a reviver.
  const revive = (value: unknown): unknown => {
    if (typeof value === 'string' && value.startsWith(marker)) {
      return markedBigint.test(value) ? BigInt(value.slice(marker.length)) : value.slice(marker.length)
    }
    if (typeof value !== 'object' || value === null) return value
    const record = value as Record<string, unknown>
    for (const key of Object.keys(record)) record[key] = revive(record[key])
    return record
  }
  return {
    encode(value) {
      try {
        return stringify(value)
      } catch {
        return stringify(value, markBigint)
      }
    },
    decode: (json) => (json.includes(marker) ? revive(parse(json)) : parse(json)),
  }
}
