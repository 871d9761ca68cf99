import type { ComponentChildren, JSX } from 'preact'
import { useEffect, useRef, useState } from 'preact/hooks'
import { currentRoute, setQuery } from '../lib/router.ts'

/** A filter stores its value in the route's query, under `name`. */
interface FilterProps {
  name: string
  label: string
}

// Changing a filter resets the `before` cursor, which is valid only for the previous filters.
const createChangeHandler =
  (name: string) =>
  ({ currentTarget }: { currentTarget: { value: string } }): void =>
    setQuery({ [name]: currentTarget.value, before: undefined })

export function TextFilter({ name, label, suggestions = [] }: FilterProps & { suggestions?: string[] }): JSX.Element {
  const value = currentRoute.value.query[name] ?? ''
  return (
    <>
      <input
        list={`${name}-suggestions`}
        type="search"
        aria-label={label}
        placeholder={label}
        maxLength={128}
        value={value}
        onInput={createChangeHandler(name)}
      />
      <datalist id={`${name}-suggestions`}>
        {suggestions.map((suggestion) => (
          <option key={suggestion} value={suggestion} />
        ))}
      </datalist>
    </>
  )
}

/** `choices` maps each value to its label. The empty value is the default. */
export function ChoiceFilter({ name, label, choices }: FilterProps & { choices: Record<string, string> }): JSX.Element {
  return (
    <select aria-label={label} value={currentRoute.value.query[name] ?? ''} onChange={createChangeHandler(name)}>
      {Object.entries(choices).map(([value, text]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>
  )
}

export const SEVERITY_CHOICES = { CRITICAL: 'Critical', HIGH: 'High', MEDIUM: 'Medium', LOW: 'Low' }

export function Pager({ next }: { next?: string | number | null }): JSX.Element | null {
  const { before } = currentRoute.value.query
  if (!before && !next) return null
  return (
    <footer class="tools">
      <button disabled={!before} onClick={() => setQuery({ before: undefined })}>
        Newest
      </button>
      <button disabled={!next} onClick={() => setQuery({ before: String(next) })}>
        Older
      </button>
    </footer>
  )
}

interface ConfirmButtonProps {
  /** The text of both the button and the dialog's confirm button. */
  label: string
  disabled?: boolean
  onConfirm: () => void
  children: ComponentChildren
}

/** A button for an irreversible action. It first opens a dialog with the question in `children`. */
export function ConfirmButton({ label, disabled, onConfirm, children }: ConfirmButtonProps): JSX.Element {
  const [isOpen, setOpen] = useState(false)
  const dialog = useRef<HTMLDialogElement>(null)
  useEffect(() => dialog.current?.showModal(), [isOpen])
  return (
    <>
      <button class="danger" disabled={disabled} onClick={() => setOpen(true)}>
        {label}
      </button>
      {isOpen && (
        <dialog ref={dialog} aria-label={label} onClose={() => setOpen(false)}>
          <form method="dialog">
            <p class="prose">{children}</p>
            <footer class="tools">
              <button>Keep</button>
              <button class="danger" onClick={onConfirm}>
                {label}
              </button>
            </footer>
          </form>
        </dialog>
      )}
    </>
  )
}

type SegmentsProps = {
  label: string
  choices: Record<string, string>
  value: string
  onChange: (value: string) => void
}

/** A group of toggle buttons. `choices` maps each value to its button's text. */
export function SegmentedControl({ label, choices, value, onChange }: SegmentsProps): JSX.Element {
  return (
    <div class="segments" role="group" aria-label={label}>
      {Object.entries(choices).map(([choice, text]) => (
        <button key={choice} type="button" aria-pressed={choice === value} onClick={() => onChange(choice)}>
          {text}
        </button>
      ))}
    </div>
  )
}
