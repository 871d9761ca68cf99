import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { create } from 'tar'
import { createHost } from '../../../host/index.ts'
import { runAndon, spawnHost } from '../../support/cli.ts'
import { createTestSettings, startHost } from '../../support/host.ts'
import { createPluginPackage } from '../../support/plugins.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'

const createArchivePath = () => join(createTempDirectory(), 'andon.tar.gz')
const readToken = ({ DATA_DIR }) => readFileSync(join(DATA_DIR, 'admin.token'), 'utf8')
const listRunIds = async (api) => (await api.get('/agents/runs')).body.map(({ run_id }) => run_id)

t.test('a backup under load restores every earlier run, the token, plugins and other files', async (t) => {
  const files = { 'uploads/session/Riß.csv': 'a,b', 'logs/session/goal.jsonl': '{}', '@note': 'text', 'empty.bin': '' }
  const DATA_DIR = createTempDirectory({ ...files, 'uploads/.incoming/partial': 'x' })
  const { settings } = await createTestSettings(t, { settings: { DATA_DIR } })
  const plugin = createPluginPackage('echo', 'export const run = () => ({ echoed: true })')
  t.match(await runAndon(['plugin', 'add', plugin, '--yes'], { env: settings }), { code: 0 })
  const { api } = await spawnHost(t, { settings })

  const runIds = [(await api.run()).run_id]
  const loadController = new AbortController()
  const load = Promise.all(
    Array.from({ length: 4 }, async () => {
      while (!loadController.signal.aborted && runIds.length < 5000) runIds.push((await api.run()).run_id)
    }),
  )
  const archive = createArchivePath()
  const earlierRunIds = [...runIds, (await api.run()).run_id]
  const backup = await runAndon(['backup', archive], { env: settings })
  loadController.abort()
  await load
  t.match(backup, { code: 0, stderr: /^$/ })
  t.ok(runIds.length > earlierRunIds.length + 4, 'runs completed during the backup')
  t.equal(statSync(archive).mode & 0o777, 0o600)
  t.strictSame(readdirSync(join(archive, '..')), ['andon.tar.gz'])

  const target = { ...settings, DATA_DIR: join(createTempDirectory(), 'new') }
  t.match(await runAndon(['restore', archive], { env: target }), { code: 0, stderr: /^$/ })
  t.equal(readToken(target), readToken({ DATA_DIR }))
  for (const name of ['admin.token', 'andon.db']) t.equal(statSync(join(target.DATA_DIR, name)).mode & 0o777, 0o600)
  for (const [name, content] of Object.entries(files))
    t.equal(readFileSync(join(target.DATA_DIR, name), 'utf8'), content)
  for (const name of ['uploads/.incoming', 'plugins/host.json']) t.notOk(existsSync(join(target.DATA_DIR, name)), name)
  const restored = await spawnHost(t, { settings: target })
  for (const runId of earlierRunIds)
    t.equal((await restored.api.get(`/agents/results/${runId}`)).body.status, 'completed')
  t.strictSame((await restored.api.run()).extra_agents.echo, { echoed: true })
})

t.test('a restore is refused while a host runs, and replaces a store that has a write-ahead log', async (t) => {
  const { api, settings, stop } = await spawnHost(t)
  const uploadsDirectory = createTempDirectory({ 'session/old.txt': 'old' })
  symlinkSync(uploadsDirectory, join(settings.DATA_DIR, 'uploads'))
  const { run_id } = await api.run()
  const archive = createArchivePath()
  t.match(await runAndon(['backup', archive], { env: settings }), { code: 0 })
  writeFileSync(join(uploadsDirectory, 'new.txt'), 'new')
  t.match(await runAndon(['restore', archive], { env: settings }), {
    code: 1,
    stderr: /another Andon process is using/,
  })
  for (let count = 0; count < 20; count++) await api.run()
  await stop('SIGKILL')
  t.ok(statSync(join(settings.DATA_DIR, 'andon.db-wal')).size > 0)

  const { code, stdout } = await runAndon(['restore', archive], { env: settings })
  t.equal(code, 0)
  t.strictSame(readdirSync(uploadsDirectory, { recursive: true }), ['session', 'session/old.txt'])
  t.strictSame(await listRunIds((await startHost(t, { settings })).api), [run_id])
  const [, DATA_DIR] = /previous files are in (\S+),/.exec(stdout)
  const previous = await startHost(t, { settings: { DATA_DIR } })
  t.equal((await listRunIds(previous.api)).length, 21, 'the previous store is kept')
})

