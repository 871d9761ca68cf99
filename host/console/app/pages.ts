import type { ComponentType } from 'preact'
import type { HostStatus } from '../../../core/views/run-views.ts'
import { SignInPage } from './components/sign-in.tsx'
import { DeliveryPage } from './delivery/page.tsx'
import { GoalsPage } from './goals/page.tsx'
import { IncidentsPage } from './incidents/page.tsx'
import { InspectorPage } from './inspector/page.tsx'
import { OverviewPage } from './overview/page.tsx'
import { PluginsPage } from './plugins/page.tsx'
import { AskPage } from './questions/page.tsx'
import { RunPage } from './run/page.tsx'
import { SettingsPage } from './settings/page.tsx'
import { StartPage } from './start/page.tsx'

export interface Page {
  /** The page's route is `#/<path>/<id>`. */
  path: string
  title: string
  view: ComponentType<{ id: string }>
  /** Whether the menu links to the page. Defaults to true. */
  isInMenu?: (status: HostStatus | undefined) => boolean
}

export const PAGES: readonly Page[] = [
  { path: '', title: 'Overview', view: OverviewPage },
  { path: 'runs', title: 'Run', view: RunPage, isInMenu: () => false },
  { path: 'incidents', title: 'Incidents', view: IncidentsPage },
  { path: 'ask', title: 'Ask', view: AskPage },
  { path: 'goals', title: 'Goals', view: GoalsPage },
  { path: 'delivery', title: 'Delivery', view: DeliveryPage },
  { path: 'plugins', title: 'Plugins', view: PluginsPage },
  { path: 'start', title: 'Start a run', view: StartPage },
  { path: 'settings', title: 'Settings', view: SettingsPage },
  { path: 'inspector', title: 'Stately', view: InspectorPage, isInMenu: (status) => Boolean(status?.inspector_url) },
  { path: 'sign-in', title: 'Sign in', view: SignInPage, isInMenu: () => false },
]
