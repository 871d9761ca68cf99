import { signal } from '@preact/signals'
import { useEffect, useRef, useState } from 'preact/hooks'
import type { HostStatus } from '../../../../core/views/run-views.ts'
import { readJson, request, session, sleep, subscribeToEvents, toApiError, type ApiError } from './api.ts'
import type { Query } from './router.ts'

const RETRY_DELAY_MS = 2000
// The cooldown after a request is its duration times this factor, which bounds a slow query's load on the host.
const COOLDOWN_FACTOR = 10
const MAX_COOLDOWN_MS = 3000

/** A hidden tab does not refresh. */
const isTabVisible = signal(!document.hidden)
document.addEventListener('visibilitychange', () => (isTabVisible.value = !document.hidden))

export interface RefreshOptions {
  intervalMs?: number
  /** Refreshes on each journal event that matches this query. */
  onEvents?: Query
  /** Loads only when the path or the session changes. */
  paused?: boolean
}

export interface Resource<Value> {
  /** The last successful response. It is kept during a refresh and after an error. */
  data?: Value
  headers?: Headers
  error?: ApiError
  reload: () => void
}

/** Fetches `path` as JSON and refreshes it as `RefreshOptions` specifies. */
export function useResource<Value>(
  path: string,
  { intervalMs, onEvents, paused }: RefreshOptions = {},
): Resource<Value> {
  const [state, setState] = useState<Omit<Resource<Value>, 'reload'>>({})
  const reload = useRef<() => void>(() => {})
  const loadedKey = useRef('')

  useEffect(() => {
    const requestKey = `${session.value?.token} ${path}`
    const controller = new AbortController()
    let timer: ReturnType<typeof setTimeout> | undefined
    let isStale = false
    let busy = false

    async function load(): Promise<void> {
      isStale = true
      if (busy) return
      busy = true
      while (isStale && !controller.signal.aborted) {
        isStale = false
        clearTimeout(timer)
        const startedAt = performance.now()
        const result = await request(path, { signal: controller.signal })
          .then(async (response) => ({
            data: await readJson<Value>(response),
            headers: response.headers,
            error: undefined,
          }))
          .catch((error: unknown) => ({ error: toApiError(error) }))
        if (controller.signal.aborted) return
        loadedKey.current = requestKey
        setState((previous) => ({ ...previous, ...result }))
        const retryable = result.error && (result.error.status === 0 || result.error.status >= 500)
        const delayMs = retryable ? RETRY_DELAY_MS : paused || !isTabVisible.value ? undefined : intervalMs
        if (delayMs) timer = setTimeout(reload.current, delayMs)
        await sleep(Math.min((performance.now() - startedAt) * COOLDOWN_FACTOR, MAX_COOLDOWN_MS))
      }
      busy = false
    }

    const refresh = (reload.current = (): void => void load())
    const isLive = isTabVisible.value && !paused
    if (isLive || loadedKey.current !== requestKey) refresh()
    if (isLive && onEvents) {
      // While the stream is unavailable, each failed connection attempt triggers a refresh.
      const listener = { signal: controller.signal, onOpen: refresh, onEvent: refresh, onError: refresh }
      void subscribeToEvents('api/events', { ...onEvents, coalesce: true }, listener)
    }
    return () => {
      controller.abort()
      clearTimeout(timer)
    }
  }, [path, paused, session.value, isTabVisible.value])

  return { ...state, reload: () => reload.current() }
}

export const hostStatus = signal<HostStatus | undefined>(undefined)

/** Polls `hostStatus` for all pages, and returns the error of the last poll. */
export function useHostStatus(): ApiError | undefined {
  const { data, error } = useResource<HostStatus>('api/console/status', { intervalMs: 1000 })
  useEffect(() => void (hostStatus.value = data), [data])
  return error
}

/** Returns the host's time at the last poll. On a closed network it can differ widely from the browser's. */
export function getHostTime(): number {
  return hostStatus.value?.now ?? 0
}
