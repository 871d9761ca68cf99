import t from 'tap'
import { startHost } from '../../support/host.ts'
import { startStorage } from '../../support/storage.ts'
import { waitUntil } from '../../support/wait-until.ts'

const rows = [{ id: 1, label: 'Rupture', confidence: 0.9, camera: { name: 'north' } }]
const RANGE = { min_id: 0, max_id: 9 }
const respondTo = (path, body) => (request, response) => request.url.startsWith(`${path}?`) && response.end(body)

t.test('a run makes two storage requests once the summary route is known', async (t) => {
  const { api, storage } = await startHost(t, { rows })
  storage.summaryPath = '/detections/stats'
  t.strictSame((await api.run(RANGE)).analysis.high_confidence, rows)
  storage.requests.length = 0
  await api.run(RANGE)
  t.strictSame(storage.requests, [
    '/detections/stats?min_id=0&max_id=9',
    '/detections?min_id=0&max_id=9&min_confidence=0.5&limit=500001',
  ])
})

t.test('STORAGE_SERVICE_URL keeps its path prefix, and its password is sent but never shown', async (t) => {
  const storage = await startStorage(t, rows, { prefix: '/api/v1' })
  const STORAGE_SERVICE_URL = `${storage.url.replace('//', '//andon:s3cret@')}/api/v1/`
  const { api, logs } = await startHost(t, { settings: { STORAGE_SERVICE_URL } })
  storage.intercept = ({ headers }, response) =>
    headers.authorization !== `Basic ${btoa('andon:s3cret')}` && response.writeHead(401).end()
  t.equal((await api.run(RANGE)).status, 'completed')
  storage.fail = { '/detections': 500 }
  const result = await api.run(RANGE)
  t.match(result.error, `${storage.url}/api/v1/detections`)
  t.notMatch(JSON.stringify([result, logs, (await api.get('/ready')).body]), 's3cret')
})

t.test('a storage password may have a % that is not part of an escape', async (t) => {
  const credentials = new Set()
  const intercept = ({ headers }) => void credentials.add(atob(headers.authorization.slice('Basic '.length)))
  const storage = await startStorage(t, [], { intercept })
  const settings = { STORAGE_SERVICE_URL: storage.url.replace('//', '//andon:p%40ss100%@') }
  const { api } = await startHost(t, { settings })
  t.equal((await api.run({})).status, 'completed')
  t.same([...credentials], ['andon:p@ss100%'])
})

t.test('a storage request is retried after 429, 5xx or a dropped connection, but not after 400', async (t) => {
  const { api, storage } = await startHost(t, { rows, settings: { STORAGE_READ_MAX_ATTEMPTS: 4 } })
  const failures = [
    (response) => response.writeHead(429).end(),
    (response) => response.writeHead(502).end(),
    (response) => response.destroy(),
  ]
  storage.intercept = (_request, response) => failures.shift()?.(response)
  t.equal((await api.run(RANGE)).status, 'completed')

  storage.fail = { '/detections': 400 }
  storage.requests.length = 0
  t.match(await api.run(RANGE), { retry_at: undefined, errors: [{ agent: 'analysis', type: 'StorageHTTPError' }] })
  // The router and the agents each read the rows once. The evidence of the violation then asks for its class.
  t.strictSame(storage.requests, [
    '/detections/summary?min_id=0&max_id=9',
    '/detections?min_id=0&max_id=9&min_confidence=0.5&limit=500001',
    '/detections?min_id=0&max_id=9&min_confidence=0.5&limit=500001',
    '/detections?min_id=0&max_id=9&min_confidence=0.895&label=Rupture&limit=1000',
  ])
})

t.test('a storage read timeout is a StorageConnectionError', async (t) => {
  const settings = { STORAGE_READ_TIMEOUT_SECONDS: 0.05, STORAGE_READ_MAX_ATTEMPTS: 1 }
  const { api, storage } = await startHost(t, { rows, settings })
  storage.intercept = () => true
  t.match(await api.run(RANGE), { retry_at: Number, errors: [{ agent: 'router', type: 'StorageConnectionError' }] })
})

t.test('a storage response of another shape is an error, never an empty batch', async (t) => {
  const { api, storage } = await startHost(t, { rows })
  const responses = [
    ...['[]', '<html>', '{"total":3}', '{"by_class":[{"label":"a"}]}', '{"by_class":null}'].map((body) => [
      '/detections/summary',
      body,
    ]),
    ...['{"items":[]}', '[{"label":"a"}]', '[null]'].map((body) => ['/detections', body]),
  ]
  for (const [path, body] of responses) {
    storage.intercept = respondTo(path, body)
    t.match(await api.run(RANGE), { status: 'error', errors: [{ type: 'StorageContractError' }] }, body)
  }
})

t.test('a filter that storage ignores is applied by the host, and over 500,000 rows are an error', async (t) => {
  const { api, storage } = await startHost(t, { rows })
  storage.intercept = respondTo('/detections', JSON.stringify([...rows, { label: 'Rupture', confidence: 0.1 }]))
  t.equal((await api.run(RANGE)).analysis.total_detections, 1)
  storage.intercept = respondTo('/detections', JSON.stringify(Array(500_001).fill({ label: 'a', confidence: 1 })))
  t.match((await api.run(RANGE)).errors[0], { agent: 'analysis', type: 'TooManyDetections', message: /500000/ })
})

t.test('a batch is retried after a storage outage and a restart, unless its retry is cancelled', async (t) => {
  const first = await startHost(t, { rows })
  first.storage.stop()
  const [failed, cancelled] = [await first.api.run(RANGE), await first.api.run(RANGE)]
  t.match(failed, { status: 'error', routing: { severity: 'HIGH' }, retry_at: Number })
  t.match((await first.api.get('/ready')).body, { ready: true, storage: { state: 'down' } })
  t.match(await first.host.cancel(cancelled.run_id), { retry_at: undefined })
  await first.host.close()

  await first.storage.start()
  const { api } = await startHost(t, { settings: first.settings })
  await waitUntil(async () => (await api.waitForResult(failed.run_id)).status === 'completed')
  t.match(await api.waitForResult(failed.run_id), {
    routing: { severity: 'CRITICAL' },
    ticket: { priority: 'HIGH' },
    retry_at: undefined,
  })
  t.equal((await api.waitForResult(cancelled.run_id)).status, 'error')
})
