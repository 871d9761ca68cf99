import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { createReferenceServerConfig } from '../../../support/mcp-servers.ts'
import { connect, TOPIC } from '../../../support/mqtt.ts'
import { createPluginPackage } from '../../../support/plugins.ts'
import { COVERED_QUESTION, UNCOVERED_QUESTION } from '../../../support/questions.ts'
import { createTempDirectory } from '../../../support/temp-directory.ts'
import {
  ENDLESS_GOAL,
  FAILING_GOAL,
  createDefectBatch,
  createGoalQuery,
  createRandomBatch,
  TASK_GOAL,
} from './history.ts'

/** Routes that are not timed, each with its reason. */
const EXCLUDED_ROUTES: Record<string, string> = {
  'POST /rejected-messages/{id}/retry': 'It succeeds only after a configuration change that makes the message valid',
}

const REPETITIONS = 5

/**
 * Returns a function that times a route such as `GET /incidents/{id}` and returns its body. It reads a stream up to the
 * first event.
 */
function createTimedClient({ url, admin, stopwatch }) {
  return async (route: string, values = {}, body?, headers = admin.headers) => {
    const [method, template] = route.split(' ')
    const path = template.replaceAll(/{(\w+)}/g, (_, name) => encodeURIComponent(values[name]))
    const requestBody = body instanceof FormData || body instanceof Blob ? body : JSON.stringify(body)
    const { type, text } = await stopwatch.time(route, async () => {
      const response = await fetch(url + path, { method, headers, body: requestBody })
      const result = { type: response.headers.get('content-type') ?? '', text: '' }
      for await (const chunk of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
        result.text += chunk
        if (result.type.includes('event-stream') && result.text.includes('data: ')) break
      }
      assert.ok(response.ok, `${method} ${path} returned ${response.status}: ${result.text}`)
      return result
    })
    return type.includes('json') ? JSON.parse(text) : text
  }
}

async function timeServiceRoutes(call) {
  for (const path of ['/health', '/ready', '/metrics', '/openapi.json', '/agents/tools']) await call(`GET ${path}`)
  const [receiver] = await call('GET /outbox')
  await call('POST /outbox/{target}/retry', receiver)
  await call('DELETE /outbox/{target}', receiver)
}

async function timeBatchRoutes(call, { admin }) {
  await admin.waitForResult((await call('POST /agents/run', {}, createRandomBatch())).run_id)
  const { run_id, status } = await call('POST /agents/run?wait=true', {}, createRandomBatch())
  assert.equal(status, 'completed')
  for (const path of [
    '/agents/status/{run_id}',
    '/agents/results/{run_id}',
    '/agents/outputs/{agent}/{run_id}',
    '/api/events?run_id={run_id}&after=0',
    '/api/inspect?run_id={run_id}&after=0',
    '/api/console/run?run_id={run_id}',
    '/api/console/output?run_id={run_id}&agent={agent}',
  ])
    await call(`GET ${path}`, { run_id, agent: 'analysis' })
  const file = new Blob([JSON.stringify(createRandomBatch().detections)])
  await admin.waitForResult((await call('POST /api/console/file', {}, file)).run_id)
}

/**
 * A full page is longer in the large store, so each list is also requested with `limit=10` and with filters that match
 * nothing.
 */
async function timeListRoutes(call) {
  for (const path of ['/agents/runs', '/agents/outputs/{agent}', '/incidents', '/api/sessions', '/api/tasks']) {
    for (const query of ['', '?limit=10']) await call(`GET ${path}${query}`, { agent: 'analysis' })
  }
  for (const path of [
    '/agents/runs?status=error',
    '/agents/runs?kind=goal&status=queued',
    '/agents/runs?kind=question&limit=10',
    '/api/sessions?watched=true&limit=10',
    '/incidents?device=absent',
    '/incidents?label=absent',
    '/incidents?since=2100-01-01',
    '/incidents?status=open,acknowledged&limit=10',
    '/incidents.csv',
    '/api/console/status',
    '/api/console/activity?span=24h',
    '/api/console/runs?limit=10',
    '/api/console/runs?status=error',
    '/api/console/runs?severity=CRITICAL&limit=10',
    '/api/console/runs?text=absent',
  ])
    await call(`GET ${path}`)
}

async function timeIncidentRoutes(call, { admin }) {
  const batch = createDefectBatch()
  await admin.run(batch)
  const [incident] = await call('GET /incidents?device={device}', batch)
  await call('GET /incidents/{id}', incident)
  await call('POST /incidents/{id}/acknowledge', incident)
  assert.equal((await call('POST /incidents/{id}/close', incident)).status, 'closed')
}

async function timeRejectedMessageRoutes(call, { scope, mqtt }) {
  await (await connect(scope, mqtt)).publishAsync(TOPIC, `not JSON ${randomUUID()}`, { qos: 1 })
  const [message] = await call('GET /rejected-messages')
  await call('GET /rejected-messages/{id}/payload', message)
}

