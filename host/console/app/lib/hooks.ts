import { useEffect, useState } from 'preact/hooks'
import { requestJson, toApiError, type ApiError } from './api.ts'

export interface Action {
  busy: boolean
  error?: ApiError
  start: (task: () => Promise<unknown>) => void
  /** Starts a JSON request as the task, and calls `onRequestSettled` when it succeeds or fails. */
  sendRequest: (method: string, path: string, body?: object) => void
}

/** Tracks the asynchronous task that a button or form starts. */
export function useAction(onRequestSettled?: () => void): Action {
  const [state, setState] = useState<Pick<Action, 'busy' | 'error'>>({ busy: false })
  function start(task: () => Promise<unknown>): void {
    if (state.busy) return
    setState({ busy: true })
    task().then(
      () => setState({ busy: false }),
      (error: unknown) => setState({ busy: false, error: toApiError(error) }),
    )
  }
  const sendRequest: Action['sendRequest'] = (method, path, body) =>
    start(() => requestJson(path, { method, body }).finally(onRequestSettled))
  return { ...state, start, sendRequest }
}

/** Creates a submit handler that runs `task` as `action`. `getField` returns a field's trimmed value. */
export function createSubmitHandler(action: Action, task: (getField: (name: string) => string) => Promise<unknown>) {
  return (event: SubmitEvent): void => {
    event.preventDefault()
    const fields = new FormData(event.currentTarget as HTMLFormElement)
    action.start(() => task((name) => ((fields.get(name) as string | null) ?? '').trim()))
  }
}

/**
 * Calls `onDrop` for files dropped anywhere on the page, since an unhandled drop navigates to the file. Returns whether
 * files are being dragged over the page.
 */
export function useFileDrop(onDrop: (files: File[]) => void): boolean {
  const [dragging, setDragging] = useState(false)
  useEffect(() => {
    const controller = new AbortController()
    const onDrag = (event: DragEvent): void => {
      if (!event.dataTransfer?.types.includes('Files')) return
      event.preventDefault()
      setDragging(event.type === 'dragover')
      if (event.type === 'drop') onDrop([...event.dataTransfer.files])
    }
    for (const type of ['dragover', 'dragleave', 'drop'] as const) {
      addEventListener(type, onDrag, { signal: controller.signal })
    }
    return () => controller.abort()
  }, [])
  return dragging
}

interface FocusHandlers {
  onFocusIn: (event: FocusEvent) => void
  onFocusOut: () => void
}

/** Tracks keyboard focus inside an element. Lists pause on it, since moving rows cannot be reached by keyboard. */
export function useKeyboardFocus(): [held: boolean, handlers: FocusHandlers] {
  const [focused, setFocused] = useState<Element | undefined>(undefined)
  // A removed element fires no `focusout` event.
  useEffect(() => {
    if (focused?.isConnected === false) setFocused(undefined)
  })
  const onFocusIn = ({ target }: FocusEvent): void =>
    setFocused((target as Element).matches(':focus-visible') ? (target as Element) : undefined)
  return [focused !== undefined, { onFocusIn, onFocusOut: () => setFocused(undefined) }]
}
