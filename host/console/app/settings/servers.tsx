import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { McpServerState, McpState, SkillsState } from '../../../../core/goals/tool-admin.ts'
import { ConfirmButton } from '../components/controls.tsx'
import { Card, DescriptionList, EmptyState, LoadError, Notice, StatusIndicator } from '../components/elements.tsx'
import { requestJson } from '../lib/api.ts'
import { createSubmitHandler, useAction } from '../lib/hooks.ts'
import { encodePathSegment } from '../lib/router.ts'
import { useResource } from '../lib/use-resource.ts'
import { FormFooter, TextField } from './form-fields.tsx'

const TONES = { connected: 'ok', connecting: 'busy', failed: 'bad', invalid: 'bad', disabled: 'idle' }

function SkippedNotice({ reasons }: { reasons: readonly string[] }): JSX.Element | null {
  return reasons.length > 0 ? <Notice tone="warn">{['Left out:', ...reasons].join('\n')}</Notice> : null
}

function ServerCard({ server, onChange }: { server: McpServerState; onChange: () => void }): JSX.Element {
  const { name, source, status, error, tools } = server
  const action = useAction(onChange)
  const removeServer = (): void => action.sendRequest('DELETE', `api/mcp-servers/${encodePathSegment(name)}`)
  return (
    <Card title={name} actions={<StatusIndicator state={status} tone={TONES[status]} />}>
      <DescriptionList
        items={{
          Command: server.command,
          Address: server.origin,
          Variables: server.env_names?.join(', '),
          Headers: server.header_names?.join(', '),
          From: source === 'file' ? 'the configuration file' : 'an admin',
        }}
      />
      {error && <Notice>{error}</Notice>}
      <ul class="chips" aria-label="Tools">
        {tools.map((tool) => (
          <li key={tool}>{tool.slice(name.length + 2)}</li>
        ))}
      </ul>
      <SkippedNotice reasons={server.skipped_tools} />
      {action.error && <Notice>{action.error.message}</Notice>}
      {source === 'api' && (
        <footer class="tools">
          <ConfirmButton label="Remove" disabled={action.busy} onConfirm={removeServer}>
            Stop and remove {name}? Goals will go without its tools.
          </ConfirmButton>
        </footer>
      )}
    </Card>
  )
}

function SkillsCard(): JSX.Element {
  const { data } = useResource<SkillsState>('api/skills', { intervalMs: 5000 })
  return (
    <Card title="Skills">
      <DescriptionList
        items={Object.fromEntries(data?.skills.map(({ name, description }) => [name, description]) ?? [])}
      />
      <SkippedNotice reasons={data?.skipped_skills ?? []} />
    </Card>
  )
}

export function ServerSettings(): JSX.Element {
  const { data, error, reload } = useResource<McpState>('api/mcp-servers', { intervalMs: 2000 })
  const [isAdding, setIsAdding] = useState(false)
  const action = useAction(reload)
  const errorMessage = action.error?.message ?? data?.error
  function closeForm(): void {
    setIsAdding(false)
    reload()
  }
  return (
    <>
      <div class="tools">
        <button class="primary" disabled={isAdding} onClick={() => setIsAdding(true)}>
          Add a server
        </button>
        <button disabled={action.busy} onClick={() => action.sendRequest('POST', 'api/refresh-config')}>
          Read the file again
        </button>
      </div>
      <LoadError error={error} />
      {errorMessage && <Notice>{errorMessage}</Notice>}
      {data?.servers.length === 0 && !isAdding && (
        <EmptyState title="There are no MCP servers">
          Add one here, or in <code>mcp-config.json</code> in the configs folder.
        </EmptyState>
      )}
      <div class="columns">
        {isAdding && <ServerForm onClose={closeForm} />}
        {data?.servers.map((server) => (
          <ServerCard key={server.name} server={server} onChange={reload} />
        ))}
      </div>
      <SkillsCard />
    </>
  )
}

const splitLines = (text: string): string[] => text.split('\n').flatMap((line) => line.trim() || [])

function parsePairs(text: string, separator: string): Record<string, string> {
  return Object.fromEntries(
    splitLines(text).map((line, index) => {
      const separatorIndex = line.indexOf(separator)
      if (separatorIndex < 1) throw new Error(`Line ${index + 1} needs a name, then "${separator}", then a value`)
      return [line.slice(0, separatorIndex).trim(), line.slice(separatorIndex + 1).trim()]
    }),
  )
}

function ServerForm({ onClose }: { onClose: () => void }): JSX.Element {
  const action = useAction()
  const [isHttp, setIsHttp] = useState(false)
  const submit = createSubmitHandler(action, async (getField) => {
    const entry = isHttp
      ? { url: getField('url'), headers: parsePairs(getField('headers'), ':') }
      : { command: getField('command'), args: splitLines(getField('args')), env: parsePairs(getField('env'), '=') }
    await requestJson('api/mcp-servers', { method: 'POST', body: { name: getField('name'), ...entry } })
    onClose()
  })
  return (
    <Card title="Add a server">
      <form onSubmit={submit}>
        <div class="segments" role="group" aria-label="Transport">
          <button type="button" aria-pressed={!isHttp} onClick={() => setIsHttp(false)}>
            A program
          </button>
          <button type="button" aria-pressed={isHttp} onClick={() => setIsHttp(true)}>
            Over HTTP
          </button>
        </div>
        <TextField label="Name" name="name" required maxLength={64} code />
        {isHttp ? (
          <div key="http" class="stack">
            <TextField label="URL" name="url" required code />
            <TextField
              label="Headers, one a line"
              multiline
              name="headers"
              placeholder="Authorization: Bearer ${MES_TOKEN}"
              code
            />
          </div>
        ) : (
          <div key="stdio" class="stack">
            <TextField label="Command" name="command" required placeholder="npx" code />
            <TextField label="Arguments, one a line" multiline name="args" code />
            <TextField label="Variables, one a line" multiline name="env" placeholder="NAME=value" code />
          </div>
        )}
        <small>
          A server is not sandboxed, so add only one that you trust. Write a secret as <code>{'${NAME}'}</code>, to take
          it from the host's environment.
        </small>
        <FormFooter action={action} label={action.busy ? 'Connecting' : 'Add'} onCancel={onClose} />
      </form>
    </Card>
  )
}
