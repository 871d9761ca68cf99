import { once } from 'node:events'
import { get } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import t from 'tap'
import { JournalQueries } from '../../../../host/store/journal-queries.ts'
import { openEventStream } from '../../../support/event-stream.ts'
import { createApiClient, createRegistryFile, RUPTURE, startHost } from '../../../support/host.ts'
import { waitUntil } from '../../../support/wait-until.ts'

const API_TOKEN = 'a-token-for-the-tests'
const ADMIN = { authorization: `Bearer ${API_TOKEN}` }

const listEntries = (events, id) => events.flatMap(({ data }) => (data.run_id === id ? data.entries : []))
const listStates = (events, id, agent?) =>
  listEntries(events, id).flatMap((entry) => (entry.agent === agent ? entry.state : []))
const ends = (stream, id) =>
  waitUntil(() => listStates(stream.events, id).some((state) => /^(completed|error)$/.test(state)))

t.test('a stream begins now, and gives each transition in order', async (t) => {
  const { host, url } = await startHost(t)
  await host.run(RUPTURE)
  const stream = await openEventStream(t, `${url}/api/events`)
  const { run_id } = await host.run(RUPTURE)
  await ends(stream, run_id)
  t.match(stream.response.headers.get('content-type'), 'text/event-stream')
  t.strictSame(new Set(stream.events.map(({ data }) => data.run_id)), new Set([run_id]))
  t.strictSame(listStates(stream.events, run_id), [
    'queued',
    'run.graph',
    'running.routing',
    'running.executing',
    'completed',
  ])
  t.strictSame(listStates(stream.events, run_id, 'ticketing'), ['running', 'completed'])

  const ofOne = await openEventStream(t, `${url}/api/events?after=0&run_id=${run_id}`)
  await ends(ofOne, run_id)
  t.strictSame(ofOne.events, stream.events)
})

t.test('Last-Event-ID resumes without a gap or a repeat, over many pages and a restart', async (t) => {
  const first = await startHost(t)
  const whole = await openEventStream(t, `${first.url}/api/events`)
  const runs = await Promise.all(Array.from({ length: 300 }, () => first.host.run(RUPTURE)))
  await waitUntil(
    () =>
      whole.events.filter(({ data }) => data.entries.some((e) => e.state === 'completed' && !e.agent)).length ===
      runs.length,
  )
  await first.host.close()
  await whole.ended
  t.ok(whole.events.every(({ id }, place) => place === 0 || id > whole.events[place - 1].id))

  const { host, url, api } = await startHost(t, { settings: first.settings })
  const resumed = await openEventStream(t, `${url}/api/events?after=0`, { 'last-event-id': String(whole.events[9].id) })
  const fromTheFuture = await openEventStream(t, `${url}/api/events`, { 'last-event-id': '999999999' })
  const { run_id } = await host.run(RUPTURE)
  await Promise.all([ends(resumed, run_id), ends(fromTheFuture, run_id)])
  t.strictSame(resumed.events, [...whole.events.slice(10), ...fromTheFuture.events])
  t.equal((await api.get('/api/events', { 'last-event-id': 'x' })).status, 422)

  const coalesced = await openEventStream(t, `${url}/api/events?after=0&coalesce=true`)
  await ends(coalesced, run_id)
  t.strictSame(coalesced.events, resumed.events.slice(-1))
})

t.test('the journal is read only while a stream is open', async (t) => {
  const heads = t.capture(JournalQueries.prototype, 'getLastId', JournalQueries.prototype['getLastId'])
  const { host, url } = await startHost(t)
  await host.run(RUPTURE)
  await sleep(300)
  t.equal(heads().length, 0)
  const stream = await openEventStream(t, `${url}/api/events`)
  await ends(stream, (await host.run(RUPTURE)).run_id)
  t.ok(heads().length > 0)
  stream.close()
  await waitUntil(() => sleep(500).then(() => heads().length === 0))
})

t.test('a client that does not read is dropped, and holds up no other', async (t) => {
  const verboseAgent = {
    run({ log }) {
      for (let line = 0; line < 100; line++) log.info('x'.repeat(1000))
      return {}
    },
  }
  const { host, url, logs } = await startHost(t, {
    files: createRegistryFile([{ name: 'chatty' }]),
    modules: { chatty: verboseAgent },
  })
  const [stalled] = await once(get(`${url}/api/events`), 'response')
  t.teardown(() => stalled.destroy())
  const reading = await openEventStream(t, `${url}/api/events`)
  let last
  for (let run = 0; run < 200; run++) last = await host.run(RUPTURE)
  await ends(reading, last.run_id)
  await waitUntil(() =>
    logs.some(({ msg }) => msg.startsWith('An event stream was dropped: its client did not keep up')),
  )
  await t.rejects(stalled.toArray(), { code: 'ECONNRESET' })
  await ends(reading, (await host.run(RUPTURE)).run_id)
})

