import { appendFileSync, existsSync, mkdirSync, readdirSync, renameSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import t from 'tap'
import { startHost } from '../../../support/host.ts'
import { createMcpConfigFile, createReferenceServerConfig } from '../../../support/mcp-servers.ts'
import { createTempDirectory } from '../../../support/temp-directory.ts'
import { createAdminClient, startToolHost } from '../../../support/tool-host.ts'
import { waitUntil } from '../../../support/wait-until.ts'
import { addWatcher, FAST_WATCH_SETTINGS, getWatcher, replyWithFileReport } from '../../../support/watchers.ts'

const startWatcherHost = (t, { settings, ...options } = {}) =>
  startToolHost(t, { script: replyWithFileReport, ...options, settings: { ...FAST_WATCH_SETTINGS, ...settings } })
const writeInputFile = ({ path }, name, text = name) => writeFileSync(join(path, name), text)
const listGoalRuns = async (api) => (await api.get('/agents/runs?kind=goal')).body

t.test('a file written in three bursts starts one run, with its full content', async (t) => {
  const { api } = await startWatcherHost(t, { settings: { WATCH_SETTLE_SECONDS: 10 } })
  const inbox = await addWatcher(api)
  for (const burst of ['one ', 'two ', 'three']) {
    appendFileSync(join(inbox.path, 'line.csv'), burst)
    // The delay is test input: longer than several poll intervals, and much shorter than WATCH_SETTLE_SECONDS.
    await sleep(400)
  }
  t.same(await inbox.waitForReports(1), ['Report: one two three'])
  t.match(readdirSync(inbox.output_path), [/^line\.csv\.\w{12}\.andon-report\.md$/])
  const runs = await listGoalRuns(api)
  t.equal(runs.length, 1)
  t.match(await api.waitForResult(runs[0].run_id), {
    source: 'watcher',
    agent_type: 'autonomous',
    query: 'Report on it',
  })
})

t.test('only new, complete, regular files start a run, and so does each new version of a file', async (t) => {
  const { api } = await startWatcherHost(t, { settings: { UPLOAD_MAX_BYTES: 100 } })
  const inbox = await addWatcher(api, { path: createTempDirectory({ 'old.csv': 'old' }) })
  for (const name of ['.hidden', '~$book.xlsx', 'copy.csv.part', 'Thumbs.db']) writeInputFile(inbox, name)
  writeInputFile(inbox, 'empty.csv', '')
  writeInputFile(inbox, 'large.csv', 'x'.repeat(101))
  const outsideDirectory = createTempDirectory({ 'secret.txt': 'secret' })
  symlinkSync(join(outsideDirectory, 'secret.txt'), join(inbox.path, 'link.txt'))
  symlinkSync(outsideDirectory, join(inbox.path, 'linked'))
  mkdirSync(join(inbox.path, 'monday'))
  writeInputFile(inbox, 'monday/a.csv', 'first')
  writeInputFile(inbox, `${'ü'.repeat(120)}\\\n?.csv`, 'odd name')
  await inbox.waitForReports(2)
  writeInputFile(inbox, 'monday/a.csv', 'second')
  renameSync(join(inbox.path, 'copy.csv.part'), join(inbox.path, 'copy.csv'))
  t.same(
    await inbox.waitForReports(4),
    ['copy.csv.part', 'first', 'odd name', 'second'].map((text) => `Report: ${text}`),
  )
  t.equal((await listGoalRuns(api)).length, 4)
  const { files, recent } = await getWatcher(api, inbox.id)
  t.match(files, { ignored: 1, refused: 1 })
  t.match(
    recent.find(({ name }) => name === 'large.csv'),
    { state: 'refused', error: /UPLOAD_MAX_BYTES/, run_id: null },
  )

  const archive = await addWatcher(api, {
    name: 'archive',
    path: createTempDirectory({ 'old.csv': 'old' }),
    include_existing: true,
  })
  t.same(await archive.waitForReports(1), ['Report: old'])
})

t.test('in a large directory, overwriting any existing file starts a run', async (t) => {
  const { api } = await startWatcherHost(t)
  const names = Array.from({ length: 1200 }, (_, index) => `old-${1000 + index}`)
  const inbox = await addWatcher(api, {
    path: createTempDirectory(Object.fromEntries(names.map((name) => [name, 'old']))),
  })
  writeInputFile(inbox, 'new')
  await inbox.waitForReports(1)
  const changed = [names[0], names[700], names[1199]]
  for (const name of changed) writeInputFile(inbox, name)
  t.same(
    await inbox.waitForReports(4),
    ['new', ...changed].map((name) => `Report: ${name}`),
  )
})

t.test('a watcher run has only the writing tools in allowed_tools, and its output starts no run', async (t) => {
  const path = createTempDirectory()
  let writeCount = 0
  const script = ({ messages }) => {
    if (messages.at(-1).role === 'tool') return messages.at(-1).content.replace(/ to .*|;.*/, '')
    return {
      calls: [
        { name: 'files__write_file', arguments: { path: join(path, `made-${++writeCount}.txt`), content: 'Made' } },
      ],
    }
  }
  const files = createMcpConfigFile({ files: createReferenceServerConfig('filesystem', [path]) })
  const { api, waitForServerStatus } = await startWatcherHost(t, {
    script,
    files,
    settings: { AUTONOMOUS_TOOLS: 'files__write_file', WATCH_SETTLE_SECONDS: 1 },
  })
  await waitForServerStatus('files', 'connected')
  const inbox = await addWatcher(api, { path, output_path: path, allowed_tools: [] })
  writeInputFile(inbox, 'a.csv')
  t.match(await inbox.waitForReports(1), [/no tool named "files__write_file"/])

  await api.request('PATCH', inbox.route, { allowed_tools: ['files__write_file'] })
  writeInputFile(inbox, 'b.csv')
  t.match(await inbox.waitForReports(2), ['Successfully wrote'])
  t.ok(existsSync(join(path, 'made-2.txt')))
  // Files are processed oldest first, so once c.csv has completed, every older file has been processed.
  writeInputFile(inbox, 'c.csv')
  await waitUntil(async () =>
    (await getWatcher(api, inbox.id)).recent.some(({ name, state }) => name === 'c.csv' && state === 'completed'),
  )
  t.same(
    (await getWatcher(api, inbox.id)).recent.map(({ name }) => name),
    ['c.csv', 'b.csv', 'a.csv'],
  )
})

t.test('a file that a tool call writes starts no run, even if the file settles before the call ends', async (t) => {
  const files = {
    'skills/slow/SKILL.md': '---\ndescription: Slow\n---\n',
    'skills/slow/scripts/write.js': `const { existsSync, writeFileSync } = require('node:fs')
      writeFileSync(process.argv[2], 'Made')
      setInterval(() => existsSync(process.argv[3]) && process.exit(), 20)`,
  }
  const [path, done] = [createTempDirectory(), join(createTempDirectory(), 'done')]
  const args = [join(path, 'made.txt'), done]
  const write = { calls: [{ name: 'run_skill_script', arguments: { skill: 'slow', script: 'write.js', args } }] }
  const { api } = await startWatcherHost(t, { script: [write, 'Done'], files })
  const inbox = await addWatcher(api, { path, allowed_tools: ['run_skill_script'] })
  writeInputFile(inbox, 'a')
  await waitUntil(() => existsSync(args[0]))
  writeInputFile(inbox, 'b')
  await inbox.waitForReports(1)
  writeFileSync(done, '')
  await waitUntil(async () => (await getWatcher(api, inbox.id)).files.completed >= 2)
  t.same((await getWatcher(api, inbox.id)).files, { completed: 2, ignored: 1 })
})

t.test(
  'the ledger survives deleted runs, restarts and an unavailable directory, which blocks no other watcher',
  async (t) => {
    const first = await startWatcherHost(t)
    const inbox = await addWatcher(first.api, { path: createTempDirectory({ 'old.csv': 'old' }) })
    const other = await addWatcher(first.api, { name: 'other' })
    writeInputFile(inbox, 'a')
    await inbox.waitForReports(1)
    await waitUntil(async () => (await getWatcher(first.api, inbox.id)).files.completed)
    await first.api.request('DELETE', `/api/sessions/${(await listGoalRuns(first.api))[0].session_id}`)

    renameSync(inbox.path, `${inbox.path}-away`)
    t.match(await waitUntil(async () => (await getWatcher(first.api, inbox.id)).error), /cannot be read: ENOENT/)
    writeInputFile(other, 'b')
    await other.waitForReports(1)
    await first.host.close()

    mkdirSync(inbox.path)
    const api = createAdminClient((await startHost(t, { settings: first.settings })).url)
    writeInputFile(other, 'c')
    await other.waitForReports(2)
    renameSync(`${inbox.path}-away`, inbox.path)
    writeInputFile(inbox, 'd')
    t.same(await inbox.waitForReports(2), ['Report: a', 'Report: d'])
    t.equal((await listGoalRuns(api)).length, 3)
    t.equal((await getWatcher(api, inbox.id)).error, null)
  },
)

t.test(
  "a report is written once output_path is usable, states a run's error, and is rewritten after a retry",
  async (t) => {
    const { api, model } = await startWatcherHost(t, { script: [{ status: 400, error: 'No such model' }] })
    const inbox = await addWatcher(api)
    renameSync(inbox.output_path, `${inbox.output_path}-away`)
    writeFileSync(inbox.output_path, 'in the way')
    writeInputFile(inbox, 'a')
    t.match(await waitUntil(async () => (await getWatcher(api, inbox.id)).error), /^a: EEXIST/)
    renameSync(inbox.output_path, `${inbox.output_path}-moved`)
    await waitUntil(async () => (await getWatcher(api, inbox.id)).files.failed)
    t.match(await inbox.waitForReports(1), [/^No report on a: run file-\w+ ended as failed\..*No such model/])

    model.script = replyWithFileReport
    await api.post(`/agents/runs/${(await listGoalRuns(api))[0].run_id}/retry`)
    await waitUntil(async () => (await getWatcher(api, inbox.id)).files.completed)
    t.same(await inbox.waitForReports(1), ['Report: a'])
  },
)

t.test(
  'only admins manage watchers, a disabled watcher starts no run, and deleting one deletes no files',
  async (t) => {
    const { api, createOperator, settings } = await startWatcherHost(t)
    const inbox = await addWatcher(api, { path: ` "${createTempDirectory()}/" `, enabled: false })
    const other = await addWatcher(api, { name: 'other' })
    writeInputFile(inbox, 'a')
    writeInputFile(other, 'b')
    await other.waitForReports(1)
    t.same((await getWatcher(api, inbox.id)).files, {})
    t.match((await api.request('PUT', inbox.route, { enabled: true })).body, { enabled: true, prompt: 'Report on it' })
    await inbox.waitForReports(1)

    for (const [changes, status, text] of [
      [{ path: 'relative' }, 422, /absolute path/],
      [{ path: join(inbox.path, 'absent') }, 422, /ENOENT/],
      [{ path: join(inbox.path, 'a') }, 422, /ENOTDIR/],
      [{ path: join(settings.DATA_DIR, 'uploads') }, 422, /its own files/],
      [{ output_path: join(inbox.path, 'a') }, 422, /not a directory that Andon can use/],
      [{ prompt: ' ' }, 422, /is empty/],
      [{ allowed_tools: ['write_fiel'] }, 422, /has the unknown tool .*write_fiel/],
      [{ enable: false }, 422, /not a known key/],
      [{ name: 'other' }, 409, /choose another name/],
    ]) {
      t.match(await api.request('PATCH', inbox.route, changes), { status, text })
    }
    const olga = await createOperator('olga')
    t.equal((await olga.get('/api/watched-directories')).status, 403)
    t.equal((await olga.request('DELETE', inbox.route)).status, 403)

    t.equal((await api.request('DELETE', inbox.route)).status, 204)
    t.equal((await api.request('DELETE', inbox.route)).status, 404)
    writeInputFile(inbox, 'c')
    writeInputFile(other, 'd')
    await other.waitForReports(2)
    t.equal((await listGoalRuns(api)).length, 3)
    t.same([readdirSync(inbox.path), await inbox.waitForReports(1)], [['a', 'c'], ['Report: a']])
  },
)
