import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { DatabaseSync } from 'node:sqlite'
import t from 'tap'
import { extract } from 'tar'
import { isJsonObject, parseJson } from '../../../core/util/json.ts'
import { getStepStatuses, READ_TOOL, WRITE_TOOL } from '../../support/goals.ts'
import { needsMosquitto } from '../../support/mosquitto.ts'
import { collectMessages, createEventPayload, getMetric } from '../../support/mqtt.ts'
import { needsPostgres, newDatabase, runQuery } from '../../support/postgres.ts'
import {
  createBatch,
  FIXTURE_DIRECTORY,
  PLUGIN_TOOL,
  recordScenario,
  RETRYABLE_EVENT,
  startFixtureHost,
} from '../../support/released-store.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

const TIMEOUT_MS = 120_000
t.setTimeout(TIMEOUT_MS)

const fixtureNames = readdirSync(FIXTURE_DIRECTORY).flatMap((file) => file.match(/^.+(?=\.json$)/) ?? [])
t.ok(fixtureNames.length >= 2, 'there are fixtures')

async function extractFixture(name) {
  const DATA_DIR = createTempDirectory()
  await extract({ file: join(FIXTURE_DIRECTORY, `${name}.tar.gz`), cwd: DATA_DIR })
  return { DATA_DIR, ...parseJson(readFileSync(join(FIXTURE_DIRECTORY, `${name}.json`), 'utf8')) }
}

/** Returns `actual` without the object keys that `expected` lacks, since a later release may add keys to a response. */
function omitAddedKeys(actual, expected) {
  if (Array.isArray(actual)) return actual.map((item, index) => omitAddedKeys(item, expected?.[index]))
  if (!isJsonObject(actual) || !isJsonObject(expected) || Object.keys(expected).length === 0) return actual
  return Object.fromEntries(Object.entries(expected).map(([key, value]) => [key, omitAddedKeys(actual[key], value)]))
}

for (const name of fixtureNames) {
  const isPostgres = name.endsWith('-postgres')
  const skip = isPostgres && (needsPostgres.skip || needsMosquitto.skip)

  t.test(`the store of ${name} opens with all its data`, { skip, timeout: TIMEOUT_MS }, async (t) => {
    const { DATA_DIR, runIds, responses } = await extractFixture(name)
    const DATABASE_URL = isPostgres ? await newDatabase() : ''
    if (isPostgres) await runQuery(DATABASE_URL, readFileSync(join(DATA_DIR, 'database.sql'), 'utf8'))
    // AUTONOMOUS_TOOLS differs from the recording's, so that only the stored list can allow WRITE_TOOL.
    const running = await startFixtureHost(t, { DATA_DIR, DATABASE_URL, AUTONOMOUS_TOOLS: PLUGIN_TOOL })
    const { api, admin, executedCalls, publish } = running
    const published = await collectMessages(t, running.brokerUrl, 'andon/results')
    const operator = await running.logIn()
    const waitForEventCount = (outcome) =>
      waitUntil(async () => (await getMetric(api, `andon_mqtt_events_total{outcome="${outcome}"}`)) === 1)

    await t.test('each response is the one that the release gave', async (t) => {
      for (const [user, client] of Object.entries({ admin, operator })) {
        for (const [path, expected] of Object.entries(responses[user])) {
          const { body, text } = await client.get(path)
          t.strictSame(omitAddedKeys(body ?? text, expected), expected, path)
        }
      }
      t.strictSame(new Set((await api.get('/incidents')).body.map(({ kind }) => kind)), new Set(['defect']))
      const { tools } = (await operator.get('/api/available-tools')).body
      const isEnabled = (name) => tools.find((tool) => tool.name === name).enabled
      t.strictSame([READ_TOOL, PLUGIN_TOOL].map(isEnabled), [false, true])
    })

    await t.test('the unfinished batch completes', async (t) => {
      const { status, extra_agents } = await api.waitForResult(runIds.unfinished)
      t.strictSame([status, extra_agents.read], ['completed', { label: 'Unfinished' }])
    })

    await t.test('the autonomous goal resumes with only the writing tools that it was allowed', async (t) => {
      const result = await operator.waitForResult(runIds.autonomous)
      t.strictSame([result.tools_used, getStepStatuses(result)], [[WRITE_TOOL], ['ok', 'refused']])
      const otherCalls = executedCalls.filter((call) => !call.endsWith(':Unfinished'))
      t.strictSame(otherCalls, ['write:Allowed'], 'no ended or paused run has run again')
    })

    await t.test('the paused goal resumes when it is approved', async (t) => {
      await operator.approve((await operator.waitForApprovals())[0])
      t.equal((await operator.waitForResult(runIds.paused)).answer, 'Noted.')
      t.equal(executedCalls.at(-1), 'write:Dent')
    })

    await t.test('a resend requeues the retryable failure, and is a duplicate of a completed batch', async (t) => {
      await publish(RETRYABLE_EVENT)
      await waitForEventCount('requeued')
      t.equal((await api.waitForResult(runIds.retryable)).status, 'completed')
      await publish(createEventPayload('announced', createBatch('Obstacle')))
      await waitForEventCount('duplicate')
    })

    await t.test('a run that was rejected at admission cannot be retried', async (t) => {
      t.equal((await admin.post(`/agents/runs/${runIds.rejected}/retry`)).status, 409)
    })

    await t.test('the watcher can be changed', async (t) => {
      const [{ id }] = responses.admin['/api/watched-directories'].directories
      const { body } = await admin.request('PATCH', `/api/watched-directories/${id}`, { name: 'renamed' })
      t.strictSame([body.name, body.allowed_tools], ['renamed', [WRITE_TOOL]])
    })

    await t.test('the installed plugin runs, with its stored state', async (t) => {
      const recorded = responses.admin[`/agents/results/${runIds.renamed}`].extra_agents.counter.count
      const { count } = (await api.run(createBatch('Rupture'))).extra_agents.counter
      t.ok(recorded > 1 && count > recorded, `count went from ${recorded} to ${count}`)
    })

    // The embedded broker had no subscriber onCall the recording, so its messages are still in the outbox.
    if (!isPostgres) await waitUntil(() => published.some(({ run_id }) => run_id === runIds.announced))
  })
}

