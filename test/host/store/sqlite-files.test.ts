import { copyFileSync, readFileSync, renameSync, rmSync, statSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { createHost } from '../../../host/index.ts'
import { openSqlite } from '../../../host/store/index.ts'
import { SqliteDriver } from '../../../host/store/sqlite/driver.ts'
import { spawnHost } from '../../support/cli.ts'
import { RUPTURE, startHost } from '../../support/host.ts'
import { connect, createEventPayload, TOPIC } from '../../support/mqtt.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

const FILE_CHANGES = {
  'DATA_DIR is removed': [
    (directory) => rmSync(directory, { recursive: true, maxRetries: 5 }),
    /andon\.db was removed/,
  ],
  'the write-ahead log is removed': [(directory) => rmSync(join(directory, 'andon.db-wal')), /db-wal was removed/],
  'the store is truncated': [(directory) => truncateSync(join(directory, 'andon.db')), /andon\.db was truncated/],
  'the store is replaced': [
    (directory) => {
      copyFileSync(join(directory, 'andon.db'), join(directory, 'copy.db'))
      renameSync(join(directory, 'copy.db'), join(directory, 'andon.db'))
    },
    /andon\.db was replaced/,
  ],
} as const

for (const [title, [changeFiles, expectedMessage]] of Object.entries(FILE_CHANGES)) {
  t.test(`an idle host answers 503 when ${title}`, async (t) => {
    const { api, settings } = await startHost(t)
    t.equal((await api.run()).status, 'completed')
    changeFiles(settings.DATA_DIR)
    t.match(await api.get('/ready'), { status: 503, body: { store: { state: 'down', detail: expectedMessage } } })
    t.match(await api.post('/agents/run', RUPTURE), { status: 503, text: expectedMessage })
  })
}

t.test('an MQTT event is not acknowledged until a moved DATA_DIR is back', async (t) => {
  const { api, mqtt, settings } = await startHost(t, { settings: { MQTT_DISABLED: false } })
  const producer = await connect(t, mqtt)
  const movedDirectory = join(createTempDirectory(), 'moved')
  renameSync(settings.DATA_DIR, movedDirectory)
  let isAcknowledged = false
  const acknowledgement = producer
    .publishAsync(TOPIC, createEventPayload('pending', RUPTURE), { qos: 1 })
    .then(() => (isAcknowledged = true))
  for (let count = 0; count < 20; count++) t.equal((await api.post('/agents/run', RUPTURE)).status, 503)
  t.equal(isAcknowledged, false)

  // The host may have recreated the directory for its output files.
  rmSync(settings.DATA_DIR, { recursive: true, force: true, maxRetries: 5 })
  renameSync(movedDirectory, settings.DATA_DIR)
  await acknowledgement
  t.equal((await api.waitForResult('pending')).status, 'completed')
  await waitUntil(async () => (await api.get('/ready')).status === 200)
})

t.test('a truncated store is refused at start, and its write-ahead log is kept', async (t) => {
  const { api, settings, stop } = await spawnHost(t)
  await api.run()
  await stop('SIGKILL')
  const path = join(settings.DATA_DIR, 'andon.db')
  const log = readFileSync(`${path}-wal`)
  for (const size of [1, 0]) {
    truncateSync(path, size)
    await t.rejects(createHost({ settings }), new RegExp(`truncated to ${size} bytes.*andon restore`))
    t.equal(statSync(path).size, size)
  }
  t.ok(readFileSync(`${path}-wal`).equals(log))

  rmSync(path)
  const restarted = await startHost(t, { settings })
  t.strictSame((await restarted.api.get('/agents/runs')).body, [], 'deleting the file gives an empty store')
})

t.test('a first start that crashed while it created the store starts again', async (t) => {
  for (const content of ['', 'SQLite format 3\0']) {
    const DATA_DIR = createTempDirectory({ 'andon.lock': '', 'andon.db-new': content, 'andon.db-new-journal': '' })
    const { api } = await startHost(t, { settings: { DATA_DIR } })
    t.equal((await api.run()).status, 'completed')
    t.equal(statSync(join(DATA_DIR, 'andon.db')).mode & 0o777, 0o600)
  }
})

t.test('a first start that failed before its first commit starts again', async (t) => {
  const DATA_DIR = createTempDirectory()
  const paths = { path: join(DATA_DIR, 'andon.db'), lockPath: join(DATA_DIR, 'andon.lock') }
  await t.rejects(SqliteDriver.open({ ...paths, migrations: ['invalid SQL'] }), /syntax error/)
  const { api } = await startHost(t, { settings: { DATA_DIR } })
  t.equal((await api.run()).status, 'completed')
})

t.test('an integer above 2^53 is read as a number', async (t) => {
  const driver = await openSqlite(createTempDirectory())
  t.teardown(() => driver.close())
  const { rows } = await driver.write([['INSERT INTO marks VALUES (?, ?) RETURNING set_at', 'large', 1e18]])
  t.strictSame(rows, [{ set_at: 1e18 }])
  t.strictSame(await driver.read(['SELECT CAST(set_at AS INTEGER) AS value FROM marks']), [{ value: 1e18 }])
})
