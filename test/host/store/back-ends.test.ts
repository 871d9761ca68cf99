// One suite for the store and the queue, run on SQLite and on PostgreSQL.
import { randomBytes } from 'node:crypto'
import * as fc from 'fast-check'
import { pino } from 'pino'
import t from 'tap'
import { BATCH_FORMAT } from '../../../core/batches/batch-run.ts'
import { NO_TICKET_PREFIX } from '../../../core/batches/fingerprint.ts'
import { GOAL_FORMAT } from '../../../core/goals/goal-format.ts'
import { createDatabase } from '../../../host/cluster/database.ts'
import { computeIntegrity } from '../../../plugins/install/plugin-store.ts'
import { needsPostgres, newDatabase } from '../../support/postgres.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

const BACK_ENDS = [
  ['SQLite', {}, async () => ({ DATA_DIR: createTempDirectory() })],
  ['PostgreSQL', needsPostgres, async () => ({ DATA_DIR: createTempDirectory(), DATABASE_URL: await newDatabase() })],
] as const

function testBackEnds(title, runTest) {
  for (const [name, options, createSettings] of BACK_ENDS) {
    t.test(`${name}: ${title}`, options, async (t) => {
      const database = createDatabase(await createSettings())
      t.teardown(() => database.close())
      const store = await database.openStore()
      store.runs.registerFormat('batch', BATCH_FORMAT)
      store.runs.registerFormat('goal', GOAL_FORMAT)
      await runTest(t, store, database)
    })
  }
}

const NULL_FIELDS = { finishedAt: null, retryAt: null, decision: null, outcome: null }
const createNewRun = (id, input = {}) => ({
  ...NULL_FIELDS,
  id,
  kind: 'batch',
  source: 'mqtt',
  status: 'queued',
  input: { key: id, minId: null, maxId: null, device: 'cam', ...input },
  fingerprint: 'fingerprint',
  createdAt: 1_800_000_000_000,
  attempt: 0,
})
const createCheckpoint = (state, outputs = []) => ({ journal: [{ at: 1, state }], outputs, decision: null })
const createFinalCheckpoint = (run, { status = 'completed', finishedAt = 1_800_000_000_001, effects } = {}) => ({
  ...createCheckpoint(status),
  ended: { ...run, status, finishedAt, outcome: { errors: [] } },
  effects,
})
const createEffects = (device, label, priority = 'HIGH') => ({
  at: 5,
  subscribers: [{ target: 'hook', events: ['incident.opened', 'incident.escalated'], minPriority: 'LOW' }],
  occurrences: [{ device, label, action: 'HALT', at: 5, evidence: { priority, confidence: 0.9 } }],
})
const createRange = (length) => Array.from({ length }, (_, index) => index)

testBackEnds('concurrent inserts store a run once, and it is read back unchanged', async (t, { runs }) => {
  const expected = createNewRun('one', { minId: 2n ** 62n, inline: true })
  const rows = ['[{"label":"Riß","confidence":0.5}]', '[{"label":"Rupture","confidence":1}]']
  const results = await Promise.all(createRange(5).map(() => runs.insert(expected, rows)))
  const [run, ...others] = results.filter(Boolean)
  t.same(others, [])
  t.hasStrict(await runs.find('one'), { ...expected, seq: run.seq })
  t.strictSame(await runs.getRowSlices(run), rows)
  t.match(await runs.getJournal(run), [{ state: 'queued' }])
  t.equal(await runs.find('One'), undefined)
})

testBackEnds('any string is stored unchanged as a run id, a key and a value', async (t, { runs, state }) => {
  const unit = fc.oneof(
    fc.constantFrom(...'\0\x01\x02\'"\\?%$1;-'.split('')),
    fc.string({ unit: 'binary', maxLength: 2 }),
  )
  const texts = new Set(await fc.sample(fc.string({ unit }), { seed: 9, numRuns: 150 }))
  for (const text of ['\0', '\x01\x01', 'NULL', "'); DROP TABLE runs; --", String.raw`\x00`]) texts.add(text)
  const actual = await Promise.all(
    Array.from(texts, async (text) => {
      await Promise.all([runs.insert(createNewRun(text)), state.set('agent', text, text, 1e9)])
      return [(await runs.find(text)).id, (await runs.claim(text)).id, await state.get('agent', text)]
    }),
  )
  t.strictSame(
    actual,
    Array.from(texts, (text) => [text, text, text]),
  )
})

