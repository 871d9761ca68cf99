const MAX_TIMER_DELAY_MS = 2 ** 31 - 1

/**
 * Until teardown, timers of exactly `seconds` in this process fire only on `expire()`. A step that hangs can then time
 * out at once, and a healthy step cannot time out on a slow machine.
 */
export function interceptTimeouts(t, seconds: number) {
  const { setTimeout, clearTimeout } = globalThis
  const callbacks = new Map()
  t.teardown(() => Object.assign(globalThis, { setTimeout, clearTimeout }))
  Object.assign(globalThis, {
    setTimeout(callback, milliseconds, ...args) {
      if (milliseconds !== seconds * 1000) return setTimeout(callback, milliseconds, ...args)
      const timer = setTimeout(() => {}, MAX_TIMER_DELAY_MS).unref()
      callbacks.set(timer, () => callback(...args))
      return timer
    },
    clearTimeout(timer) {
      callbacks.delete(timer)
      clearTimeout(timer)
    },
  })
  return {
    expire() {
      if (callbacks.size === 0) throw new Error(`No timer of ${seconds} s is running`)
      for (const [timer, callback] of Array.from(callbacks)) if (callbacks.delete(timer)) callback()
    },
  }
}
