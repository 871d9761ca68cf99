import { once, setMaxListeners } from 'node:events'

/**
 * Calls `task` with a controller that aborts when any of `signals` does, and removes its listeners afterwards.
 * `AbortSignal.any` leaks: Node retains its signal while that has a listener, and some libraries never remove theirs.
 */
export async function withLinkedAbortController<Value>(
  signals: readonly AbortSignal[],
  task: (controller: AbortController) => Promise<Value>,
): Promise<Value> {
  const controller = new AbortController()
  const forwardAbort = (): void => controller.abort(signals.find(({ aborted }) => aborted)!.reason)
  try {
    for (const signal of signals) {
      // An agent can have any number of concurrent calls.
      setMaxListeners(Infinity, signal)
      if (signal.aborted) forwardAbort()
      else signal.addEventListener('abort', forwardAbort)
    }
    return await task(controller)
  } finally {
    for (const signal of signals) signal.removeEventListener('abort', forwardAbort)
  }
}

/** Calls `task` with a signal that aborts with `signal`, or with `createTimeoutError()` after `timeoutMs`. */
export function withTimeout<Value>(
  signal: AbortSignal,
  timeoutMs: number,
  createTimeoutError: () => Error,
  task: (signal: AbortSignal) => Promise<Value>,
): Promise<Value> {
  return withLinkedAbortController([signal], async (controller) => {
    const timer = setTimeout(() => controller.abort(createTimeoutError()), timeoutMs)
    try {
      return await task(controller.signal)
    } finally {
      clearTimeout(timer)
    }
  })
}

export async function waitForAbort(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, 'abort')
}

/** Runs tasks that have the same key one after another. A task whose key is free starts at once, in the same tick. */
export class KeyedLock {
  readonly #tails = new Map<string, Promise<unknown>>()

  runExclusive<Value>(key: string, task: () => Promise<Value>): Promise<Value> {
    const result = this.#tails.get(key)?.then(task) ?? task()
    const release = (): void => {
      if (this.#tails.get(key) === tail) this.#tails.delete(key)
    }
    const tail: Promise<void> = result.then(release, release)
    this.#tails.set(key, tail)
    return result
  }
}
