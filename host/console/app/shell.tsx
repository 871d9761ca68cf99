import { signal } from '@preact/signals'
import type { JSX } from 'preact'
import { useEffect, useErrorBoundary, useRef } from 'preact/hooks'
import { EmptyState, Notice } from './components/elements.tsx'
import { SignIn } from './components/sign-in.tsx'
import { session, signOut } from './lib/api.ts'
import { buildHref, currentRoute } from './lib/router.ts'
import { hostStatus, useHostStatus } from './lib/use-resource.ts'
import logo from './logo.svg'
import { PAGES, type Page } from './pages.ts'

const THEMES = ['auto', 'light', 'dark']
const theme = signal(localStorage.getItem('andon-theme') ?? 'auto')
theme.subscribe((value) => (document.documentElement.dataset.theme = value))

function cycleTheme(): void {
  theme.value = THEMES[(THEMES.indexOf(theme.value) + 1) % THEMES.length]!
  localStorage.setItem('andon-theme', theme.value)
}

/** Catches a page's render error, so that the menu keeps working. */
function PageErrorBoundary({ page: { view: View }, id }: { page: Page; id: string }): JSX.Element {
  const [error] = useErrorBoundary()
  return error ? <Notice>This page could not be drawn: {String(error)}</Notice> : <View id={id} />
}

export function Shell(): JSX.Element {
  const { path, id } = currentRoute.value
  const page = PAGES.find((entry) => entry.path === path)
  const error = useHostStatus()
  const status = hostStatus.value
  const needsSignIn = error?.status === 401
  const main = useRef<HTMLElement>(null)

  useEffect(() => {
    document.title = [id, page?.title, 'Andon'].filter(Boolean).join(' · ')
    scrollTo(0, 0)
    // Navigation removed the focused link, so move the keyboard focus to the new page.
    if (document.activeElement === document.body && id) main.current?.focus({ preventScroll: true })
  }, [page, id])

  return (
    <>
      <header class="bar">
        <a class="brand" href={buildHref('')}>
          <img src={logo} alt="" width="22" height="22" />
          Andon
        </a>
        <nav aria-label="Pages">
          {PAGES.filter(({ isInMenu }) => isInMenu?.(status) ?? true).map((entry) => (
            <a key={entry.path} href={buildHref(entry.path)} aria-current={entry === page ? 'page' : undefined}>
              {entry.title}
            </a>
          ))}
        </nav>
        <div class="bar-end">
          {status && <span class="muted wide-only clip">{status.use_case_id}</span>}
          {!needsSignIn && (
            <span class={`indicator ${error ? 'bad' : status ? 'ok' : 'idle'}`} role="status">
              {error ? 'Offline' : status ? 'Live' : 'Connecting'}
            </span>
          )}
          <button class="quiet" onClick={cycleTheme}>
            Theme: {theme.value}
          </button>
          {session.value ? (
            <button class="quiet" title={session.value.username} onClick={signOut}>
              Sign out
            </button>
          ) : (
            <a class="muted" href={buildHref('sign-in')}>
              Sign in
            </a>
          )}
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        {error && !needsSignIn && (
          <Notice>{error.message}. This page shows what it last knew, and keeps trying.</Notice>
        )}
        {needsSignIn && path !== 'sign-in' ? (
          <SignIn>This Andon shows its runs only to those who have signed in.</SignIn>
        ) : page ? (
          <PageErrorBoundary key={`${path}/${id}`} page={page} id={id} />
        ) : (
          <EmptyState title="There is no such page">
            <a href={buildHref('')}>Go to the overview</a>
          </EmptyState>
        )}
      </main>
    </>
  )
}
