import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { Permissions } from '../../../../core/agents/capabilities.ts'
import { ConfirmButton } from '../components/controls.tsx'
import {
  AdminHint,
  Card,
  DescriptionList,
  EmptyState,
  LoadError,
  Notice,
  StatusIndicator,
} from '../components/elements.tsx'
import { isAdmin, requestJson, toApiError } from '../lib/api.ts'
import { formatCount, formatTime } from '../lib/format.ts'
import { createSubmitHandler, useAction } from '../lib/hooks.ts'
import { encodePathSegment } from '../lib/router.ts'
import { useResource } from '../lib/use-resource.ts'

export function PluginsPage(): JSX.Element {
  const { data, error, reload } = useResource<Plugin[]>('api/plugins', { intervalMs: 2000 })
  return (
    <>
      <h1>Plugins</h1>
      <LoadError error={error} />
      <AdminHint>install or remove plugins</AdminHint>
      {isAdmin() && <InstallForm onChange={reload} />}
      {data?.length === 0 && (
        <EmptyState title="No plugins are installed">
          A plugin adds an agent, which runs in a sandbox with the permissions that an admin grants.
        </EmptyState>
      )}
      <div class="columns">
        {data?.map((plugin) => (
          <PluginCard key={plugin.name} plugin={plugin} onChange={reload} />
        ))}
      </div>
    </>
  )
}

/** The first request is rejected with the plugin's `grants`; the second sends exactly that list as `approve`. */
function InstallForm({ onChange }: { onChange: () => void }): JSX.Element {
  const action = useAction()
  const [spec, setSpec] = useState('')
  const [consentRequest, setConsentRequest] = useState<{ spec: string; grants: string[] } | undefined>(undefined)
  const grants = consentRequest?.spec === spec ? consentRequest.grants : undefined
  const submit = createSubmitHandler(action, async () => {
    try {
      await requestJson('api/plugins', { method: 'POST', body: { spec: spec.trim(), approve: grants } })
      setSpec('')
      setConsentRequest(undefined)
      onChange()
    } catch (error) {
      const requestedGrants = toApiError(error).body.grants as string[] | undefined
      if (!requestedGrants) throw error
      setConsentRequest({ spec, grants: requestedGrants })
    }
  })
  return (
    <Card title="Install or upgrade">
      <form onSubmit={submit}>
        <label>
          An npm name, a tarball or git URL, or a path on the host
          <input required maxLength={2048} value={spec} onInput={({ currentTarget }) => setSpec(currentTarget.value)} />
        </label>
        {grants && (
          <Notice tone="warn">
            <strong>This plugin asks to</strong>
            <ul class="bullets">
              {grants.map((grant) => (
                <li key={grant}>{grant}</li>
              ))}
            </ul>
          </Notice>
        )}
        {action.error && <Notice>{action.error.message}</Notice>}
        <button class="primary" disabled={action.busy}>
          {action.busy ? 'Working…' : grants ? 'Allow and install' : 'Install'}
        </button>
      </form>
    </Card>
  )
}

interface AgentHealth {
  name: string
  state: string
  up_to_date: boolean
  calls: number
  failures: number
  restarts: number
  last_error: string | null
}

/** An entry of `GET /api/plugins`. */
interface Plugin {
  name: string
  version: string
  description?: string
  source: string
  permissions: Permissions
  depends_on: string[]
  installed_at: string
  previous_version: string | null
  agents: AgentHealth[]
}

function listGrants({ permissions: { http = [], secrets = [], ...flags }, depends_on }: Plugin): string[] {
  return [
    ...Object.entries(flags).flatMap(([name, granted]) => (granted ? name : [])),
    ...http.map((host) => `http: ${host}`),
    ...secrets.map((name) => `secret: ${name}`),
    ...depends_on.map((name) => `output of ${name}`),
  ]
}

function AgentHealthTable({ agents }: Plugin): JSX.Element {
  if (agents.length === 0) return <p class="muted">None of its agents is loaded.</p>
  return (
    <>
      <table class="plain">
        <thead>
          <tr>
            <th>Agent</th>
            <th>Health</th>
            <th class="number">Calls</th>
            <th class="number">Failed</th>
            <th class="number">Restarts</th>
          </tr>
        </thead>
        <tbody>
          {agents.map(({ name, state, up_to_date, calls, failures, restarts }) => (
            <tr key={name}>
              <td class="prose">{up_to_date ? name : `${name} (an earlier version)`}</td>
              <td>
                <StatusIndicator state={state} />
              </td>
              <td class="number">{formatCount(calls)}</td>
              <td class="number">{formatCount(failures)}</td>
              <td class="number">{formatCount(restarts)}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {agents.map(
        ({ name, state, last_error }) =>
          last_error && (
            <Notice key={name} tone={state === 'failing' ? 'bad' : 'idle'}>
              Last error: {last_error}
            </Notice>
          ),
      )}
    </>
  )
}

function PluginCard({ plugin, onChange }: { plugin: Plugin; onChange: () => void }): JSX.Element {
  const { name, version, description, previous_version } = plugin
  const action = useAction(onChange)
  const path = `api/plugins/${encodePathSegment(name)}`
  const grants = listGrants(plugin)
  return (
    <Card title={name} actions={<span class="mono">{version}</span>}>
      {description && <p class="prose">{description}</p>}
      <DescriptionList items={{ Installed: formatTime(plugin.installed_at), From: plugin.source }} />
      <div>
        <h3>Permissions</h3>
        <ul class="chips" aria-label="Permissions">
          {grants.map((grant) => (
            <li key={grant}>{grant}</li>
          ))}
          {grants.length === 0 && <li class="dropped">none</li>}
        </ul>
      </div>
      <AgentHealthTable {...plugin} />
      {action.error && <Notice>{action.error.message}</Notice>}
      {isAdmin() && (
        <footer class="tools">
          {previous_version && (
            <button disabled={action.busy} onClick={() => action.sendRequest('POST', `${path}/rollback`)}>
              Return to {previous_version}
            </button>
          )}
          <ConfirmButton label="Remove" disabled={action.busy} onConfirm={() => action.sendRequest('DELETE', path)}>
            Remove {name}? Later runs will go without it.
          </ConfirmButton>
        </footer>
      )}
    </Card>
  )
}
