// The scenario of test/fixtures/stores. All of its data is simulated.
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import {
  createLabelledCall,
  createUserClient,
  READ_TOOL,
  replyAchieved,
  replyWithCalls,
  scriptTurns,
  startGoalHost,
  WRITE_TOOL,
} from './goals.ts'
import { createRegistryFile } from './host.ts'
import { startMosquitto } from './mosquitto.ts'
import { connect, createEventPayload, TOPIC, waitForSubscription } from './mqtt.ts'
import { createPluginPackage, startPluginHost } from './plugins.ts'
import { createTempDirectory } from './temp-directory.ts'
import { waitUntil } from './wait-until.ts'
import { addWatcher, FAST_WATCH_SETTINGS, getWatcher } from './watchers.ts'

export const FIXTURE_DIRECTORY = fileURLToPath(new URL('../fixtures/stores/', import.meta.url))
/** The plugin's tool. It has the `state` permission, so it is a writing tool. */
export const PLUGIN_TOOL = 'run_counter_agent'
export const RETRYABLE_EVENT = createEventPayload('retryable', { start_id: 0, end_id: 5 })
export const createBatch = (label) => ({
  device: 'Kamera ü',
  detections: [{ id: 2n ** 62n, label, confidence: 0.93 }],
})

const OPERATOR = { username: 'operator', password: 'correct horse' }
const PLUGIN_SOURCE = `export async function run({ state }) {
  const count = ((await state.get('count')) ?? 0) + 1
  await state.set('count', count)
  return { count }
}`
const AGENTS = [
  { name: 'policy', module: 'builtin:policy' },
  { name: 'analysis', module: 'builtin:analysis' },
  { name: 'ticketing', module: 'builtin:ticketing', depends_on: ['policy', 'analysis'] },
  { name: 'read', required: true },
  { name: 'counter', module: 'plugin:andon-plugin-counter', required: true },
  { name: 'write', min_severity: 'critical' },
]
/** The model's script for each goal, by the start of its query. Any other goal is achieved at once. */
const GOAL_SCRIPTS = {
  Write: scriptTurns(replyWithCalls(createLabelledCall(WRITE_TOOL, 'Dent')), replyAchieved('Noted.')),
  Queue: scriptTurns(
    replyWithCalls({
      name: 'queue_task',
      arguments: { tool: 'list_runs', arguments: {}, description: 'List the runs' },
    }),
    replyAchieved(),
  ),
  Unattended: scriptTurns(
    replyWithCalls(createLabelledCall(WRITE_TOOL, 'Allowed'), createLabelledCall(PLUGIN_TOOL, 'Forbidden')),
    'Done.',
  ),
  'The label printer': scriptTurns(replyWithCalls({ name: 'need_more_info', arguments: { question: 'Which line?' } })),
}

function answerModelRequest(body) {
  if (!body.tools?.some((tool) => tool.function.name === 'goal_achieved')) return 'No comment.'
  const query = body.messages.findLast(({ role }) => role === 'user').content
  const script = Object.entries(GOAL_SCRIPTS).find(([prefix]) => query.startsWith(prefix))?.[1]
  return script?.(body) ?? replyAchieved()
}

/** Starts the host that records or opens a fixture. It prunes no run. With `DATABASE_URL` it uses Mosquitto. */
export async function startFixtureHost(t, settings, build?) {
  const mosquitto = settings.DATABASE_URL && (await startMosquitto(t))
  const running = await startGoalHost(t, answerModelRequest, {
    build,
    files: {
      ...createRegistryFile(AGENTS),
      'knowledge/defects.md': '# Rupture\n\nA rupture is a break in the pipe wall.',
    },
    rows: [{ id: 1, label: 'Crack', confidence: 0.4 }],
    settings: {
      MQTT_DISABLED: false,
      RUN_RETENTION_SECONDS: -1,
      GOAL_RETENTION_SECONDS: -1,
      HELPDESK_AGENT_ENABLED: true,
      ...FAST_WATCH_SETTINGS,
      ...mosquitto?.env,
      ...settings,
    },
  })
  await waitForSubscription(running.api)
  const brokerUrl = mosquitto?.url ?? running.mqtt
  const publisher = await connect(t, brokerUrl)
  return Object.assign(running, {
    brokerUrl,
    publish: (payload) => publisher.publishAsync(TOPIC, payload, { qos: 1 }),
    logIn: async () =>
      createUserClient(running.url, (await running.api.post('/api/auth/login', OPERATOR)).body.access_token),
  })
}

/** Runs batches with each kind of input and outcome, and returns their run ids by name. */
async function runBatches({ api, admin, hooks, storage, publish }) {
  const completed = (await api.run(createBatch('Rupture'))).run_id
  await publish(createEventPayload('announced', createBatch('Obstacle')))
  await api.waitForResult('announced')
  await publish(createEventPayload('announced', { ...createBatch('Obstacle'), device: 'other' }))
  const findRenamed = async () => (await api.get('/agents/runs')).body.find(({ run_id }) => /^announced./.test(run_id))
  const renamed = (await waitUntil(findRenamed)).run_id
  await api.waitForResult(renamed)

  await publish(
    createEventPayload('rejected', { status: 'error', error: 'A simulated camera failure', pipeline_status: 'ERROR' }),
  )
  await api.waitForResult('rejected')

  hooks.onCall = () => Promise.reject(new Error('A simulated agent failure'))
  const failed = (await api.run(createBatch('Scratch'))).run_id
  hooks.onCall = (label) => ({ label })

  // Cancelling removes the scheduled retry, so that only a resend can queue the run again.
  storage.fail = { '/detections': 503, '/detections/summary': 503 }
  await publish(RETRYABLE_EVENT)
  await api.waitForResult('retryable')
  await admin.post('/agents/runs/retryable/cancel')
  storage.fail = {}
  return { completed, announced: 'announced', renamed, rejected: 'rejected', failed, retryable: 'retryable' }
}

