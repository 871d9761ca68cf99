import { readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { request } from 'undici'
import { createApiClient, RUPTURE, startHost } from '../../support/host.ts'

const AQH_ROUTES = ['/agents/runs', '/agents/outputs/policy', '/metrics', '/openapi.json', '/docs']

async function getStatusCode(url, headers) {
  const { statusCode, body } = await request(url, { headers })
  await body.dump()
  return statusCode
}

async function startOpenHost(t, settings) {
  const running = await startHost(t, { settings: { HOST: '0.0.0.0', ...settings } })
  return { ...running, api: createApiClient(running.url.replace('0.0.0.0', '127.0.0.1')) }
}

t.test('on loopback, other sites are refused', async (t) => {
  const { url } = await startHost(t, { settings: { API_TOKEN: 'the-token' } })
  const answers = [
    [{}, 200],
    [{ host: 'localhost:5002', origin: 'http://localhost:3000' }, 200],
    [{ host: '[::1]:5002' }, 200],
    [{ host: 'other.example' }, 403],
    [{ host: '127.0.0.1.other.example' }, 403],
    [{ origin: 'https://other.example' }, 403],
    [{ origin: 'null' }, 403],
    [{ host: 'proxy.example', authorization: 'Bearer the-token' }, 200],
  ]
  for (const [headers, status] of answers)
    t.equal(await getStatusCode(`${url}/agents/runs`, headers), status, JSON.stringify(headers))
})

t.test('on another address, only /health is open', async (t) => {
  const { api, settings, logs } = await startOpenHost(t)
  const path = join(settings.DATA_DIR, 'admin.token')
  const token = readFileSync(path, 'utf8').trim()
  t.equal(statSync(path).mode & 0o777, 0o600)
  t.equal((await api.get('/health')).status, 200)
  t.match(await api.post('/agents/run', RUPTURE), { status: 401, body: { detail: /API_AUTH=off/ } })
  for (const route of [...AQH_ROUTES, '/ready']) {
    t.equal((await api.get(route)).status, 401, route)
    t.equal((await api.get(route, { authorization: `Bearer ${token}x` })).status, 401, route)
    t.equal((await api.get(route, { authorization: `Bearer ${token}` })).status, 200, route)
  }
  t.notMatch(JSON.stringify(logs), token)
})

t.test("API_AUTH=off opens AQH's routes and no others", async (t) => {
  const { api } = await startOpenHost(t, { API_AUTH: 'off' })
  const { run_id } = await api.run()
  for (const route of [...AQH_ROUTES, `/agents/status/${run_id}`]) t.equal((await api.get(route)).status, 200, route)
  t.equal((await api.post(`/agents/runs/${run_id}/retry`)).status, 401)
  t.equal((await api.post(`/agents/runs/${run_id}/cancel`)).status, 401)
})

t.test('API_AUTH=on asks for the token on loopback too, and it outlives a restart', async (t) => {
  const first = await startHost(t, { settings: { API_AUTH: 'on' } })
  const authorization = `Bearer ${readFileSync(join(first.settings.DATA_DIR, 'admin.token'), 'utf8').trim()}`
  await first.host.close()
  const { api } = await startHost(t, { settings: first.settings })
  t.equal((await api.get('/agents/runs')).status, 401)
  t.equal((await api.get('/agents/runs', { authorization })).status, 200)
})
