import { createInterface } from 'node:readline'
import { stringify } from 'yaml'
import { formatDatabaseUrl, formatStoreLocation } from '../../core/runs/cluster.ts'
import { getVariable } from '../../core/settings/environment.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import { toRegistryItem } from '../../plugins/install/conflicts.ts'
import { describeGrants, findNewGrants } from '../../plugins/install/grants.ts'
import { formatPluginLabel, type Manifest } from '../../plugins/install/manifest.ts'
import { loadBundle, type Release } from '../../plugins/install/plugin-store.ts'
import { toPluginView } from '../plugins/admin.ts'
import { openInstallation, type Installation } from '../plugins/installation.ts'
import { waitForReload } from '../plugins/reload-status.ts'
import { formatTerminalJson } from './report.ts'

/** Throws unless the answer to `question` is yes. Standard input may be a pipe, whose end counts as no. */
export async function confirmGrants(question: string): Promise<void> {
  const readline = createInterface({ input: process.stdin, output: process.stderr, prompt: `${question} [y/N] ` })
  readline.prompt()
  const { value: answer = '' } = (await readline[Symbol.asyncIterator]().next()) as { value?: string }
  readline.close()
  if (!process.stdin.isTTY) console.error()
  if (!/^\s*y(?:es)?\s*$/i.test(answer)) {
    throw new AndonError('Forbidden', 'The permissions were not granted, so nothing was done; answer y, or pass --yes')
  }
}

async function reportChange(change: string, installation: Installation): Promise<void> {
  const { DATA_DIR, DATABASE_URL } = installation.settings
  if (DATABASE_URL)
    return console.log(`${change}\nEvery host on ${formatDatabaseUrl(DATABASE_URL)} loads the change at its next run.`)
  console.log(`${change}\nData directory: ${DATA_DIR}`)
  const status = await waitForReload(DATA_DIR, installation.store)
  if (!status) console.log('No host is running on this data directory. The change applies at its next start.')
  else if (status.configError) console.log(`The running host keeps its previous configuration. ${status.configError}`)
  else console.log('The running host has loaded the change.')
}

function printGrants(manifest: Manifest, installed?: Release): void {
  const added = installed ? findNewGrants(manifest, installed) : []
  console.log(`${formatPluginLabel(manifest)}${manifest.description ? `: ${manifest.description}` : ''}`)
  console.log(`As the agent "${manifest.agent}" it may:`)
  for (const grant of describeGrants(manifest)) console.log(`  - ${grant}${added.includes(grant) ? ' (NEW)' : ''}`)
}

/** Prints the configuration that `release` still needs before it can run. */
async function printNextSteps(release: Release, { settings, readAgents }: Installation): Promise<void> {
  const { agent_registry: declared } = await readAgents()
  const item = toRegistryItem(release)
  if (!release.domain && declared.length > 0 && !declared.some(({ module }) => module === item.module)) {
    console.log(`\nIt runs once you add this to agent_registry in ${settings.AGENTS_CONFIG_PATH}:\n`)
    console.log(`  ${stringify([item]).trimEnd().replaceAll('\n', '\n  ')}`)
  }
  const isSet = (name: string): unknown => getVariable(process.env, name) || getVariable(process.env, `${name}_FILE`)
  const unsetSecrets = release.permissions.secrets?.filter((name) => !isSet(name)) ?? []
  if (unsetSecrets.length > 0) console.log(`\nThe host must have ${unsetSecrets.join(', ')} in its environment.`)
}

export async function runAddCommand(spec: string, options: { yes?: boolean; integrity?: string }): Promise<void> {
  const installation = openInstallation(process.env)
  const { current, previous } = await installation.installer.add(spec, {
    integrity: options.integrity,
    async approve(manifest, _grants, installed) {
      printGrants(manifest, installed)
      if (!options.yes) await confirmGrants('Grant this?')
    },
  })
  const rollbackHint = previous ? `; "andon plugin rollback ${current.name}" returns to ${previous.version}` : ''
  await reportChange(`Installed ${formatPluginLabel(current)}${rollbackHint}`, installation)
  await printNextSteps(current, installation)
}

export async function runRemoveCommand(name: string): Promise<void> {
  const installation = openInstallation(process.env)
  await reportChange(`Removed ${formatPluginLabel(await installation.installer.remove(name))}`, installation)
}

export async function runRollbackCommand(name: string): Promise<void> {
  const installation = openInstallation(process.env)
  const { current, previous } = await installation.installer.rollback(name)
  await reportChange(`Rolled back to ${formatPluginLabel(current)}, from ${previous!.version}`, installation)
}

export async function runListCommand({ json = false }: { json?: boolean }): Promise<void> {
  const { settings, store } = openInstallation(process.env)
  const lock = await store.readLock()
  const bundles = lock.map(({ current }) => loadBundle(store, current))
  const errors = await Promise.all(bundles.map((bundle) => bundle.then(() => null, getErrorMessage)))
  const views = lock.map((installed, index) => ({ ...toPluginView(installed), fault: errors[index] }))
  if (json) return console.log(formatTerminalJson(views))
  if (lock.length === 0) console.log(`No plugins are installed in ${formatStoreLocation(settings)}`)
  for (const [index, { current, previous }] of lock.entries()) {
    const previousVersion = previous ? `, before it ${previous.version}` : ''
    console.log(`${formatPluginLabel(current)}, agent "${current.agent}"${previousVersion}`)
    for (const grant of describeGrants(current)) console.log(`  - ${grant}`)
    if (errors[index]) console.log(`  ${errors[index]}`)
  }
}
