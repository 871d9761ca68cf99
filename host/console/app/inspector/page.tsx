import type { StatelyInspectionEvent } from '@statelyai/inspect'
import type { JSX } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import { Card, EmptyState, Notice } from '../components/elements.tsx'
import { SignIn } from '../components/sign-in.tsx'
import { isAdmin, subscribeToEvents, toApiError, type StreamListener } from '../lib/api.ts'
import { formatCount } from '../lib/format.ts'
import { hostStatus } from '../lib/use-resource.ts'

/** Forwards the event stream to the inspector's window, which never receives the token. */
async function forwardEvents(
  url: string,
  signal: AbortSignal,
  onProgress: (sentCount: number, errorMessage?: string) => void,
): Promise<void> {
  const { createBrowserInspector } = await import('@statelyai/inspect')
  const inspector = createBrowserInspector({ url })
  let sentCount = 0
  const listener: StreamListener = {
    signal,
    onOpen: () => onProgress(sentCount),
    onError: (error) => onProgress(sentCount, toApiError(error).message),
    onEvent({ data }) {
      inspector.adapter.send(JSON.parse(data) as StatelyInspectionEvent)
      onProgress(++sentCount)
    },
  }
  await subscribeToEvents('api/inspect', {}, listener)
  inspector.stop()
}

function Forwarder({ url }: { url: string }): JSX.Element {
  const [isEnabled, setEnabled] = useState(false)
  const [state, setState] = useState<{ sent: number; errorMessage?: string } | undefined>(undefined)
  useEffect(() => {
    const controller = new AbortController()
    setState(undefined)
    if (isEnabled)
      void forwardEvents(url, controller.signal, (sentCount, errorMessage) =>
        setState({ sent: sentCount, errorMessage }),
      )
    return () => controller.abort()
  }, [isEnabled])
  return (
    <Card title="Stately's inspector" class="narrow">
      <p>
        This opens <code>{url}</code> in a new window. While this page stays open, it hands that window the machines and
        each new run's id, states and error messages.
      </p>
      {state?.errorMessage && <Notice>{state.errorMessage}</Notice>}
      <div class="tools">
        <button class="primary" onClick={() => setEnabled(!isEnabled)}>
          {isEnabled ? 'Stop' : 'Open the inspector'}
        </button>
        {state && <span class="muted">{formatCount(state.sent)} events passed on</span>}
      </div>
    </Card>
  )
}

export function InspectorPage(): JSX.Element | null {
  const status = hostStatus.value
  if (!status) return null
  if (!status.inspector_url) {
    return (
      <EmptyState title="The stream for Stately's inspector is off">
        Set <code>STATELY_INSPECT_URL</code> to turn it on.
      </EmptyState>
    )
  }
  return isAdmin() ? <Forwarder url={status.inspector_url} /> : <SignIn>The inspector's stream is for admins.</SignIn>
}
