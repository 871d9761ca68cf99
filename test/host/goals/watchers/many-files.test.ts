import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { spawnHost } from '../../../support/cli.ts'
import { startModelServer } from '../../../support/model-server.ts'
import { createAdminClient, TOKEN } from '../../../support/tool-host.ts'
import { waitUntil } from '../../../support/wait-until.ts'
import { addWatcher, FAST_WATCH_SETTINGS, getWatcher } from '../../../support/watchers.ts'

const NAMES = Array.from({ length: 1000 }, (_, index) => `${String(index).padStart(4, '0')}.csv`)

async function startWatcherHost(t) {
  const model = await startModelServer(t, ({ messages }) => /\d+\.csv/.exec(messages.at(-1).content)[0])
  const running = await spawnHost(t, {
    settings: { ...FAST_WATCH_SETTINGS, ...model.env, API_TOKEN: TOKEN, LOG_LEVEL: 'warn' },
  })
  const inbox = await addWatcher(createAdminClient(running.url))
  const writeAllFiles = () => NAMES.forEach((name) => writeFileSync(join(inbox.path, name), name))
  return { model, running, inbox, dropAll: writeAllFiles }
}

async function assertEachHandledOnce(t, inbox, api) {
  t.same(await inbox.waitForReports(NAMES.length), NAMES)
  const runs = await api.get('/agents/runs?kind=goal&limit=1000')
  t.same([runs.body.length, runs.headers.get('x-next-cursor')], [NAMES.length, null])
  await waitUntil(async () => (await getWatcher(api, inbox.id)).files.completed === NAMES.length)
}

t.test('1,000 files written at once are each handled once', async (t) => {
  const { model, running, inbox, dropAll: writeAllFiles } = await startWatcherHost(t)
  writeAllFiles()
  await assertEachHandledOnce(t, inbox, createAdminClient(running.url))
  t.equal(model.requests.length, NAMES.length)
})

t.test(
  '1,000 files written while the host is down are each handled once, despite a SIGKILL during intake',
  async (t) => {
    const { model, running, inbox, dropAll: writeAllFiles } = await startWatcherHost(t)
    await running.stop('SIGKILL')
    writeAllFiles()
    const second = await spawnHost(t, { settings: running.settings })
    await waitUntil(() => model.requests.length > 50)
    await second.stop('SIGKILL')
    t.ok(model.requests.length < NAMES.length)
    await assertEachHandledOnce(t, inbox, createAdminClient((await spawnHost(t, { settings: running.settings })).url))
  },
)