testBackEnds(
  'a read sees the writes before it, and a failing write does not fail the others of its commit',
  async (t, store) => {
    const { runs } = store
    const run = await runs.insert(createNewRun('failing'))
    const invalidOutput = ['policy', null]
    const [before, failing, after, unfinished] = await Promise.allSettled([
      runs.insert(createNewRun('before')),
      runs.checkpoint(run, createCheckpoint('running', [invalidOutput])),
      runs.insert(createNewRun('after')),
      runs.listUnfinished('batch'),
    ])
    t.same([before.status, failing.reason.name, after.status], ['fulfilled', 'StoreUnavailable', 'fulfilled'])
    t.same(unfinished.value, ['failing', 'before', 'after'])
    t.same([(await runs.find('failing')).status, (await runs.getJournal(run)).length], ['queued', 1])
    t.equal(store.getLastWriteError(), undefined)
  },
)

testBackEnds('a checkpoint needs the latest fencing token, and is stored only once', async (t, { runs, incidents }) => {
  await runs.insert(createNewRun('run'))
  const [previous, current] = [await runs.claim('run'), await runs.claim('run')]
  t.equal(
    await runs.checkpoint(previous, createFinalCheckpoint(previous, { effects: createEffects('cam', 'Rupture') })),
    false,
  )
  t.same((await incidents.list({ limit: 9 })).incidents, [])
  const progress = createCheckpoint('running', [['policy', '{"by":"current"}']])
  t.same([await runs.checkpoint(current, progress), await runs.checkpoint(current, progress)], [true, false])
  t.ok(await runs.checkpoint(await runs.find('run'), createFinalCheckpoint(current)))
  t.equal(await runs.claim('run'), undefined)
  t.same(
    (await runs.getJournal(current)).map(({ state }) => state),
    ['queued', 'running', 'completed'],
  )
  t.same(await runs.getRunStatuses([...createRange(70).map(String), 'run']), [
    { id: 'run', status: 'completed', fencingToken: 2 },
  ])
})

testBackEnds(
  'run counts, listings and pruning are consistent, and pruned ids keep tombstones',
  async (t, { runs, journal }) => {
    const inserted = await Promise.all(createRange(300).map((index) => runs.insert(createNewRun(`run-${index}`))))
    const endRun = (run, index) =>
      createFinalCheckpoint(run, { status: index % 10 ? 'completed' : 'error', finishedAt: index })
    await Promise.all(inserted.slice(0, 290).map((run, index) => runs.checkpoint(run, endRun(run, index))))
    await runs.recount()
    t.strictSame(runs.getCounts(), { queued: 10, running: 0, completed: 261, error: 29 })
    t.same(
      (await runs.listRunnable('batch', inserted[294].seq, 2)).map(({ id }) => id),
      ['run-295', 'run-296'],
    )
    t.same(
      (await runs.list({ kind: 'batch', status: 'error', limit: 2 })).map(({ id }) => id),
      ['run-280', 'run-270'],
    )
    t.equal((await journal.listRunEnds(0, await journal.getLastId())).length, 290)
    t.same(
      (await journal.searchRuns({ text: 'RUN-29', limit: 2 })).items.map(({ id }) => id),
      ['run-299', 'run-298'],
    )

    while (await runs.prune({ seconds: -1, maxRuns: 20 }, Date.now()));
    t.strictSame(runs.getCounts(), { queued: 10, running: 0, completed: 18, error: 2 })
    t.same([await runs.insert(createNewRun('run-1')), await runs.findTombstone('run-1')], [undefined, 'fingerprint'])
    t.equal(
      await runs.findTombstone('run-0'),
      `${NO_TICKET_PREFIX}fingerprint`,
      'a run that ended in error without a ticket',
    )
    const history = await runs.listHistory('policy', await runs.getHistoryWindow({ limit: 2 }), 9)
    t.same(
      history.map(({ run }) => run.id),
      ['run-288', 'run-289'],
    )
  },
)

testBackEnds(
  'of goals that end in one millisecond, only those past the limit are pruned',
  async (t, { runs, goals }) => {
    const session = { id: 's', owner: 'admin', title: null, context: null, createdAt: 1, updatedAt: 1, watched: false }
    for (const [index, finishedAt] of [2000, 2000, 1000, 2000, 2000].entries()) {
      const run = await goals.runs.insert(
        { ...createNewRun(`goal-${index}`, { goal: { query: 'Do it' } }), kind: 'goal' },
        session,
      )
      await runs.checkpoint(run, createFinalCheckpoint(run, { finishedAt }))
    }
    const listPrunableIndexes = async (maxRuns, seconds = -1) =>
      (await goals.runs.listPrunable(['goal'], { seconds, maxRuns }, 3000)).map(({ id }) => Number(id.at(-1)))
    t.strictSame(await listPrunableIndexes(5), [])
    t.strictSame(await listPrunableIndexes(2), [2, 0, 1])
    t.strictSame(await listPrunableIndexes(3, 2), [2, 0])
    t.strictSame(await listPrunableIndexes(3, 1), [2, 0, 1, 3, 4], 'all that exceed the age limit')
  },
)

