import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { toPluginView } from '../../host/plugins/admin.ts'
import { DirectoryPluginStore } from '../../plugins/install/directory-store.ts'
import { computeIntegrity, loadBundle, serializeBundle } from '../../plugins/install/plugin-store.ts'
import { createTempDirectory } from '../support/temp-directory.ts'

// These documents have every key of stored format 1. They are text, so that renaming a property cannot change them.
const METADATA = `"name":"a","version":"2.0.0","agent":"a","description":"Answers","dependsOn":["policy"],"permissions":{"llm":true},"domain":"SPARES","keywords":["part"],"tools":["list_runs"]`
const BUNDLE = `{"manifest":{${METADATA}},"program":{"code":"1","map":"2","prelude":"3"}}`
const integrity = computeIntegrity(Buffer.from(BUNDLE))
const RELEASE = `{${METADATA},"integrity":"${integrity}","source":"/a","installedAt":"2026-01-02T03:04:05.000Z"}`
const LOCK = `{"format":1,"plugins":[{"current":${RELEASE},"previous":${RELEASE.replace('2.0.0', '1.0.0')}}]}`

t.test('the lock and a bundle keep every stored key when they are parsed and serialized', async (t) => {
  const dataDirectory = createTempDirectory({ 'plugins/lock.json': LOCK })
  const store = new DirectoryPluginStore(dataDirectory)
  await store.update(async (lock) => ({ lock, bundle: { integrity, bytes: Buffer.from(BUNDLE) } }))
  t.equal(readFileSync(join(dataDirectory, 'plugins/lock.json'), 'utf8').replace(/\s/g, ''), LOCK)
  const [installed] = await store.readLock()
  t.equal(serializeBundle(await loadBundle(store, installed.current)).toString(), BUNDLE)
  t.strictSame(toPluginView(installed), {
    ...JSON.parse(RELEASE.replace('dependsOn', 'depends_on').replace('installedAt', 'installed_at')),
    previous_version: '1.0.0',
  })
})
