// The route is in the URL fragment, so it cannot collide with an API route or a proxy's path prefix.
import { signal } from '@preact/signals'

export type Query = Record<string, string | number | boolean | undefined>

interface Route {
  path: string
  id: string
  query: Record<string, string | undefined>
}

// Safari limits the rate of history updates, and dragging a slider would exceed it.
const HISTORY_DEBOUNCE_MS = 150

function parseRoute(): Route {
  const [, path = '', id = '', query] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s.exec(location.hash)!
  const decoded = new URLSearchParams(`id=${id.replaceAll(/[+&]/g, encodeURIComponent)}`).get('id')!
  return { path, id: decoded, query: Object.fromEntries(new URLSearchParams(query)) }
}

export const currentRoute = signal(parseRoute())
let historyTimer: ReturnType<typeof setTimeout> | undefined

addEventListener('hashchange', () => {
  clearTimeout(historyTimer)
  currentRoute.value = parseRoute()
})

/** Returns the query string with its leading `?`, omitting empty values. */
export function formatQuery(query: Query): string {
  const entries = Object.entries(query).filter(([, value]) => value !== undefined && value !== '')
  return entries.length > 0 ? `?${new URLSearchParams(entries.map(([key, value]) => [key, String(value)]))}` : ''
}

export const encodePathSegment = (segment: string): string =>
  new URLSearchParams({ part: segment }).toString().slice(5).replaceAll('+', '%20')

export function buildHref(path: string, id: string = '', query: Query = {}): string {
  return `#/${path}${id && `/${encodePathSegment(id)}`}${formatQuery(query)}`
}

/** Merges `changes` into the route's query and the URL, without adding a history entry. */
export function setQuery(changes: Record<string, string | undefined>): void {
  const { path, id, query } = (currentRoute.value = {
    ...currentRoute.value,
    query: { ...currentRoute.value.query, ...changes },
  })
  clearTimeout(historyTimer)
  const previousHash = location.hash
  historyTimer = setTimeout(() => {
    // A link updates `location.hash` immediately, but its `hashchange` event can fire after this timer.
    if (location.hash === previousHash) history.replaceState(null, '', buildHref(path, id, query))
  }, HISTORY_DEBOUNCE_MS)
}
