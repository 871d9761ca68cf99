import { parse, stringify } from 'lossless-json'
import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { ApprovalView } from '../../../../core/goals/views.ts'
import { Card, Notice } from '../components/elements.tsx'
import { requestJson } from '../lib/api.ts'
import { formatTime } from '../lib/format.ts'
import { createSubmitHandler, useAction } from '../lib/hooks.ts'

const formatJson = (value: unknown): string => stringify(value, undefined, 2) ?? ''

function parseJson(fieldName: string, text: string): unknown {
  try {
    return parse(text)
  } catch (error) {
    throw new Error(`${fieldName} is not valid JSON: ${(error as Error).message}`)
  }
}

/** Edits string arguments as plain text and other arguments as JSON. Unedited arguments are sent back unchanged. */
export function Approval({ approval, onChange }: { approval: ApprovalView; onChange: () => void }): JSX.Element {
  const { approval_id, tool_name, arguments: originalArguments, background, expires_at } = approval
  const action = useAction()
  const [edits, setEdits] = useState(new Map<string, string>())
  const [jsonText, setJsonText] = useState<string | undefined>(undefined)
  const [reason, setReason] = useState('')

  function getEditedArguments(): unknown {
    if (jsonText !== undefined) return parseJson('The text', jsonText)
    const edited = Array.from(edits, ([name, text]) => [
      name,
      typeof originalArguments[name] === 'string' ? text : parseJson(name, text),
    ])
    return { ...originalArguments, ...Object.fromEntries(edited) }
  }
  const sendDecision = (route: string, fields: object): Promise<unknown> =>
    requestJson(`api/${route}`, { method: 'POST', body: { approval_id, ...fields } }).finally(onChange)
  const submitApproval = createSubmitHandler(action, async () => {
    const edited = jsonText !== undefined || edits.size > 0
    // The host treats `arguments: null` as unedited, so null is sent as {}.
    await sendDecision('confirm-tool', edited ? { arguments: getEditedArguments() ?? {} } : {})
  })

  return (
    <Card title={`Allow ${tool_name}?`} class="approval warn" actions={<small>Expires {formatTime(expires_at)}</small>}>
      <form onSubmit={submitApproval}>
        {background && <p>It would run in the background.</p>}
        {jsonText === undefined ? (
          Object.entries(originalArguments).map(([name, value]) => (
            <label key={name}>
              <span class="prose">{name}</span>
              <textarea
                class="mono"
                aria-label={name}
                spellcheck={false}
                value={edits.get(name) ?? (typeof value === 'string' ? value : formatJson(value))}
                onInput={({ currentTarget }) => setEdits(new Map(edits).set(name, currentTarget.value))}
              />
            </label>
          ))
        ) : (
          <textarea
            class="mono"
            aria-label="Arguments as JSON"
            spellcheck={false}
            value={jsonText}
            onInput={({ currentTarget }) => setJsonText(currentTarget.value)}
          />
        )}
        {action.error && <Notice>{action.error.message}</Notice>}
        <div class="tools">
          <button class="primary" disabled={action.busy}>
            Approve
          </button>
          {jsonText === undefined && (
            <button
              type="button"
              onClick={() => action.start(async () => setJsonText(formatJson(getEditedArguments())))}
            >
              Edit as JSON
            </button>
          )}
        </div>
      </form>
      {/* A separate form, so that Enter in the reason field denies the call. */}
      <form
        class="inline"
        onSubmit={createSubmitHandler(action, () => sendDecision('deny-tool', { reason: reason.trim() || undefined }))}
      >
        <input
          aria-label="Reason for denying"
          placeholder="Reason (optional)"
          maxLength={2000}
          onInput={({ currentTarget }) => setReason(currentTarget.value)}
        />
        <button class="danger" disabled={action.busy}>
          Deny
        </button>
      </form>
    </Card>
  )
}