/** Runs goals, a task, questions and a watched directory to their end, and returns their run ids by name. */
async function runGoals({ api, admin }, operator, session_id) {
  const goal = (await operator.startGoal({ query: 'Write it down', session_id })).run_id
  await operator.approve((await operator.waitForApprovals())[0])
  await operator.waitForResult(goal)
  const singleAgent = (await api.get('/agents/runs')).body.at(-1).run_id

  await operator.runGoal({ query: 'Queue a task' })
  const task = (await operator.get('/agents/runs?kind=task')).body[0].run_id
  await operator.waitForResult(task)

  const ask = async (query) => (await operator.post('/agents/ask', { query })).body.run_id
  const question = await ask('What is a rupture?')
  const unresolved = await ask('The label printer is blank')
  const escalation = (await operator.post(`/agents/runs/${unresolved}/escalate`, { file_anyway: true })).body
  await operator.waitForResult(escalation.run_id)
  const reply = (await operator.runGoal({ query: 'Line 2', session_id: escalation.session_id })).run_id

  const watcher = await addWatcher(admin, { allowed_tools: [WRITE_TOOL] })
  writeFileSync(join(watcher.path, 'result.txt'), 'A simulated measurement')
  await waitUntil(async () => (await getWatcher(admin, watcher.id)).files.completed === 1)
  // The watcher's directories do not exist where the fixture is opened.
  await admin.request('PATCH', watcher.route, { enabled: false })
  const watched = (await getWatcher(admin, watcher.id)).recent[0].run_id
  return { goal, singleAgent, task, question, unresolved, helpdesk: escalation.run_id, reply, watched }
}

/**
 * Fills a store through a host of `build` (default: this one), and stops the host with three runs unfinished.
 * Returns the host's settings, the run ids by name, and the responses by path for the admin and the operator.
 */
export async function recordScenario(t, settings = {}, build?) {
  settings = { DATA_DIR: createTempDirectory(), DATABASE_URL: '', ...settings }
  // AGENTS can name the plugin only once it is installed.
  const installer = await startPluginHost(t, { settings, build })
  await installer.add(createPluginPackage('counter', PLUGIN_SOURCE, { andon: { permissions: { state: true } } }))
  await installer.host.close()

  const running = await startFixtureHost(t, { AUTONOMOUS_TOOLS: WRITE_TOOL, ...settings }, build)
  const { host, api, admin, model, hooks, executedCalls } = running
  await admin.post('/api/users', OPERATOR)
  const operator = await running.logIn()
  const { session_id } = (await operator.upload({ 'notes.txt': 'Simulated notes' })).body

  const runIds = { ...(await runBatches(running)), ...(await runGoals(running, operator, session_id)) }
  const resultPaths = Object.values(runIds).map((id) => `/agents/results/${encodeURIComponent(id)}`)
  const incident = (await api.get('/incidents')).body.find(({ label }) => label === 'Rupture')
  await admin.post(`/incidents/${incident.id}/acknowledge`, {})
  await operator.post('/api/disable-tool', { tool_name: READ_TOOL })
  runIds.paused = (await operator.startGoal({ query: 'Write it down later' })).run_id
  await operator.waitForApprovals()
  await operator.post('/api/change-agent-type', { agent_type: 'autonomous' })

  const getResponses = async (client, paths) => {
    const responses = {}
    for (const path of paths) {
      const { status, body, text } = await client.get(path)
      if (status !== 200) throw new Error(`GET ${path} answered ${status}: ${text}`)
      responses[path] = body ?? text
    }
    return responses
  }
  const responses = {
    admin: await getResponses(admin, [
      ...resultPaths,
      `/agents/outputs/ticket/${runIds.completed}`,
      `/api/console/run?run_id=${runIds.completed}`,
      `/incidents/${incident.id}`,
      '/api/watched-directories',
    ]),
    operator: await getResponses(operator, [
      `/api/logs?run_id=${runIds.goal}`,
      `/api/sessions/${session_id}`,
      `/api/sessions/${session_id}/files/notes.txt`,
      '/api/agent-type',
      '/api/pending-tool',
      '/api/tasks',
    ]),
  }

  hooks.onCall = () => new Promise(() => {})
  runIds.unfinished = (await host.submit(createBatch('Unfinished'))).run_id
  await waitUntil(() => executedCalls.includes('read:Unfinished'))
  model.script = [{ hang: true }]
  runIds.autonomous = (await operator.startGoal({ query: 'Unattended work' })).run_id
  await waitUntil(() => model.requests.some(({ messages }) => messages.at(-1).content.startsWith('Unattended')))
  await host.close()
  return { settings: running.settings, runIds, responses }
}
