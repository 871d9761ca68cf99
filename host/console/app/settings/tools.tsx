import type { JSX } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import { TextFilter } from '../components/controls.tsx'
import { Card, EmptyState, LoadError, Notice } from '../components/elements.tsx'
import { requestJson } from '../lib/api.ts'
import { useAction } from '../lib/hooks.ts'
import { currentRoute } from '../lib/router.ts'
import { useResource, type Resource } from '../lib/use-resource.ts'

interface Tool {
  name: string
  description: string
  read_only: boolean
  enabled: boolean
}

export const useTools = (): Resource<{ tools: Tool[] }> => useResource('api/available-tools', { intervalMs: 5000 })

const getGroupTitle = ({ name }: Tool): string =>
  name.includes('__') ? `Server ${name.split('__')[0]}` : 'Built in, agents and skills'

function ToolRow({ tool }: { tool: Tool }): JSX.Element {
  const action = useAction()
  const [enabled, setEnabled] = useState(tool.enabled)
  useEffect(() => setEnabled(tool.enabled), [tool.enabled])
  async function toggleTool(): Promise<void> {
    setEnabled(!enabled)
    const response = requestJson(`api/${enabled ? 'disable' : 'enable'}-tool`, {
      method: 'POST',
      body: { tool_name: tool.name },
    })
    response.catch(() => setEnabled(enabled))
    await response
  }
  return (
    <li>
      <label class="check">
        <input
          type="checkbox"
          aria-label={tool.name}
          checked={enabled}
          disabled={action.busy}
          onChange={() => action.start(toggleTool)}
        />
        <span>
          <code>{tool.name}</code> {!tool.read_only && <span class="badge warn">writes</span>}
          <small>{tool.description}</small>
        </span>
      </label>
      {action.error && <Notice>{action.error.message}</Notice>}
    </li>
  )
}

function DefaultAgentSelect(): JSX.Element {
  const { data, reload } = useResource<{ agent_type: string }>('api/agent-type')
  const action = useAction(reload)
  const setAgentType = (agent_type: string): void => action.sendRequest('POST', 'api/change-agent-type', { agent_type })
  return (
    <>
      <select
        aria-label="Default agent"
        value={data?.agent_type}
        onChange={({ currentTarget }) => setAgentType(currentTarget.value)}
      >
        <option value="analysis">Default agent: analysis</option>
        <option value="autonomous">Default agent: autonomous</option>
      </select>
      {action.error && <Notice>{action.error.message}</Notice>}
    </>
  )
}

export function ToolSettings(): JSX.Element {
  const { data, error } = useTools()
  const searchText = (currentRoute.value.query.text ?? '').trim().toLowerCase()
  const tools =
    data?.tools.filter(({ name, description }) => `${name} ${description}`.toLowerCase().includes(searchText)) ?? []
  return (
    <>
      <p class="muted">A tool that you turn off is hidden from your goals, and refused if one calls it.</p>
      <div class="tools">
        <TextFilter name="text" label="Find a tool" />
        <DefaultAgentSelect />
      </div>
      <LoadError error={error} />
      {data && tools.length === 0 && <EmptyState title="No tool matches" />}
      <div class="columns">
        {[...new Set(tools.map(getGroupTitle))].map((group) => (
          <Card key={group} title={group}>
            <ul class="tool-list">
              {tools.flatMap((tool) => (getGroupTitle(tool) === group ? <ToolRow key={tool.name} tool={tool} /> : []))}
            </ul>
          </Card>
        ))}
      </div>
    </>
  )
}
