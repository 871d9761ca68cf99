import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { Client } from '@modelcontextprotocol/client'
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio'
import t from 'tap'
import { request } from 'undici'
import { launchChromium, needsChromium, openPage } from '../../support/browser.ts'
import { CLI_PATH, runAndon, startNode } from '../../support/cli.ts'
import { RUPTURE, startHost } from '../../support/host.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'

const ADMIN_HEADERS = { authorization: 'Bearer admin-token' }
const CREDENTIALS = { username: 'day', password: 'correct horse' }
const { api, url } = await startHost(t, { settings: { API_TOKEN: 'admin-token' } })
await api.post('/api/users', CREDENTIALS, ADMIN_HEADERS)

async function createRevokedToken() {
  const token = (await api.post('/api/auth/login', CREDENTIALS)).body.access_token
  await api.post('/api/auth/logout', undefined, { authorization: `Bearer ${token}` })
  return token
}

function createCertificate() {
  const directory = createTempDirectory()
  const [cert, key] = [join(directory, 'cert.pem'), join(directory, 'key.pem')]
  const args = 'req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=andon.example'
  execFileSync('openssl', [...args.split(' '), '-out', cert, '-keyout', key], { stdio: 'pipe' })
  return { TLS_CERT_FILE: cert, TLS_KEY_FILE: key }
}

t.test('a request with a forwarding header needs a token', async (t) => {
  for (const name of ['forwarded', 'x-forwarded-for', 'x-forwarded-proto', 'x-real-ip', 'via', 'cf-connecting-ip']) {
    const headers = { [name]: '127.0.0.1' }
    t.equal((await api.post('/agents/run', RUPTURE, headers)).status, 401, name)
    t.equal((await api.get('/ready', headers)).status, 401, name)
    t.equal((await api.get('/ready', { ...headers, ...ADMIN_HEADERS })).status, 200, name)
  }
})

t.test('an HTTP/1.0 request needs a token', async (t) => {
  const socket = connect(Number(new URL(url).port), '127.0.0.1')
  socket.write('GET /agents/runs HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n')
  t.match(await text(socket), /^HTTP\/1.1 401/)
})

t.test("a login works through a proxy, with the proxy's Host and Origin", async (t) => {
  const headers = { host: 'andon.example', origin: 'https://andon.example', 'x-forwarded-for': '192.0.2.1' }
  const response = await request(`${url}/api/auth/login`, {
    method: 'POST',
    headers,
    body: JSON.stringify(CREDENTIALS),
  })
  await response.body.dump()
  t.equal(response.statusCode, 200)
})

t.test('an invalid or revoked token gets 401 on routes that need no token', async (t) => {
  for (const authorization of ['Bearer invalid', 'Bearer', 'admin-token', `Bearer ${await createRevokedToken()}`]) {
    t.equal((await api.post('/agents/run', RUPTURE, { authorization })).status, 401)
    t.equal((await api.get('/health', { authorization })).status, 200)
  }
  t.equal((await api.post('/api/auth/login', CREDENTIALS, { authorization: 'Bearer invalid' })).status, 200)
  t.equal((await api.get('/agents/runs', { authorization: 'Basic YTpi' })).status, 200)
})

t.test('the console drops a revoked token and reads without it', needsChromium, async (t) => {
  const browser = await launchChromium()
  t.teardown(() => browser.close())
  const page = await openPage(t, browser, url)
  const session = JSON.stringify({ token: await createRevokedToken(), username: 'day', role: 'operator' })
  await page.evaluate((value) => sessionStorage.setItem('andon-session', value), session)
  const rejected = page.waitForResponse((response) => response.status() === 401)
  await page.reload()
  await rejected
  const response = await page.waitForResponse((each) => each.url().includes('api/console/') && each.ok())
  t.equal(response.request().headers().authorization, undefined)
  t.equal(await page.evaluate(() => sessionStorage.getItem('andon-session')), 'null')
})

t.test('the old address of the API docs redirects once, with a query string too', async (t) => {
  t.equal((await fetch(`${url}/docs/static/index.html?a=1`)).url, `${url}/docs/`)
})

t.test('commands, the MCP bridge and the container health check work under TLS', async (t) => {
  const host = await startHost(t, { settings: createCertificate() })
  t.match(host.url, /^https:/)
  const { DATA_DIR, TLS_CERT_FILE, TLS_KEY_FILE, STORAGE_SERVICE_URL } = host.settings
  const env = { DATA_DIR, TLS_CERT_FILE, TLS_KEY_FILE, STORAGE_SERVICE_URL, PORT: new URL(host.url).port }
  const addUser = startNode([CLI_PATH, 'user', 'add', 'night'], { env })
  addUser.child.stdin.end('correct horse\r\n')
  t.same(await addUser.exited, { code: 0, stdout: 'Added the operator night\n', stderr: '' })
  const untrusted = await runAndon(['mcp'], { env: { ...env, ...createCertificate() } })
  t.match(untrusted.stderr, /Cannot use the host/, 'another certificate is not trusted')

  const client = new Client({ name: 'test', version: '1' })
  await client.connect(new StdioClientTransport({ command: process.execPath, args: [CLI_PATH, 'mcp'], env }))
  t.ok((await client.listTools()).tools.some(({ name }) => name === 'get_run'))
  await client.close()

  const dockerfile = readFileSync(new URL('../../../docker/Dockerfile', import.meta.url), 'utf8')
  const [, ...healthCheckArgs] = JSON.parse(/HEALTHCHECK.*?CMD (\[[^\n]*)/s.exec(dockerfile)[1])
  t.equal((await startNode(healthCheckArgs, { env }).exited).code, 0)
  t.equal((await startNode(healthCheckArgs, { env: { PORT: new URL(url).port } }).exited).code, 0)
})

t.test('a missing or mismatched TLS key stops start-up', async (t) => {
  const { TLS_CERT_FILE } = createCertificate()
  await t.rejects(startHost(t, { settings: { TLS_CERT_FILE } }), /must be set together/)
  await t.rejects(startHost(t, { settings: { ...createCertificate(), TLS_CERT_FILE } }), /TLS_KEY_FILE must name/)
})