async function timeQuestionRoutes(call, { admin }) {
  await call('GET /agents/domains')
  await call('POST /agents/route', {}, { query: COVERED_QUESTION })
  assert.equal((await call('POST /agents/ask', {}, { query: COVERED_QUESTION })).status, 'completed')
  const { body: unanswered } = await admin.post('/agents/ask', { query: UNCOVERED_QUESTION })
  await admin.waitForResult((await call('POST /agents/runs/{run_id}/escalate', unanswered)).run_id)
}

async function timeSessionRoutes(call, { admin }) {
  const session = { ...(await call('POST /api/sessions', {}, {})), name: 'notes.txt' }
  const { session_id, name } = session
  await call('PATCH /api/sessions/{session_id}', session, { title: 'Line 2' })
  const form = new FormData()
  form.set('session_id', session_id)
  form.set('file', new Blob([JSON.stringify(createRandomBatch())]), name)
  await call('POST /api/upload', {}, form)
  const { run_id } = await call('POST /api/process-query', {}, { query: TASK_GOAL, session_id })
  assert.equal((await admin.waitForResult(run_id)).outcome, 'achieved')
  await call('GET /api/logs?session_id={session_id}', session)
  await call('GET /api/logs?run_id={run_id}', { run_id })
  for (const method of ['GET', 'DELETE']) {
    await call(`${method} /api/sessions/{session_id}/files/{name}`, session)
    await call(`${method} /api/sessions/{session_id}`, session)
  }
}

async function timeGoalControlRoutes(call, { admin }) {
  for (const decision of ['confirm', 'deny']) {
    const { run_id } = await admin.startGoal({
      query: createGoalQuery(['list_runs', {}]),
      require_confirmation: 'always',
    })
    await admin.waitForApprovals()
    const [{ approval_id }] = (await call('GET /api/pending-tool')).approvals
    await call(`POST /api/${decision}-tool`, {}, { approval_id })
    await admin.waitForResult(run_id)
  }
  await call('POST /agents/runs/{run_id}/cancel', await admin.startGoal({ query: ENDLESS_GOAL }))
  await admin.waitForResult(
    (await call('POST /agents/runs/{run_id}/retry', await admin.runGoal({ query: FAILING_GOAL }))).run_id,
  )
}

async function timePreferenceRoutes(call) {
  for (const name of ['available-tools', 'skills', 'agent-type']) await call(`GET /api/${name}`)
  for (const step of ['disable', 'enable']) await call(`POST /api/${step}-tool`, {}, { tool_name: 'get_run' })
  await call('POST /api/change-agent-type', {}, { agent_type: 'analysis' })
  await call('POST /api/refresh-config')
}

async function timeWatcherRoutes(call) {
  const fields = {
    name: randomUUID(),
    path: createTempDirectory(),
    output_path: createTempDirectory(),
    prompt: 'Report on it',
  }
  const watcher = await call('POST /api/watched-directories', {}, fields)
  await call('GET /api/watched-directories')
  for (const method of ['PATCH', 'PUT'])
    await call(`${method} /api/watched-directories/{id}`, watcher, { prompt: method })
  await call('DELETE /api/watched-directories/{id}', watcher)
}

async function timeUserRoutes(call) {
  const account = { username: randomUUID(), password: 'correct horse' }
  await call('POST /api/users', {}, account)
  await call('GET /api/users')
  const headers = { authorization: `Bearer ${(await call('POST /api/auth/login', {}, account)).access_token}` }
  for (const route of ['GET /agents/runs?kind=question&limit=5', 'GET /api/auth/me', 'POST /api/auth/logout']) {
    await call(route, {}, undefined, headers)
  }
  await call('PUT /api/users/{username}/password', account, { password: 'battery staple' })
  await call('DELETE /api/users/{username}', account)
}

async function timeMcpServerRoutes(call) {
  const server = { name: 'files', ...createReferenceServerConfig('filesystem', [createTempDirectory()]) }
  await call('POST /api/mcp-servers', {}, server)
  await call('GET /api/mcp-servers')
  await call('DELETE /api/mcp-servers/{name}', server)
}

async function timePluginRoutes(call) {
  for (const version of ['1.0.0', '1.1.0']) {
    await call(
      'POST /api/plugins',
      {},
      { spec: createPluginPackage('idle', 'export const run = () => ({})', { version }), approve: true },
    )
  }
  await call('GET /api/plugins')
  await call('POST /api/plugins/{name}/rollback', { name: 'idle' })
  await call('DELETE /api/plugins/{name}', { name: 'idle' })
}

export async function timeRoutes(context) {
  const call = createTimedClient(context)
  for (const timeGroup of [
    timeListRoutes,
    timeServiceRoutes,
    timeBatchRoutes,
    timeIncidentRoutes,
    timeRejectedMessageRoutes,
    timeQuestionRoutes,
    timeSessionRoutes,
    timeGoalControlRoutes,
    timePreferenceRoutes,
    timeWatcherRoutes,
  ]) {
    for (let count = 0; count < REPETITIONS; count++) await timeGroup(call, context)
  }
  // These routes hash passwords or spawn processes, so they are slow enough for a single sample.
  for (const timeGroup of [timeUserRoutes, timeMcpServerRoutes, timePluginRoutes]) await timeGroup(call)

  const { paths } = (await context.admin.get('/openapi.json')).body
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`),
  )
  context.stopwatch.requireAll(routes, EXCLUDED_ROUTES)
}
