import { createRegistryFile, RUPTURE } from './host.ts'
import { BUGS, createBuggySource, createPluginPackage, startPluginHost } from './plugins.ts'

export const HANG_TIMEOUT_SECONDS = 5

const BUILTINS = [
  { name: 'policy', module: 'builtin:policy' },
  { name: 'ticketing', module: 'builtin:ticketing', depends_on: ['policy'] },
]

/** Returns a data directory with the plugin `buggy`, which triggers the bug that a batch's first detection names. */
export async function installBuggyPlugin(t) {
  const { add, host, settings } = await startPluginHost(t)
  const source = createBuggySource('(await context.detections.list())[0].bug')
  await add(createPluginPackage('buggy', source, { andon: { permissions: { detections: true } } }))
  await host.close()
  return settings.DATA_DIR
}

/** Starts a host for the bugs that hang (short timeout) if `hangs` is true, or else for the others (long timeout). */
export async function startBuggyHost(t, DATA_DIR: string, hangs: boolean) {
  const entry = {
    name: 'buggy',
    module: 'plugin:andon-plugin-buggy',
    timeout_seconds: hangs ? HANG_TIMEOUT_SECONDS : 120,
  }
  const { host } = await startPluginHost(t, { settings: { DATA_DIR }, files: createRegistryFile([...BUILTINS, entry]) })
  return {
    host,
    bugs: Object.keys(BUGS).filter((bug) => (BUGS[bug][1] === 'timeout') === hangs),
    runWith: (bug: string) => host.run({ detections: [{ ...RUPTURE.detections[0], bug }] }),
  }
}
