import { once } from 'node:events'
import { connect, createServer, type AddressInfo, type Socket } from 'node:net'
import pg from 'pg'
import t from 'tap'
import { WRITE_LOCK } from '../../../host/store/postgres/schema.ts'
import { createClusterSettings } from '../../support/cluster.ts'
import { RUPTURE, startHost } from '../../support/host.ts'
import { needsPostgres, newDatabase, runQuery } from '../../support/postgres.ts'
import { waitUntil } from '../../support/wait-until.ts'

/** A TCP proxy for `databaseUrl`. A connection that is open between `stall` and `resume` never forwards again. */
async function startProxy(databaseUrl: string) {
  const url = new URL(databaseUrl)
  const serverPort = Number(url.port)
  const sockets = new Set<Socket>()
  let isStalled = false
  let isListening = false
  const server = createServer((client) => {
    sockets.add(client.unref().on('error', () => {}))
    if (isStalled) return
    const upstream = connect(serverPort, '127.0.0.1')
    sockets.add(upstream.unref().on('error', () => {}))
    client.pipe(upstream).pipe(client)
    client.on('data', (bytes) => (isListening ||= !isStalled && bytes.includes('LISTEN ')))
  })
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  url.port = String((server.address() as AddressInfo).port)
  return {
    url: url.href,
    isListening: () => isListening,
    stall() {
      isStalled = true
      isListening = false
      for (const socket of sockets) socket.unpipe()
    },
    resume: () => void (isStalled = false),
  }
}

// Each test waits for real timeouts.
const OPTIONS = { ...needsPostgres, timeout: 120_000 }
t.setTimeout(OPTIONS.timeout)

t.test('a stalled connection gives 503 on REST, /metrics and /ready, until new ones work', OPTIONS, async (t) => {
  const proxy = await startProxy(await newDatabase())
  const { api } = await startHost(t, {
    settings: await createClusterSettings(t, { settings: { DATABASE_URL: proxy.url } }),
  })
  const { run_id } = await api.run()

  proxy.stall()
  const responses = await Promise.all([
    api.post('/agents/run', RUPTURE),
    api.get(`/agents/results/${run_id}`),
    api.get('/metrics'),
  ])
  for (const response of responses) t.match(response, { status: 503, body: { detail: /timeout/ } })
  t.match(await api.get('/ready'), { status: 503, body: { store: { state: 'down', detail: /timeout/ } } })

  proxy.resume()
  await waitUntil(async () => (await api.get('/ready')).status === 200)
  const { body } = await waitUntil(async () => {
    const response = await api.post('/agents/run', RUPTURE)
    return response.status === 202 && response
  })
  t.equal((await api.waitForResult(body.run_id)).status, 'completed')
  await waitUntil(async () => (await api.get('/metrics')).status === 200)
})

t.test('an idle host reports a stalled connection on /ready, and listens for jobs again', OPTIONS, async (t) => {
  const proxy = await startProxy(await newDatabase())
  const { api } = await startHost(t, {
    settings: await createClusterSettings(t, { settings: { DATABASE_URL: proxy.url } }),
  })
  t.equal((await api.get('/ready')).status, 200)
  await waitUntil(proxy.isListening)
  proxy.stall()
  await waitUntil(async () => (await api.get('/ready')).status === 503)
  proxy.resume()
  await waitUntil(async () => (await api.get('/ready')).status === 200)
  await waitUntil(proxy.isListening)
})

t.test('a write that waits for a lock times out, and is not committed later', OPTIONS, async (t) => {
  const settings = await createClusterSettings(t)
  const { api } = await startHost(t, { settings })
  const lockHolder = new pg.Client(settings.DATABASE_URL)
  await lockHolder.connect()
  await lockHolder.query(`BEGIN; SELECT ${WRITE_LOCK}`)
  const listWaitingProcesses = async () =>
    (await runQuery(settings.DATABASE_URL, "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")).map(
      ({ pid }) => pid,
    )
  const response = api.post('/agents/run', RUPTURE)
  const writerPid = await waitUntil(async () => (await listWaitingProcesses())[0])
  t.match(await response, { status: 503, body: { detail: /timeout/ } })
  await waitUntil(async () => !(await listWaitingProcesses()).includes(writerPid))
  await lockHolder.end()
  await waitUntil(async () => (await api.get('/ready')).status === 200)
  t.strictSame((await api.get('/agents/runs')).body, [])
})
