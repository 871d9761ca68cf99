import type { ComponentChildren, JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { Login, Principal } from '../../../../core/runs/users.ts'
import { requestJson, session, toApiError } from '../lib/api.ts'
import { createSubmitHandler, useAction } from '../lib/hooks.ts'
import { buildHref, currentRoute } from '../lib/router.ts'
import { SegmentedControl } from './controls.tsx'
import { Card, Notice } from './elements.tsx'

const SIGN_IN_METHODS = { token: 'With a token', account: 'With an account' }

async function signInWithPassword(username: string, password: string): Promise<void> {
  const { access_token, user } = await requestJson<Login>('api/auth/login', {
    method: 'POST',
    body: { username, password },
  })
  session.value = { token: access_token, username: user.username, role: user.role }
}

async function signInWithToken(token: string): Promise<void> {
  const principal = await requestJson<Principal>('api/auth/me', { token }).catch((error: unknown) => {
    // `Headers` throws a `TypeError` for characters that no valid token contains.
    throw error instanceof TypeError || toApiError(error).status === 401 ? new Error('That token is not valid') : error
  })
  session.value = { token, ...principal }
}

/** `children` explains why the user must sign in. */
export function SignIn({ children, onSignIn }: { children: ComponentChildren; onSignIn?: () => void }): JSX.Element {
  const action = useAction()
  const [method, setMethod] = useState('token')
  const usesToken = method === 'token'
  const [secret, setSecret] = useState('')
  const submit = createSubmitHandler(action, (getField) =>
    (usesToken ? signInWithToken(secret.trim()) : signInWithPassword(getField('username'), secret)).then(onSignIn),
  )
  return (
    <Card title="Sign in" class="narrow">
      <form onSubmit={submit}>
        <p>{children}</p>
        <SegmentedControl label="Way to sign in" choices={SIGN_IN_METHODS} value={method} onChange={setMethod} />
        {!usesToken && (
          <label>
            Username
            <input name="username" autocomplete="username" autocapitalize="none" required />
          </label>
        )}
        <label>
          {usesToken ? 'Token' : 'Password'}
          <input
            type="password"
            autocomplete="current-password"
            required
            onInput={({ currentTarget }) => setSecret(currentTarget.value)}
          />
        </label>
        {usesToken && (
          <small>
            The admin's is <code>API_TOKEN</code>, or the text in <code>DATA_DIR/admin.token</code>. Only this tab keeps
            it.
          </small>
        )}
        {action.error && <Notice>{action.error.message}</Notice>}
        <button class="primary">Sign in</button>
      </form>
    </Card>
  )
}

export function SignInPage(): JSX.Element {
  return (
    <SignIn onSignIn={() => location.assign(buildHref(currentRoute.value.query.next ?? ''))}>
      Admins can do more, and what you do is recorded under your name.
    </SignIn>
  )
}
