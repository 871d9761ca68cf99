import { writeFileSync } from 'node:fs'
import { formatLine, NO_CALL, type FromChild } from './wire.ts'

const [LOCK, TURN, CALL] = [0, 1, 2]
const NO_TURN = 0n

/** Uses SIGKILL, since `process.exit` would wait for the plugin's thread. */
export const killSelf = (): void => void process.kill(process.pid, 'SIGKILL')

/**
 * The state that both threads of a sandbox process share: the current turn, and the lock on the pipe to the host. A
 * turn is one synchronous entry into the isolate, on behalf of one call.
 */
export class SharedThreadState {
  readonly memory: SharedArrayBuffer
  readonly #slots: BigInt64Array
  #lastTurn = NO_TURN

  constructor(memory: SharedArrayBuffer = new SharedArrayBuffer(3 * BigInt64Array.BYTES_PER_ELEMENT)) {
    this.memory = memory
    this.#slots = new BigInt64Array(memory)
  }

  /** The id of the current turn, or `NO_TURN`. */
  get turn(): bigint {
    return Atomics.load(this.#slots, TURN)
  }

  beginTurn(callId: number): void {
    Atomics.store(this.#slots, CALL, BigInt(callId))
    Atomics.store(this.#slots, TURN, ++this.#lastTurn)
  }

  endTurn(): void {
    Atomics.store(this.#slots, TURN, NO_TURN)
    Atomics.store(this.#slots, CALL, BigInt(NO_CALL))
  }

  send(type: FromChild, callId: number, json: string): void {
    this.#write(() => formatLine(type, callId, json))
  }

  /** Sends nothing if `turn` has ended: after a result, the host would read `busy` as a loop outside any call. */
  reportBusy(turn: bigint): void {
    if (turn === NO_TURN) return
    this.#write(() => {
      const busyLine = formatLine('busy', this.#callId, 'null')
      return this.turn === turn ? busyLine : ''
    })
  }

  reportAndExit(limit: 'heap' | 'resident'): void {
    this.#write(() => formatLine('fatal', this.#callId, JSON.stringify(limit)))
    killSelf()
  }

  get #callId(): number {
    return Number(Atomics.load(this.#slots, CALL))
  }

  /** Writes synchronously, so that a killed process loses nothing. The lock prevents interleaved lines. */
  #write(createText: () => string): void {
    while (Atomics.exchange(this.#slots, LOCK, 1n) === 1n) Atomics.wait(this.#slots, LOCK, 1n)
    try {
      writeFileSync(1, createText())
    } finally {
      Atomics.store(this.#slots, LOCK, 0n)
      Atomics.notify(this.#slots, LOCK)
    }
  }
}
