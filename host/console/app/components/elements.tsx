import { stringify } from 'lossless-json'
import type { ComponentChildren, JSX } from 'preact'
import { useMemo } from 'preact/hooks'
import { isAdmin, type ApiError } from '../lib/api.ts'
import { formatIdentifier } from '../lib/format.ts'
import { buildHref, currentRoute } from '../lib/router.ts'

interface CardProps {
  title: string
  /** Rendered beside the title. */
  actions?: ComponentChildren
  class?: string
  children: ComponentChildren
}

export function Card({ title, actions, class: className = '', children }: CardProps): JSX.Element {
  return (
    <section class={`card ${className}`} aria-label={title}>
      <header>
        <h2>{title}</h2>
        {actions}
      </header>
      {children}
    </section>
  )
}

/** Renders `items` as names and values, omitting empty values. */
export function DescriptionList({ items }: { items: Record<string, ComponentChildren> }): JSX.Element {
  const entries = Object.entries(items).filter(([, value]) => value || value === 0)
  return (
    <dl class="facts">
      {entries.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  )
}

const TONES = {
  ok: ['completed', 'ok', 'closed'],
  bad: ['error', 'failed', 'failing', 'disabled', 'timedOut', 'down', 'open', 'CRITICAL'],
  warn: ['retrying', 'cancelled', 'skipped', 'acknowledged', 'warn', 'unconfigured', 'HIGH'],
  idle: ['queued', 'waiting', 'not routed', 'not run', 'unknown', 'off', 'idle', 'info', 'LOW'],
}

/** Returns the colour class of a state or severity. An unlisted state counts as in progress. */
export function getTone(state: string): string {
  return Object.entries(TONES).find(([, states]) => states.includes(state))?.[0] ?? 'busy'
}

export function StatusIndicator({ state, tone = getTone(state) }: { state: string; tone?: string }): JSX.Element {
  return <span class={`indicator ${tone}`}>{formatIdentifier(state)}</span>
}

export function Badge({ level }: { level?: string }): JSX.Element {
  return level ? <span class={`badge ${getTone(level)}`}>{level}</span> : <span class="muted">–</span>
}

export function Notice({ tone = 'bad', children }: { tone?: string; children: ComponentChildren }): JSX.Element {
  return (
    <div class={`notice ${tone}`} role={tone === 'bad' ? 'alert' : 'status'}>
      {children}
    </div>
  )
}

/** Shows a request error. Network errors (status 0) are omitted, since `Shell` reports them once. */
export function LoadError({ error }: { error?: ApiError }): JSX.Element | null {
  return error && error.status !== 0 ? <Notice>{error.message}</Notice> : null
}

export function EmptyState({ title, children }: { title: string; children?: ComponentChildren }): JSX.Element {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  )
}

/** Tells non-admins which actions need the admin role. */
export function AdminHint({ children }: { children: string }): JSX.Element | null {
  if (isAdmin()) return null
  return (
    <p class="muted">
      <a href={buildHref('sign-in', '', { next: currentRoute.value.path })}>Sign in as an admin</a> to {children}.
    </p>
  )
}

// An output can be 16 MiB, which browsers are slow to lay out.
const MAX_JSON_LENGTH = 50_000

export function downloadBlob(name: string, content: Blob): void {
  const href = URL.createObjectURL(content)
  Object.assign(document.createElement('a'), { href, download: name }).click()
  setTimeout(() => URL.revokeObjectURL(href), 60_000)
}

export function JsonView({ value, name }: { value: unknown; name: string }): JSX.Element {
  const text = useMemo(() => stringify(value, undefined, 2) ?? '', [value])
  return (
    <>
      <pre class="json">{text.slice(0, MAX_JSON_LENGTH)}</pre>
      {text.length > MAX_JSON_LENGTH && (
        <p class="muted">
          This is only the beginning.{' '}
          <button onClick={() => downloadBlob(`${name}.json`, new Blob([text]))}>Save all</button>
        </p>
      )}
    </>
  )
}
