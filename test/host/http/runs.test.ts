import t from 'tap'
import { spawnHost } from '../../support/cli.ts'
import { RUPTURE, startHost } from '../../support/host.ts'

t.test('a run is accepted, followed and read in the shapes that AQH has', async (t) => {
  const { api } = await startHost(t, { rows: [{ id: 3, label: 'Rupture', confidence: 0.9 }] })
  const accepted = await api.post('/agents/run', { min_id: 0, max_id: 5, unknown_key: true })
  const { run_id } = accepted.body
  t.equal(accepted.status, 202)
  t.match(run_id, /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/)
  t.strictSame(accepted.body, { run_id, status: 'queued', source: 'http', min_id: 0, max_id: 5 })

  const { ticket } = await api.waitForResult(run_id)
  const stub = { ...accepted.body, status: 'completed' }
  t.match(ticket, { ticket_id: /^TICKET-/, priority: 'HIGH', recommended_action: 'HALT_PIPELINE' })
  t.strictSame((await api.get(`/agents/status/${run_id}`)).body, { ...stub, ticket })
  t.strictSame((await api.get('/agents/runs')).body, [stub])
  t.strictSame((await api.get(`/agents/runs?id=${run_id}`)).body, [stub])
  t.strictSame((await api.get('/health')).body, { status: 'ok', service: 'agent-service', run_count: 1 })

  const record = (await api.get(`/agents/outputs/ticket/${run_id}`)).body
  t.match(record, { run_id, run_status: 'completed', source: 'http', min_id: 0, max_id: 5, output: ticket })
  t.equal(Date.parse(record.completed_at_iso), Math.round(record.completed_at * 1000))
  const history = { schema_version: '1.0', agent: 'ticket', runs: { [run_id]: record } }
  t.strictSame((await api.get('/agents/outputs/ticket')).body, history)
  t.strictSame((await api.get('/agents/outputs/ticketing')).body, history)

  const { text } = await api.get('/metrics')
  for (const line of ['total 1', 'queued 0', 'running 0', 'completed 1', 'failed 0']) {
    t.match(text, `\naqh_agent_runs_${line}\n`)
  }
  t.match(text, 'andon_runs_ended_total{status="completed",source="http"} 1')
})

t.test('what does not exist is a 404 with a detail', async (t) => {
  const { api } = await startHost(t)
  const details = {
    '/agents/status/x': 'Run not found',
    '/agents/results/__proto__': 'Run not found',
    '/agents/runs?id=x': 'Run not found',
    '/agents/outputs/constructor': 'Unknown agent: constructor',
    '/agents/outputs/policy/x': 'Agent output not found',
    '/nothing': 'Not Found',
  }
  for (const [path, detail] of Object.entries(details)) t.match(await api.get(path), { status: 404, body: { detail } })
  t.match(await api.get('/agents/status/%E0%A4%A'), { status: 400, body: { detail: String } })
})

t.test('a bad request is a 422 that names the field, and starts nothing', async (t) => {
  const { api } = await startHost(t)
  const bad = [
    [{ start_id: 1, end_id: 9 }, ['body', 'start_id']],
    [{ config_path: '/etc/passwd' }, ['body', 'config_path']],
    [{ prompts_dir: '/tmp' }, ['body', 'prompts_dir']],
    [{ min_id: 'one' }, ['body', 'min_id']],
    [{ min_id: -1 }, ['body', 'min_id']],
    [{ max_id: 1.5 }, ['body', 'max_id']],
    ['{"max_id":1e30}', ['body', 'max_id']],
    [{ min_id: 5, max_id: 5 }, ['body']],
    [{ ...RUPTURE, min_id: 1 }, ['body']],
    [{ detections: [{ label: 'a', confidence: 93 }] }, ['body', 'detections', 0, 'confidence']],
    ['[]', ['body']],
    ['null', ['body']],
    ['{"min_id":', ['body']],
    [`{"x":${'['.repeat(5000)}${']'.repeat(5000)}}`, ['body']],
  ]
  for (const [body, loc] of bad) {
    const answer = await api.post('/agents/run', body)
    t.match(answer, { status: 422, body: { detail: [{ type: String, msg: String }] } })
    t.strictSame(answer.body.detail[0].loc, loc)
  }
  t.equal((await api.get('/health')).body.run_count, 0)
  t.equal((await api.post('/agents/run', { min_id: null, config_path: null })).status, 202)
})

t.test('a body is read as JSON whatever its type says', async (t) => {
  const { api } = await startHost(t)
  for (const type of ['application/x-www-form-urlencoded', 'text/plain', 'application/json; charset=utf-8']) {
    const { body } = await api.post('/agents/run?wait=true', `\uFEFF${JSON.stringify(RUPTURE)}`, {
      'content-type': type,
    })
    t.equal(body.ticket.priority, 'HIGH')
  }
})

t.test('ids of any size reach storage and the result digit for digit', async (t) => {
  const id = 1790000000123456789n
  const rows = [id, id + 1n, id + 2n].map((id) => ({ id, label: 'Rupture', confidence: 0.9 }))
  const { api, storage } = await startHost(t, { rows })
  const { run_id } = await api.run({ min_id: id, max_id: id + 1n })
  const result = await api.waitForResult(run_id)
  t.strictSame([result.min_id, result.max_id, result.analysis.high_confidence], [id, id + 1n, [rows[1]]])
  t.match(storage.requests[0], `min_id=${id}&max_id=${id + 1n}`)
})

t.test('a cursor reaches every run and every record, once', async (t) => {
  const { api, host } = await startHost(t)
  const ids = (await Promise.all(Array.from({ length: 1005 }, () => host.run(RUPTURE)))).map(({ run_id }) => run_id)
  const lists = {
    '/agents/runs': (body) => body.map(({ run_id }) => run_id),
    '/agents/outputs/policy': (body) => Object.keys(body.runs),
  }
  for (const [path, idsOf] of Object.entries(lists)) {
    const newest = await api.get(path)
    t.strictSame(idsOf(newest.body), ids.slice(5))
    const rest = await api.get(`${path}?limit=5&cursor=${newest.headers.get('x-next-cursor')}`)
    t.strictSame(idsOf(rest.body), ids.slice(0, 5))
    t.equal(rest.headers.get('x-next-cursor'), null)
  }
  t.strictSame((await api.get('/agents/runs?status=error')).body, [])
  t.match(await api.get('/agents/runs?limit=1001'), { status: 422, body: { detail: [{ loc: ['query', 'limit'] }] } })
})

t.test('the API describes itself without the internet', async (t) => {
  // The command is bundled, and must still find these assets.
  const { api } = await spawnHost(t)
  const { paths } = (await api.get('/openapi.json')).body
  t.hasProps(paths, ['/agents/run', '/agents/results/{run_id}', '/agents/outputs/{agent}', '/health', '/ready'])
  const { text } = await api.get('/docs')
  const assets = Array.from(text.matchAll(/(?:src|href)="([^"]+)"/g), ([, address]) => address)
  t.ok(assets.length > 2)
  for (const asset of assets) t.equal((await api.get(asset.replace(/^\./, ''))).status, 200, asset)
})
