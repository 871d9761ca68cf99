import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { Watcher, WatcherView } from '../../../../core/goals/watchers.ts'
import { ConfirmButton } from '../components/controls.tsx'
import { Card, DescriptionList, EmptyState, LoadError, Notice, StatusIndicator } from '../components/elements.tsx'
import { requestJson } from '../lib/api.ts'
import { formatCount } from '../lib/format.ts'
import { createSubmitHandler, useAction } from '../lib/hooks.ts'
import { useResource } from '../lib/use-resource.ts'
import { FormFooter, TextField } from './form-fields.tsx'
import { useTools } from './tools.tsx'

interface WatcherCardProps {
  watcher: WatcherView
  onEdit: () => void
  onChange: () => void
}

function WatcherCard({ watcher, onEdit, onChange }: WatcherCardProps): JSX.Element {
  const { id, name, enabled, error, files, recent } = watcher
  const action = useAction(onChange)
  const path = `${WATCHERS_PATH}/${id}`
  const state = error ? 'failing' : enabled ? 'watching' : 'off'
  return (
    <Card title={name} actions={<StatusIndicator state={state} tone={state === 'watching' ? 'ok' : undefined} />}>
      <p class="prose">{watcher.prompt}</p>
      <DescriptionList
        items={{
          Folder: <code>{watcher.path}</code>,
          Reports: <code>{watcher.output_path}</code>,
          'Writing tools': watcher.allowed_tools.join(', ') || 'none',
          Files: Object.entries(files)
            .map(([fileState, count]) => `${formatCount(count)} ${fileState}`)
            .join(', '),
        }}
      />
      {error && <Notice>{error}</Notice>}
      <table class="plain" aria-label="Newest files">
        <tbody>
          {recent.map((file, index) => (
            <tr key={index}>
              <td class="prose">
                {file.name} <small>{file.error}</small>
              </td>
              <td class="number">
                <StatusIndicator state={file.state} tone={file.state === 'refused' ? 'bad' : undefined} />
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      {action.error && <Notice>{action.error.message}</Notice>}
      <footer class="tools">
        <button disabled={action.busy} onClick={() => action.sendRequest('PATCH', path, { enabled: !enabled })}>
          {enabled ? 'Turn off' : 'Turn on'}
        </button>
        <button onClick={onEdit}>Change</button>
        <ConfirmButton label="Remove" disabled={action.busy} onConfirm={() => action.sendRequest('DELETE', path)}>
          Stop watching {name}? No file is deleted.
        </ConfirmButton>
      </footer>
    </Card>
  )
}

export function WatcherSettings(): JSX.Element {
  const { data, error, reload } = useResource<{ directories: WatcherView[] }>(WATCHERS_PATH, { intervalMs: 2000 })
  const [editedId, setEditedId] = useState<string | undefined>(undefined)
  function closeForm(): void {
    setEditedId(undefined)
    reload()
  }
  return (
    <>
      <div class="tools">
        <button class="primary" disabled={editedId === 'new'} onClick={() => setEditedId('new')}>
          Watch a folder
        </button>
      </div>
      <LoadError error={error} />
      {data?.directories.length === 0 && !editedId && (
        <EmptyState title="No folder is watched">
          Each new file in a watched folder starts a goal, and gets a report.
        </EmptyState>
      )}
      <div class="columns">
        {editedId === 'new' && <WatcherForm onClose={closeForm} />}
        {data?.directories.map((watcher) =>
          editedId === watcher.id ? (
            <WatcherForm key={watcher.id} watcher={watcher} onClose={closeForm} />
          ) : (
            <WatcherCard key={watcher.id} watcher={watcher} onEdit={() => setEditedId(watcher.id)} onChange={reload} />
          ),
        )}
      </div>
    </>
  )
}

const WATCHERS_PATH = 'api/watched-directories'

/** Edits `watcher`, or creates a watcher if it is undefined. */
function WatcherForm({ watcher, onClose }: { watcher?: Watcher; onClose: () => void }): JSX.Element {
  const action = useAction()
  const [allowedTools, setAllowedTools] = useState(watcher?.allowed_tools ?? [])
  const writeTools = useTools().data?.tools.flatMap(({ name, read_only }) => (read_only ? [] : name)) ?? []
  // Allowed tools of a disconnected MCP server remain selectable.
  const choices = [...new Set([...writeTools, ...(watcher?.allowed_tools ?? [])])]
  const toggleTool = (name: string): void =>
    setAllowedTools(
      allowedTools.includes(name) ? allowedTools.filter((other) => other !== name) : [...allowedTools, name],
    )
  const submit = createSubmitHandler(action, async (getField) => {
    const textFields = Object.fromEntries(
      ['name', 'path', 'prompt', 'output_path'].map((name) => [name, getField(name)]),
    )
    const body = { ...textFields, allowed_tools: allowedTools, include_existing: getField('include_existing') !== '' }
    await requestJson(watcher ? `${WATCHERS_PATH}/${watcher.id}` : WATCHERS_PATH, {
      method: watcher ? 'PATCH' : 'POST',
      body,
    })
    onClose()
  })
  return (
    <Card title={watcher ? `Change ${watcher.name}` : 'Watch a folder'}>
      <form onSubmit={submit}>
        <TextField label="Name" name="name" required maxLength={100} defaultValue={watcher?.name} />
        <TextField
          label="Folder on the host"
          name="path"
          placeholder="/mnt/lab/results"
          defaultValue={watcher?.path}
          required
          code
        />
        {!watcher && (
          <label class="check">
            <input type="checkbox" name="include_existing" />
            Also handle the files that it holds now
          </label>
        )}
        <TextField label="Goal for each new file" multiline name="prompt" required defaultValue={watcher?.prompt} />
        <TextField
          label="Folder for the reports"
          name="output_path"
          placeholder="/mnt/lab/reports"
          defaultValue={watcher?.output_path}
          required
          code
        />
        {choices.length > 0 && (
          <fieldset class="choices">
            <legend>Writing tools that it may use without asking</legend>
            {choices.map((name) => (
              <label key={name} class="check">
                <input type="checkbox" checked={allowedTools.includes(name)} onChange={() => toggleTool(name)} />
                <code>{name}</code>
              </label>
            ))}
          </fieldset>
        )}
        {allowedTools.length > 0 && (
          <Notice tone="warn">Whoever can put a file in the folder may steer these tools.</Notice>
        )}
        <FormFooter action={action} label="Save" onCancel={onClose} />
      </form>
    </Card>
  )
}