t.test('streams are limited in number, and a closed one frees its slot', async (t) => {
  const { url } = await startHost(t)
  const open = await Promise.all(Array.from({ length: 64 }, () => openEventStream(t, `${url}/api/events`)))
  t.ok(open.every(({ response }) => response.ok))
  t.equal((await openEventStream(t, `${url}/api/events`)).response.status, 429)
  open[0].close()
  await waitUntil(async () => (await openEventStream(t, `${url}/api/events`)).response.ok)
})

t.test('where a token is needed, only the files are open, and a stream ends with its token', async (t) => {
  const { host, url, api } = await startHost(t, { settings: { API_AUTH: 'on', API_TOKEN } })
  for (const path of [
    'events',
    'inspect',
    ...['status', 'activity', 'runs', 'run', 'output'].map((name) => `console/${name}`),
  ]) {
    t.equal((await api.get(`/api/${path}`)).status, 401, path)
  }
  t.equal((await api.post('/api/console/file', '[]')).status, 401)
  const page = await api.get('/')
  t.match(page.headers.get('content-security-policy'), "default-src 'none'")
  t.notMatch(page.headers.get('content-security-policy'), 'unsafe')
  t.equal((await api.get(/src="\.(\/assets\/[^"]+)/.exec(page.text)[1])).status, 200)
  t.equal((await api.get('/assets/absent.js')).status, 404)

  const account = { username: 'operator1', password: 'long enough' }
  await createApiClient(url, ADMIN).post('/api/users', account)
  const operator = { authorization: `Bearer ${(await api.post('/api/auth/login', account)).body.access_token}` }
  const stream = await openEventStream(t, `${url}/api/events`, operator)
  await ends(stream, (await host.run(RUPTURE)).run_id)
  await api.post('/api/auth/logout', undefined, operator)
  const { run_id } = await host.run(RUPTURE)
  await stream.ended
  t.strictSame(listEntries(stream.events, run_id), [])
})

t.test("an agent's log is journalled within limits, and not after its run", async (t) => {
  let late
  const loggingAgent = {
    run({ log }) {
      late = log
      log.debug('hidden')
      log.warn({ err: new Error('no route'), id: 2n ** 60n }, 'Trouble')
      for (let line = 0; line < 500; line++) log.info('y'.repeat(5000))
      return {}
    },
  }
  const quiet = { run: ({ log }) => ((late = log), {}) }
  const files = createRegistryFile([{ name: 'talker' }, { name: 'quiet', depends_on: ['talker'] }])
  const { host, api } = await startHost(t, { files, modules: { talker: loggingAgent, quiet } })
  const { run_id } = await host.run(RUPTURE)
  late.error('too late')
  await sleep(100)
  const { journal, status } = (await api.get(`/api/console/run?run_id=${run_id}`)).body
  const lines = journal.flatMap(({ state, detail }) => (state === 'agent.log' ? detail : []))
  t.equal(status, 'completed')
  t.equal(lines.length, 101)
  t.strictSame(lines[0], { level: 'warn', text: 'Trouble {"err":"no route","id":1152921504606846976}' })
  t.equal(lines[1].text.length, 1000)
  t.match(lines[100].text, 'Further lines')
})

t.test("the stream for Stately's inspector has a valid definition and snapshot for each actor", async (t) => {
  const off = await startHost(t, { settings: { API_TOKEN } })
  t.match(await off.api.get('/api/inspect', ADMIN), { status: 404, body: { detail: /STATELY_INSPECT_URL/ } })

  const { host, url, api } = await startHost(t, { settings: { API_TOKEN, STATELY_INSPECT_URL: `${off.url}/health` } })
  t.equal((await api.get('/api/inspect')).status, 401, 'needs the token on loopback too')
  const stream = await openEventStream(t, `${url}/api/inspect`, ADMIN)
  const { run_id } = await host.run(RUPTURE)
  await waitUntil(() =>
    stream.events.some(({ data }) => data.sessionId === data.rootId && data.snapshot?.status === 'done'),
  )
  const events = stream.events.map(({ data }) => data)
  const [root, ...agents] = events.filter(({ type }) => type === '@xstate.actor')
  t.equal(root.name, run_id)
  t.strictSame(
    agents.map(({ name, parentId }) => [name, parentId]),
    ['policy', 'analysis', 'evidence', 'ticketing'].map((name) => [name, root.sessionId]),
  )
  const snapshots = events.filter(({ type }) => type === '@xstate.snapshot')
  t.strictSame(
    snapshots
      .filter(({ sessionId }) => sessionId === root.sessionId)
      .map(({ snapshot, event }) => [snapshot.value, event.type]),
    [
      ['queued', ''],
      [{ running: 'routing' }, 'start'],
      [{ running: 'executing' }, ''],
      ['completed', ''],
    ],
  )
  // The inspector makes a machine of each definition, and finds each snapshot's state in it.
  const { createMachine } = await import('xstate')
  for (const { sessionId, snapshot } of snapshots) {
    const { definition } = [root, ...agents].find((actor) => actor.sessionId === sessionId)
    t.ok(createMachine(JSON.parse(definition)).resolveState(snapshot).matches(snapshot.value))
  }
})
