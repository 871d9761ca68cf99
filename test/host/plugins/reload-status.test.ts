import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { waitForReload } from '../../../host/plugins/reload-status.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'

const createDataDirectory = (lock) => createTempDirectory({ 'plugins/host.json': JSON.stringify({ lock }) })

t.test("waitForReload returns the host's status after a stall that is longer than its timeout", async (t) => {
  const dataDir = createDataDirectory('old')
  let callCount = 0
  function getStamp() {
    if (++callCount > 1) return 'new'
    writeFileSync(join(dataDir, 'plugins/host.json'), JSON.stringify({ lock: 'new', fault: 'Invalid' }))
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4100)
    return 'new'
  }
  t.strictSame(await waitForReload(dataDir, { getStamp }), { lockStamp: 'new', configError: 'Invalid' })
})

t.test('waitForReload times out on the stale status file of a killed host', async (t) => {
  t.equal(await waitForReload(createDataDirectory('old'), { getStamp: () => 'new' }), undefined)
})
