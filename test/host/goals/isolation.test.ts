import { subscribe } from 'node:diagnostics_channel'
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import t from 'tap'
import { openEventStream } from '../../support/event-stream.ts'
import {
  createToolCall,
  getToolResults,
  READ_TOOL,
  replyWithCalls,
  scriptTurns,
  startGoalHost,
  WRITE_TOOL,
} from '../../support/goals.ts'
import { waitUntil } from '../../support/wait-until.ts'

const SECRET = 'private text'

// Routes are collected from Fastify, so that hidden and new routes are tested too.
const routes = []
subscribe('fastify.initialization', ({ fastify }) =>
  fastify.addHook('onRoute', (route) => {
    for (const method of [route.method].flat()) if (method !== 'HEAD') routes.push({ method, route })
  }),
)

const script = scriptTurns(
  replyWithCalls(createToolCall('queue_task', { tool: 'read_session_file', arguments: { name: 'notes.txt' } })),
  SECRET,
)
const running = await startGoalHost(t, script)
const { url, model, admin, api: anonymous } = running
const [owner, other] = [await running.createOperator('day'), await running.createOperator('night')]
const streams = await Promise.all(
  ['', '&coalesce=true'].flatMap((queryOption) =>
    [other.headers, {}].map((headers) => openEventStream(t, `${url}/api/events?after=0${queryOption}`, headers)),
  ),
)

const { session_id } = (await owner.post('/api/sessions', { title: SECRET, context: SECRET })).body
await owner.upload({ 'notes.txt': SECRET }, session_id)
const ended = await owner.runGoal({ query: SECRET, session_id })
const [task] = (await owner.get('/api/tasks')).body.tasks
await owner.waitForResult(task.task_id)
model.script = [{ status: 400, error: SECRET }]
const failed = await owner.runGoal({ query: SECRET, session_id })
model.script = [replyWithCalls(createToolCall(WRITE_TOOL, { reason: SECRET }))]
const paused = await owner.startGoal({ query: SECRET, session_id })
const [{ approval_id }] = await owner.waitForApprovals()
await waitUntil(async () => (await owner.getJournal(paused)).at(-1).state.endsWith('awaitingApproval'))
model.script = ['Nothing.']

const runIds = [ended.run_id, task.task_id, failed.run_id, paused.run_id]
const PRIVATE_DATA = new RegExp([SECRET, session_id, approval_id, ...runIds].join('|'))

const OWNER_PATHS = [
  'sessions',
  `sessions/${session_id}`,
  `sessions/${session_id}/files/notes.txt`,
  'pending-tool',
  'tasks',
]
  .concat('available-tools', 'agent-type', `logs?session_id=${session_id}`, 'auth/me')
  .map((path) => `/api/${path}`)
const readOwnerState = () => Promise.all(OWNER_PATHS.map(async (path) => (await owner.get(path)).text))

/** Calls `route` as `user`, passing each of `values` that its path, query string or body accepts. */
async function callRoute(user, { method, route }, values) {
  const pickAccepted = (schema) => Object.entries(values).filter(([key]) => key in (schema?.properties ?? {}))
  const path = route.url.replaceAll(/:(\w+)/g, (_all, key) => values[key] ?? 'x').replace('*', 'x')
  const query = new URLSearchParams(pickAccepted(route.schema?.querystring)).toString()
  const body = method === 'GET' ? undefined : Object.fromEntries(pickAccepted(route.schema?.body))
  return user.request(method, `${path}?${query}`, body)
}

const COMMON_PARAMETERS = {
  name: 'notes.txt',
  agent: 'read',
  username: 'day',
  query: 'Hi',
  title: 'Mine',
  tool_name: READ_TOOL,
  agent_type: 'autonomous',
}
const ID_PARAMETERS = [
  ...runIds.map((id) => ({ run_id: id, id })),
  { session_id, approval_id },
  { kind: 'goal' },
  { kind: 'task' },
  {},
]
const toUnknownIds = (values) =>
  Object.fromEntries(Object.entries(values).map(([key, id]) => [key, key === 'kind' ? id : 'none']))
const isTestedRoute = ({ route }) => !['/api/events', '/api/inspect', '/api/auth/logout'].includes(route.url)

t.test("the route scan detects the owner's data when the owner calls the routes", async (t) => {
  const exposingUrls = new Set()
  for (const endpoint of routes.filter((route) => isTestedRoute(route) && route.method === 'GET')) {
    for (const values of ID_PARAMETERS)
      if (PRIVATE_DATA.test((await callRoute(owner, endpoint, { ...COMMON_PARAMETERS, ...values })).text))
        exposingUrls.add(endpoint.route.url)
  }
  const expected = ['/agents/results/:run_id', '/agents/runs', '/api/console/run', '/api/logs', '/api/pending-tool']
  t.same(
    [...expected, '/api/tasks', '/api/sessions/:session_id/files/:name'].filter((path) => !exposingUrls.has(path)),
    [],
  )
})

