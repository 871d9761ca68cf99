import type { JSX } from 'preact'
import { AdminHint } from '../components/elements.tsx'
import { RequireModelAndUser } from '../goals/page.tsx'
import { isAdmin } from '../lib/api.ts'
import { buildHref } from '../lib/router.ts'
import { WatcherSettings } from './watchers.tsx'
import { ServerSettings } from './servers.tsx'
import { ToolSettings } from './tools.tsx'

const SECTIONS = [
  { id: '', title: 'Your tools', View: ToolSettings },
  { id: 'servers', title: 'MCP servers', View: ServerSettings },
  { id: 'folders', title: 'Watched folders', View: WatcherSettings },
]

export function SettingsPage({ id }: { id: string }): JSX.Element {
  const activeSection = SECTIONS.find((section) => section.id === id) ?? SECTIONS[0]!
  return (
    <RequireModelAndUser>
      <div class="heading">
        <h1>Settings</h1>
        <nav aria-label="Settings">
          {SECTIONS.map((section) => (
            <a
              key={section.id}
              href={buildHref('settings', section.id)}
              aria-current={section === activeSection ? 'page' : undefined}
            >
              {section.title}
            </a>
          ))}
        </nav>
      </div>
      {activeSection.id === '' || isAdmin() ? <activeSection.View /> : <AdminHint>see and change these</AdminHint>}
    </RequireModelAndUser>
  )
}
