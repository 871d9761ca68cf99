import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { RunStub } from '../../../../core/runs/run.ts'
import { Card, Notice } from '../components/elements.tsx'
import { requestJson } from '../lib/api.ts'
import { formatCompact } from '../lib/format.ts'
import { createSubmitHandler, useAction, useFileDrop, type Action } from '../lib/hooks.ts'
import { buildHref, formatQuery } from '../lib/router.ts'

// The host's body size limit. For a larger body the browser reports a network error instead of the response.
const MAX_FILE_MIB = 64

async function startRun(path: string, body: unknown): Promise<void> {
  location.hash = buildHref('runs', (await requestJson<RunStub>(path, { method: 'POST', body })).run_id)
}

/** Renders the device field, the error and the submit button. */
function FormFooter({ action, label }: { action: Action; label: string }): JSX.Element {
  return (
    <>
      <label>
        Device
        <input name="device" placeholder="manual" maxLength={512} />
      </label>
      {action.error && <Notice>{action.error.message}</Notice>}
      <button class="primary" disabled={action.busy}>
        {label}
      </button>
    </>
  )
}

function IdField({ label, ...props }: { label: string; name: string; placeholder: string }): JSX.Element {
  return (
    <label>
      {label}
      <input {...props} inputMode="numeric" pattern="\s*\d*\s*" title="A whole number, in digits only" />
    </label>
  )
}

function RangeForm(): JSX.Element {
  const action = useAction()
  const submit = createSubmitHandler(action, (getField) => {
    const parseId = (name: string): bigint | undefined => (getField(name) ? BigInt(getField(name)) : undefined)
    const device = getField('device') || undefined
    return startRun('agents/run', { min_id: parseId('min_id'), max_id: parseId('max_id'), device })
  })
  return (
    <Card title="From stored detections">
      <form onSubmit={submit}>
        <p>Andon reads a range of detections from the storage service. An empty field leaves that side open.</p>
        <div class="pair">
          <IdField label="After id" name="min_id" placeholder="from the first" />
          <IdField label="Through id" name="max_id" placeholder="to the last" />
        </div>
        <FormFooter action={action} label="Run the range" />
      </form>
    </Card>
  )
}

function FileForm(): JSX.Element {
  const action = useAction()
  const [file, setFile] = useState<File | undefined>(undefined)
  const dragging = useFileDrop(([dropped]) => setFile(dropped))

  const submit = createSubmitHandler(action, async (getField) => {
    if (!file) throw new Error('Drop a file, or choose one, first')
    if (file.size > MAX_FILE_MIB * 2 ** 20) {
      throw new Error(`${file.name} is larger than ${MAX_FILE_MIB} MiB; split it, or use "andon run"`)
    }
    await startRun(`api/console/file${formatQuery({ name: file.name, device: getField('device') })}`, file)
  })
  return (
    <Card title="From a file">
      <form onSubmit={submit}>
        <label class={`drop ${dragging ? 'dragging' : ''}`}>
          <input
            class="visually-hidden"
            type="file"
            onChange={({ currentTarget }) => setFile(currentTarget.files?.[0])}
          />
          <strong>{file?.name ?? 'Drop a file here, or choose one'}</strong>
          <small>
            {file ? `${formatCompact(file.size / 1000)} kB` : "JSON, JSON Lines, CSV or DL Streamer's output"}
          </small>
        </label>
        <FormFooter action={action} label="Run the file" />
      </form>
    </Card>
  )
}

export function StartPage(): JSX.Element {
  return (
    <>
      <h1>Start a run</h1>
      <div class="columns">
        <RangeForm />
        <FileForm />
      </div>
    </>
  )
}
