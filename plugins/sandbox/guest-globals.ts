import type { FromGuest } from './wire.ts'

interface GuestGlobals {
  fireTimer: (id: number) => void
  /** Formats any value for a log line. */
  formatValue: (value: unknown) => string
}

/** Defines `console`, timers, `AbortController` and `crypto`. Runs in the isolate: see `guest.ts`. */
export function installGlobals(send: (type: FromGuest, value: unknown) => string): GuestGlobals {
  const formatValue = (value: unknown): string => {
    if (value instanceof Error) return value.stack ?? String(value)
    if (typeof value !== 'object') return String(value as string)
    try {
      return JSON.stringify(value, (_key, item: unknown) => (typeof item === 'bigint' ? `${item}` : item))
    } catch {
      return Object.prototype.toString.call(value)
    }
  }
  const createConsoleMethod =
    (level: string) =>
    (...values: unknown[]): void =>
      void send('log', [level, values.map(formatValue).join(' ')])

  const timers = new Map<number, () => void>()
  let lastTimerId = 0
  const createTimerFunction =
    (repeat: boolean) =>
    (callback: (...values: unknown[]) => void, delay: unknown = 0, ...values: unknown[]): number => {
      const id = ++lastTimerId
      const armTimer = (): void => void send('timer', `${id} ${Number(delay)}`)
      timers.set(id, () => {
        if (repeat) armTimer()
        else timers.delete(id)
        callback(...values)
      })
      armTimer()
      return id
    }
  const clearTimer = (id: number): void => {
    if (timers.delete(id)) send('clear', id)
  }

  type Listener = (event: { type: 'abort' }) => void
  class AbortController {
    readonly #listeners = new Set<Listener>()
    readonly signal = {
      aborted: false,
      reason: undefined as unknown,
      onabort: null as Listener | null,
      addEventListener: (_type: 'abort', listener: Listener): void => void this.#listeners.add(listener),
      removeEventListener: (_type: 'abort', listener: Listener): void => void this.#listeners.delete(listener),
      throwIfAborted: (): void => {
        if (this.signal.aborted) throw this.signal.reason
      },
    }

    abort(reason: unknown = Object.assign(new Error('This operation was aborted'), { name: 'AbortError' })): void {
      if (this.signal.aborted) return
      Object.assign(this.signal, { aborted: true, reason })
      for (const listener of [this.signal.onabort, ...this.#listeners]) listener?.({ type: 'abort' })
    }
  }

  const getRandomValues = (array: ArrayBufferView): ArrayBufferView => {
    const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength)
    const random = send('random', bytes.length)
    if (random.length < bytes.length)
      throw new RangeError(`crypto.getRandomValues fills at most ${random.length} bytes at a time`)
    bytes.set(Array.from(random, (character) => character.charCodeAt(0)))
    return array
  }

  // These allocate memory outside the heap limit, or run code that belongs to no call.
  for (const name of ['WebAssembly', 'SharedArrayBuffer', 'Atomics']) Reflect.deleteProperty(globalThis, name)
  const levels = { log: 'info', info: 'info', debug: 'debug', trace: 'debug', warn: 'warn', error: 'error' }
  for (const [name, level] of Object.entries(levels)) Reflect.set(console, name, createConsoleMethod(level))
  Object.assign(globalThis, {
    self: globalThis,
    setTimeout: createTimerFunction(false),
    setInterval: createTimerFunction(true),
    clearTimeout: clearTimer,
    clearInterval: clearTimer,
    queueMicrotask: (callback: () => void): void => void Promise.resolve().then(callback),
    crypto: { randomUUID: (): string => send('uuid', null), getRandomValues },
    AbortController,
    // A finalizer would belong to no call, and the language does not promise that one ever runs.
    FinalizationRegistry: class {
      register(): void {}
      unregister = (): boolean => false
    },
  })
  return { fireTimer: (id) => timers.get(id)?.(), formatValue }
}
