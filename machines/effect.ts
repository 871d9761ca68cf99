import type { AnyActorRef } from 'xstate'
import { serializeError, type SerializedError } from '../core/util/errors.ts'

/** Asynchronous work that the host injects into a machine. `abort` is aborted if the machine stops waiting for it. */
export type Effect<Value> = (abort: AbortController) => Promise<Value>

export type EffectEvent<Value> =
  { type: 'effect.done'; value: Value } | { type: 'effect.failed'; error: SerializedError }

/**
 * Starts `effect` and passes its result to `onSettled`. Returns a function that discards the result and aborts the
 * effect if it is pending.
 */
function startEffect<Value>(effect: Effect<Value>, onSettled: (event: EffectEvent<Value>) => void): () => void {
  const abort = new AbortController()
  let isAwaited = true
  const settle = (event: EffectEvent<Value>): void => {
    if (!isAwaited) return
    isAwaited = false
    onSettled(event)
  }
  effect(abort).then(
    (value) => settle({ type: 'effect.done', value }),
    (error: unknown) => settle({ type: 'effect.failed', error: serializeError(error) }),
  )
  return () => {
    if (!isAwaited) return
    isAwaited = false
    abort.abort()
  }
}

/**
 * A machine's effect in flight, with its timeout. A state calls `begin` on entry and `end` on exit, and receives an
 * `EffectEvent` or `timeout`. An invoked actor with a delayed event would do the same at twice the CPU cost.
 */
export class PendingEffect {
  readonly #actor: AnyActorRef
  #stopWaiting: (() => void) | undefined
  #remainingMs: number | null = null
  #resumedAt = 0
  #timer: NodeJS.Timeout | undefined

  constructor(actor: AnyActorRef) {
    this.#actor = actor
  }

  begin(effect: Effect<unknown>, timeoutMs: number | null = null): void {
    // XState runs no exit actions when an actor is stopped from outside.
    if (!this.#stopWaiting) this.#actor.subscribe({ complete: () => this.end() })
    this.#remainingMs = timeoutMs
    this.resumeTimeout()
    this.#stopWaiting = startEffect(effect, this.#actor.send)
  }

  end(): void {
    this.pauseTimeout()
    this.#stopWaiting?.()
  }

  pauseTimeout(): void {
    if (this.#timer === undefined || this.#remainingMs === null) return
    clearTimeout(this.#timer)
    this.#timer = undefined
    this.#remainingMs = Math.max(this.#remainingMs - (performance.now() - this.#resumedAt), 0)
  }

  resumeTimeout(): void {
    if (this.#timer !== undefined || this.#remainingMs === null) return
    this.#resumedAt = performance.now()
    this.#timer = setTimeout(() => this.#actor.send({ type: 'timeout' }), this.#remainingMs)
  }
}