testBackEnds(
  'runs that end concurrently open one incident, even with NUL in the device and a long label',
  async (t, { runs, incidents, outbox }) => {
    const [device, label] = ['line\0 1', randomBytes(8000).toString('hex')]
    const inserted = await Promise.all(createRange(20).map((index) => runs.insert(createNewRun(`run-${index}`))))
    const getEffects = (index) => createEffects(device, label, index === 10 ? 'CRITICAL' : 'HIGH')
    await Promise.all(
      inserted.map((run, index) => runs.checkpoint(run, createFinalCheckpoint(run, { effects: getEffects(index) }))),
    )
    t.hasStrict((await incidents.list({ device, limit: 9 })).incidents, [
      { device, label, occurrences: 20, priority: 'CRITICAL' },
    ])
    t.strictSame(await incidents.countByStatus(), [{ status: 'open', count: 1 }])
    const messages = await outbox.listDueMessages('hook', 9, 9)
    t.same(
      messages.map(({ type }) => type),
      ['incident.opened', 'incident.escalated'],
    )
    await outbox.deleteMessages(messages.slice(0, 1))
    await outbox.recordFailure(messages[1], 'refused', 99)
    t.hasStrict(await outbox.listQueues(), [
      { target: 'hook', pending: 1, attempts: 1, dueAt: 99, lastError: 'refused' },
    ])
    t.same(
      [await outbox.listDueMessages('hook', 9, 9), await outbox.trim('hook', 0), await outbox.discard('hook')],
      [[], 0, 1],
    )
  },
)

testBackEnds(
  'state quotas, window deduplication and unique usernames hold under concurrent writes',
  async (t, { state, windows, users }) => {
    const results = await Promise.all(createRange(9).map((key) => state.set('agent', String(key), '1', 3 * 1024)))
    t.equal(results.filter(Boolean).length, 3)

    const window = { id: 'window', device: 'cam' }
    const part = { window, json: '[{"label":"a"}]', receipt: { key: 'packet', resend: true } }
    const createTrackPart = (json, confidence) => ({ window, json, track: { key: 'object', confidence } })
    const added = await Promise.all(
      [part, part, createTrackPart('[1]', 0.5), createTrackPart('[2]', 0.6)].map((item) => windows.addPart(item, 1)),
    )
    t.same(added, [true, false, true, true])
    await windows.pruneKeys(1)
    t.same([await windows.list(), await windows.listRows(window)], [[window], [{ label: 'a' }, 2]])

    const createAccount = (username) => ({ username, email: null, role: 'operator', passwordHash: 'hash' })
    t.same(await Promise.all(['b', 'a_z', 'a.z', 'b'].map((name) => users.add(createAccount(name)))), [
      true,
      true,
      true,
      false,
    ])
    t.same(
      (await users.list()).map(({ username }) => username),
      ['a.z', 'a_z', 'b'],
    )
  },
)

testBackEnds(
  'concurrent plugin updates are all stored, and unused bundles are deleted',
  async (t, _store, { plugins }) => {
    const bundles = createRange(3)
      .map(() => randomBytes(500))
      .map((bytes) => ({ bytes, integrity: computeIntegrity(bytes) }))
    const createRelease = ({ integrity }) => ({
      name: integrity,
      version: '1',
      agent: 'a',
      integrity,
      dependsOn: [],
      permissions: {},
    })
    const stamp = plugins.getStamp()
    await Promise.all(
      bundles.map((bundle) =>
        plugins.update(async (lock) => ({ lock: [...lock, { current: createRelease(bundle) }], bundle })),
      ),
    )
    t.equal((await plugins.readLock()).length, 3)
    t.not(plugins.getStamp(), stamp)
    await plugins.update(async () => ({ lock: [{ current: createRelease(bundles[0]) }] }))
    t.same(await Promise.all(bundles.map(({ integrity }) => plugins.readBundle(integrity))), [
      bundles[0].bytes,
      undefined,
      undefined,
    ])
  },
)

testBackEnds(
  'the queue delivers each id once, in order, and within its concurrency limit',
  async (t, _store, database) => {
    const scheduling = await database.startScheduling(pino({ level: 'silent' }))
    t.teardown(() => scheduling.close())
    const queue = scheduling.createQueue('batch')
    const ids = ['1', 'a:b', 'nul\0', 'ü', ...createRange(20).map((index) => `run-${index}`)]
    for (const id of [ids[0], 'removed', ...ids]) await queue.add(id)
    await queue.remove('removed')
    await waitUntil(() => queue.waitingCount === ids.length)

    const started = []
    const releases = []
    queue.consume((id) => new Promise((resolve) => started.push(id) && releases.push(resolve)), 3)
    await waitUntil(() => queue.waitingCount === ids.length - 3 && started.length >= 3)
    t.same(started, ids.slice(0, 3))
    for (let count = 4; count <= ids.length; count++) {
      releases.shift()()
      await waitUntil(() => started.length >= count)
    }
    t.same(started, ids)

    await queue.close()
    for (const release of releases) release()
  },
)
