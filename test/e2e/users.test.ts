import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { CLI_PATH, startNode } from '../support/cli.ts'
import { createApiClient, startHost } from '../support/host.ts'
import { createTempDirectory } from '../support/temp-directory.ts'
import { waitUntil } from '../support/wait-until.ts'

const PASSWORD = 'correct horse'
const createAuthHeader = (token) => ({ authorization: `Bearer ${token}` })

function runUserCommand(args, env, input = '') {
  const { child, exited } = startNode([CLI_PATH, 'user', ...args], { env })
  child.stdin.end(input)
  return exited
}

t.test('an account is added with the host stopped or running, and its tokens can be revoked', async (t) => {
  const DATA_DIR = createTempDirectory()
  t.match(await runUserCommand(['add', 'Day-Shift', '--email', 'Day@example.com'], { DATA_DIR }, `${PASSWORD}\r\n`), {
    code: 0,
    stdout: 'Added the operator day-shift',
  })
  const { api, url } = await startHost(t, { settings: { DATA_DIR, API_AUTH: 'on' } })
  const env = { DATA_DIR, PORT: new URL(url).port }
  t.match(await runUserCommand(['add', 'chief', '--admin'], env, PASSWORD), { code: 0 })
  t.match(await runUserCommand(['add', 'CHIEF'], env, PASSWORD), { code: 1, stderr: 'is taken' })
  t.match(await runUserCommand(['add', 'short'], env, 'abc'), { code: 1, stderr: /password.*8/ })
  t.equal((await runUserCommand(['list'], env)).stdout, 'chief\tadmin\t\nday-shift\toperator\tday@example.com\n')

  const logIn = async (username, password = PASSWORD) =>
    (await api.post('/api/auth/login', { username, password })).body
  const logInClient = async (...credentials) =>
    createApiClient(url, createAuthHeader((await logIn(...credentials)).access_token))
  t.same(
    await logIn('day-shift', 'wrong'),
    await logIn('nobody'),
    'a failed login does not reveal whether the user exists',
  )
  const [first, second, chief] = [
    await logInClient('DAY@example.com'),
    await logInClient('day-shift'),
    await logInClient('chief'),
  ]
  t.same((await first.get('/api/auth/me')).body, { username: 'day-shift', role: 'operator' })
  t.equal((await first.run()).status, 'completed')
  t.equal((await first.get('/api/users')).status, 403)
  t.equal((await api.post('/api/users', { username: 'x', password: PASSWORD })).status, 401)
  t.equal((await chief.post('/api/users', { username: 'admin', password: PASSWORD, role: 'operator' })).status, 422)

  t.equal((await first.post('/api/auth/logout')).status, 204)
  t.equal((await first.get('/api/auth/me')).status, 401)
  t.equal((await second.get('/api/auth/me')).status, 200)
  t.match(await runUserCommand(['password', 'day-shift'], env, 'another password'), { code: 0 })
  t.equal((await second.get('/api/auth/me')).status, 401)

  const { access_token: token } = await logIn('day-shift', 'another password')
  const databaseFiles = readdirSync(DATA_DIR).filter((name) => name.startsWith('andon.db'))
  const bytes = Buffer.concat(databaseFiles.map((name) => readFileSync(join(DATA_DIR, name))))
  t.same(
    ['day-shift', token, PASSWORD].map((text) => bytes.includes(text)),
    [true, false, false],
  )
  t.match(await runUserCommand(['remove', 'day-shift'], env), { code: 0 })
  t.equal((await api.get('/api/auth/me', createAuthHeader(token))).status, 401)
  t.match(await runUserCommand(['add', 'day-shift'], env, PASSWORD), { code: 1 }, 'a removed username cannot be reused')
})

t.test('a token expires, and repeated failed logins are rate-limited', async (t) => {
  const { api } = await startHost(t, { settings: { API_TOKEN: 'secret', LOGIN_SECONDS: 1 } })
  const account = { username: 'night', password: PASSWORD }
  await api.post('/api/users', account, createAuthHeader('secret'))
  const { access_token: token, expires_at } = (await api.post('/api/auth/login', account)).body
  await waitUntil(async () => (await api.get('/api/auth/me', createAuthHeader(token))).status === 401)
  t.ok(Date.now() >= Date.parse(expires_at))

  const attempts = Array.from({ length: 12 }, () => api.post('/api/auth/login', { ...account, password: 'guess' }))
  const statuses = (await Promise.all(attempts)).map(({ status }) => status)
  t.same(
    statuses.toSorted((a, b) => a - b),
    [...Array(10).fill(401), 429, 429],
  )
  t.equal((await api.post('/api/auth/login', account)).status, 429)
})
