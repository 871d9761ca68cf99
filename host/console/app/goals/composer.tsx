import type { JSX } from 'preact'
import { useRef, useState } from 'preact/hooks'
import type { GoalRequest } from '../../../../core/goals/request.ts'
import { Notice } from '../components/elements.tsx'
import { requestJson } from '../lib/api.ts'
import { createSubmitHandler, useAction, useFileDrop } from '../lib/hooks.ts'
import { formatQuery } from '../lib/router.ts'

type SessionResponse = { session_id: string }

/** Submits the form on Enter, except on touch devices, which have no Shift+Enter for a line break. */
function submitOnEnter(event: KeyboardEvent): void {
  if (event.key !== 'Enter' || event.shiftKey || event.isComposing || matchMedia('(pointer: coarse)').matches) return
  event.preventDefault()
  ;(event.currentTarget as HTMLTextAreaElement).form!.requestSubmit()
}

/** If `sessionId` is undefined, the first goal or upload creates a session. */
export function Composer({ sessionId, onSent }: { sessionId?: string; onSent: (id: string) => void }): JSX.Element {
  const action = useAction()
  const [query, setQuery] = useState('')
  const [files, setFiles] = useState<File[]>([])
  // Retains the session that an upload created, in case the goal request after it is rejected.
  const sessionIdRef = useRef(sessionId)
  const attachFiles = (addedFiles: readonly File[]): void =>
    setFiles((currentFiles) => [...new Map([...currentFiles, ...addedFiles].map((file) => [file.name, file])).values()])
  const isDragging = useFileDrop(attachFiles)

  const submit = createSubmitHandler(action, async (getField) => {
    if (files.length > 0) {
      const body = new FormData()
      for (const file of files) body.append('file', file)
      const path = `api/upload${formatQuery({ session_id: sessionIdRef.current })}`
      sessionIdRef.current = (await requestJson<SessionResponse>(path, { method: 'POST', body })).session_id
    }
    if (query.trim()) {
      const options = ['agent_type', 'llm_mode', 'require_confirmation'].map((name) => [
        name,
        getField(name) || undefined,
      ])
      const body: GoalRequest = { query, session_id: sessionIdRef.current, ...Object.fromEntries(options) }
      sessionIdRef.current = (
        await requestJson<SessionResponse>('api/process-query', { method: 'POST', body })
      ).session_id
    }
    setFiles((current) => current.filter((file) => !files.includes(file)))
    setQuery((current) => (current === query ? '' : current))
    if (sessionIdRef.current) onSent(sessionIdRef.current)
  })

  return (
    <form class={`composer ${isDragging ? 'dragging' : ''}`} onSubmit={submit}>
      <textarea
        aria-label="Goal"
        placeholder="State a goal, or answer a question"
        value={query}
        onInput={({ currentTarget }) => setQuery(currentTarget.value)}
        onKeyDown={submitOnEnter}
      />
      {files.length > 0 && (
        <ul class="chips" aria-label="Files to upload">
          {files.map((file) => (
            <li key={file.name}>
              {file.name}{' '}
              <button
                type="button"
                class="link"
                aria-label={`Leave out ${file.name}`}
                onClick={() => setFiles(files.filter((other) => other !== file))}
              >
                ×
              </button>
            </li>
          ))}
        </ul>
      )}
      {action.error && <Notice>{action.error.message}</Notice>}
      <div class="tools">
        <label class="attach">
          <input
            class="visually-hidden"
            type="file"
            multiple
            onChange={({ currentTarget }) => {
              attachFiles([...currentTarget.files!])
              currentTarget.value = ''
            }}
          />
          Attach files
        </label>
        <details>
          <summary>Options</summary>
          <div class="tools">
            <select name="agent_type" aria-label="Agent type">
              <option value="">My default agent</option>
              <option value="analysis">Analysis</option>
              <option value="autonomous">Autonomous</option>
            </select>
            <select name="llm_mode" aria-label="Memory">
              <option value="">Keep the conversation</option>
              <option value="stateless">Stateless, for small models</option>
            </select>
            <select name="require_confirmation" aria-label="Approvals">
              <option value="">Usual approvals</option>
              <option value="always">Ask before every tool</option>
            </select>
          </div>
        </details>
        <button class="primary" disabled={action.busy || (!query.trim() && files.length === 0)}>
          Send
        </button>
      </div>
    </form>
  )
}