t.test('an invalid archive changes nothing, and an interrupted restore blocks the start', async (t) => {
  const { api, host, settings } = await startHost(t)
  const { run_id } = await api.run()
  await host.close()
  const archive = createArchivePath()
  t.match(await runAndon(['backup', archive], { env: settings }), { code: 0 }, 'a stopped host can be backed up')
  const bytes = readFileSync(archive)
  const store = readFileSync(join(settings.DATA_DIR, 'andon.db'))
  const directory = createTempDirectory({
    text: 'not an archive',
    truncated: bytes.subarray(0, -20),
    checksum: bytes.with(-6, bytes.at(-6) ^ 1),
    'corrupt/andon.db': Buffer.from(store).fill(0xff, 8192, 16_384),
    'newer/andon.db': Buffer.from(store).fill(1, 60, 64),
    'unrelated/README': 'text',
  })
  for (const name of ['corrupt', 'newer', 'unrelated']) {
    await create({ file: join(directory, `${name}.tgz`), cwd: join(directory, name), gzip: true }, ['.'])
  }
  const expectedErrors = {
    missing: /no such file/,
    text: /cannot be extracted/,
    truncated: /cannot be extracted/,
    checksum: /cannot be extracted/,
    'corrupt.tgz': /is corrupt|malformed/,
    'newer.tgz': /upgrade Andon/,
    'unrelated.tgz': /contains no store/,
  }
  const entriesBefore = readdirSync(settings.DATA_DIR)
  for (const [name, stderr] of Object.entries(expectedErrors)) {
    t.match(await runAndon(['restore', join(directory, name)], { env: settings }), { code: 1, stderr }, name)
  }
  t.strictSame(readdirSync(settings.DATA_DIR), entriesBefore)
  t.ok(readFileSync(join(settings.DATA_DIR, 'andon.db')).equals(store))

  writeFileSync(join(settings.DATA_DIR, 'andon.db-restoring'), '')
  mkdirSync(join(settings.DATA_DIR, '.restore'))
  await t.rejects(createHost({ settings }), /restore did not finish/)
  t.match(await runAndon(['restore', archive], { env: settings }), { code: 0 })
  t.strictSame(await listRunIds((await startHost(t, { settings })).api), [run_id])
})

t.test('a backup that cannot be made names the cause, and keeps the previous archive', async (t) => {
  const { settings } = await createTestSettings(t)
  const archive = join(createTempDirectory({ archive: 'previous' }), 'archive')
  t.match(await runAndon(['backup', archive], { env: settings }), { code: 1, stderr: /contains no store/ })
  const databasePath = join(settings.DATA_DIR, 'andon.db')
  writeFileSync(databasePath, '')
  t.match(await runAndon(['backup', archive], { env: settings }), { code: 1, stderr: /truncated to 0 bytes/ })
  t.match(await runAndon(['backup', databasePath], { env: settings }), { code: 1, stderr: /name a file outside/ })
  const env = { ...settings, DATABASE_URL: `postgres://andon@${new URL(settings.STORAGE_SERVICE_URL).host}/andon` }
  for (const command of ['backup', 'restore']) {
    t.match(await runAndon([command, archive], { env }), { code: 1, stderr: /DATABASE_URL is set.*pg_dump/ })
  }
  t.equal(readFileSync(archive, 'utf8'), 'previous')
  t.strictSame(readdirSync(join(archive, '..')), ['archive'])
})
