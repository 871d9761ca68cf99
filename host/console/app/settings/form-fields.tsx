import type { JSX } from 'preact'
import { Notice } from '../components/elements.tsx'
import type { Action } from '../lib/hooks.ts'

const CODE_ATTRIBUTES = { class: 'mono', autocapitalize: 'none', spellcheck: false } as const

interface TextFieldProps {
  label: string
  name: string
  multiline?: boolean
  /** Uses a monospace font, without spell checking or automatic capitalization. */
  code?: boolean
  required?: boolean
  maxLength?: number
  placeholder?: string
  defaultValue?: string
}

export function TextField({ label, multiline, code, ...inputProps }: TextFieldProps): JSX.Element {
  const attributes = { ...inputProps, ...(code && CODE_ATTRIBUTES) }
  return (
    <label>
      {label}
      {multiline ? <textarea {...attributes} /> : <input {...attributes} />}
    </label>
  )
}

/** Renders the error of `action`, a submit button with `label`, and a Cancel button. */
export function FormFooter(props: { action: Action; label: string; onCancel: () => void }): JSX.Element {
  const { action, label, onCancel } = props
  return (
    <>
      {action.error && <Notice>{action.error.message}</Notice>}
      <div class="tools">
        <button class="primary" disabled={action.busy}>
          {label}
        </button>
        <button type="button" onClick={onCancel}>
          Cancel
        </button>
      </div>
    </>
  )
}