for (const [userDescription, user] of Object.entries({
  'another operator': other,
  'a caller without a token': anonymous,
})) {
  t.test(`on every route, ${userDescription} can neither read nor change the owner's data`, async (t) => {
    const before = await readOwnerState()
    const leaks = []
    for (const endpoint of routes.filter(isTestedRoute)) {
      for (const values of ID_PARAMETERS) {
        const response = await callRoute(user, endpoint, { ...COMMON_PARAMETERS, ...values })
        const unknownIdResponse = await callRoute(user, endpoint, { ...COMMON_PARAMETERS, ...toUnknownIds(values) })
        const textWithoutIds = Object.values(values).reduce((text, id) => text.replaceAll(id, ''), response.text)
        if (
          PRIVATE_DATA.test(response.status < 400 ? response.text : textWithoutIds) ||
          response.status !== unknownIdResponse.status ||
          response.status === 500
        ) {
          leaks.push(`${endpoint.method} ${endpoint.route.url}: ${response.status} ${response.text.slice(0, 200)}`)
        }
      }
    }
    t.same(leaks, [])
    t.same(await readOwnerState(), before)
  })
}

t.test('goal routes require a token even on loopback, and only the owner can add to a session', async (t) => {
  const GOAL_ROUTES = /^\/api\/(process-query|.*-tools?$|.*agent-type|sessions|upload|logs|tasks)/
  const goalRoutes = routes.filter(({ route }) => GOAL_ROUTES.test(route.url))
  t.ok(goalRoutes.length >= 19)
  for (const endpoint of goalRoutes) t.equal((await callRoute(anonymous, endpoint, {})).status, 401, endpoint.route.url)
  for (const user of [other, admin]) {
    t.equal((await user.upload({ 'notes.txt': 'Forged' }, session_id)).status, 404)
    t.equal((await user.post('/api/process-query', { query: 'Hi', session_id })).status, 404)
  }
  t.match((await admin.get(`/api/sessions/${session_id}`)).text, SECRET, 'an admin may read it')
})

t.test("neither an MCP client nor another user's goal can read the owner's data through tools", async (t) => {
  const toolRequests = [...runIds.map((run_id) => createToolCall('get_run', { run_id })), createToolCall('list_runs')]
  for (const headers of [other.headers, {}]) {
    const client = new Client({ name: 'test', version: '1' })
    await client.connect(new StreamableHTTPClientTransport(new URL('/mcp', url), { requestInit: { headers } }))
    t.teardown(() => client.close())
    const toolResults = await Promise.all(toolRequests.map((request) => client.callTool(request)))
    t.same(toolResults[0], await client.callTool(createToolCall('get_run', { run_id: 'none' })))
    t.notMatch(JSON.stringify(toolResults), PRIVATE_DATA)
  }
  const files = [
    createToolCall('list_session_files'),
    createToolCall('read_session_file', { name: `../${session_id}/notes.txt` }),
  ]
  model.script = scriptTurns(
    replyWithCalls(...toolRequests, ...files, createToolCall('list_tasks'), createToolCall('list_incidents')),
    'Nothing.',
  )
  await other.runGoal({ query: 'Pry', agent_type: 'analysis' })
  const results = getToolResults(model.requests.findLast(({ messages }) => messages[1].content.startsWith('Pry')))
  t.equal(results.length, 9)
  t.notMatch(results.join().replace(`../${session_id}`, ''), PRIVATE_DATA)
})

t.test("the event stream sends a goal's events only to its owner and to admins", async (t) => {
  const serializeEvents = ({ events }) => JSON.stringify(events)
  const pausedRunStream = await openEventStream(t, `${url}/api/events?after=0&run_id=${paused.run_id}`, other.headers)
  const last = await anonymous.run()
  await waitUntil(() => streams.every((stream) => serializeEvents(stream).includes(last.run_id)))
  // The other operator's goal passed the owner's ids as arguments, so match ids only in `run_id`.
  for (const { events } of [...streams, pausedRunStream]) {
    t.same(
      events.filter(({ data }) => PRIVATE_DATA.test(data.run_id) || JSON.stringify(data).includes(SECRET)),
      [],
    )
  }
  t.match(serializeEvents(streams[0]), '"kind":"goal"', 'the other operator receives the events of their own goals')
  t.notMatch(serializeEvents(streams[1]), '"kind":"goal"')
  for (const { headers } of [owner, admin]) {
    const stream = await openEventStream(t, `${url}/api/events?after=0`, headers)
    await waitUntil(() => runIds.every((id) => stream.events.some(({ data }) => data.run_id === id)))
  }
  t.same([(await other.get('/api/inspect')).status, (await anonymous.get('/api/inspect')).status], [403, 401])
})
