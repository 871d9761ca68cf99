// The dependencies of the plugin commands, which use DATA_DIR or the database directly and need no running host.
import type { AgentsFile } from '../../core/config/config.ts'
import type { Environment } from '../../core/settings/environment.ts'
import { readSettings, type Settings } from '../../core/settings/settings.ts'
import { Installer } from '../../plugins/install/installer.ts'
import type { PluginStore } from '../../plugins/install/plugin-store.ts'
import { createDatabase } from '../cluster/database.ts'
import { readAgentsFile } from '../config/load-config.ts'

export interface Installation {
  settings: Settings
  store: PluginStore
  installer: Installer
  readAgents: () => Promise<AgentsFile>
}

export function openInstallation(environment: Environment): Installation {
  // MQTT_DISABLED skips the validation of the broker's settings, which these commands do not use.
  const settings = readSettings({ ...environment, MQTT_DISABLED: true })
  const store = createDatabase(settings).plugins
  const readAgents = async (): Promise<AgentsFile> => (await readAgentsFile(settings)).file
  return { settings, store, installer: new Installer(store, readAgents), readAgents }
}