const JSON_COLUMNS = [
  'runs.input',
  'runs.decision',
  'runs.outcome',
  'journal.entries',
  'approvals.json',
  'watchers.json',
  'incidents.first_evidence',
]
/** List a key here when it is added to the format on purpose. */
const KEYS_ADDED_SINCE_RELEASE = ['incidents.first_evidence.detection.label', 'runs.outcome.verdict']

/** Returns the path of each key in `value`, such as `runs.input.goal.writers`. Array indexes are left out. */
function listKeyPaths(value, prefix) {
  if (Array.isArray(value)) return value.flatMap((item) => listKeyPaths(item, prefix))
  if (!isJsonObject(value)) return []
  // The keys under `parameters` are those of a tool's JSON Schema.
  if (prefix.endsWith('.parameters')) return []
  return Object.entries(value).flatMap(([key, item]) => [`${prefix}.${key}`, ...listKeyPaths(item, `${prefix}.${key}`)])
}

function readStoredKeyPaths(dataDirectory) {
  using database = new DatabaseSync(join(dataDirectory, 'andon.db'))
  const readColumn = (column) => {
    const rows = database.prepare(`SELECT ${column} AS json FROM ${column.split('.')[0]}`).all()
    return rows.flatMap(({ json }) => listKeyPaths(JSON.parse(json), column))
  }
  return new Set(JSON_COLUMNS.flatMap(readColumn))
}

t.test('this build writes the JSON keys that the release wrote', { timeout: TIMEOUT_MS }, async (t) => {
  const expected = readStoredKeyPaths((await extractFixture('0.1.0-sqlite')).DATA_DIR)
  const actual = readStoredKeyPaths((await recordScenario(t)).settings.DATA_DIR)
  t.strictSame([...expected.difference(actual)], [], 'no key is missing')
  t.strictSame(actual.difference(expected), new Set(KEYS_ADDED_SINCE_RELEASE))

  const optionalKeys = [
    'runs.input.fault',
    'runs.input.only',
    'runs.input.goal.writers',
    'runs.input.goal.helpdesk.fileAnyway',
    'runs.input.goal.helpdesk.earlier',
    'runs.decision.detected',
    'runs.outcome.detected',
    'runs.outcome.passing',
  ]
  t.strictSame([...new Set(optionalKeys).difference(actual)], [], 'the scenario covers the optional keys')
})
