import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { openEventStream } from '../../support/event-stream.ts'
import {
  createLabelledCall,
  createToolCall,
  getStepStatuses,
  getToolResults,
  READ_TOOL,
  replyWithCalls,
  scriptTurns,
  startGoalHost,
  WRITE_TOOL,
} from '../../support/goals.ts'
import { createApiClient } from '../../support/host.ts'
import { createMcpConfigFile, createReferenceServerConfig } from '../../support/mcp-servers.ts'
import { waitUntil } from '../../support/wait-until.ts'

const listFiles = (directory) =>
  readdirSync(directory, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile() && entry.name !== '.shared')
    .map((entry) => join(entry.parentPath, entry.name).slice(directory.length + 1))

t.test('a resumed session sends its context, and earlier tool calls with truncated results', async (t) => {
  const running = await startGoalHost(t, scriptTurns(replyWithCalls(createLabelledCall(READ_TOOL, 'a')), 'It is long.'))
  running.hooks.onCall = () => ({ text: `${'x'.repeat(1000)} THE END` })
  const { session_id } = (await running.admin.post('/api/sessions', { context: { asset: 'pipe 7' } })).body
  await running.admin.runGoal({ query: 'Read\0 it\nnow', session_id })
  t.match(getToolResults(running.model.requests[1]), ['THE END'])

  await running.restart()
  const { admin, model } = running
  model.script = ['Again.']
  await admin.runGoal({ query: 'And?', session_id })
  const { messages } = model.requests.at(-1)
  t.match(messages.slice(1), [
    { role: 'user', content: 'Read' },
    { role: 'assistant', tool_calls: [{ function: { name: READ_TOOL } }] },
    { role: 'tool', content: '[cut;' },
    { role: 'assistant', content: 'It is long.' },
    { role: 'user', content: /^And\?[^]*pipe 7/ },
  ])
  t.notMatch(JSON.stringify(messages), 'THE END')

  await admin.runGoal({ session_id, llm_mode: 'stateless' })
  t.match(model.requests.at(-1).messages[1].content, /pipe 7.*It is long/)

  const path = `/api/sessions/${session_id}`
  t.hasStrict((await admin.request('PATCH', path, { context: null })).body, { title: 'Read it now', context: null })
  const session = (await admin.get(path)).body
  t.same(
    session.messages.slice(1, 4).map(({ role, content }) => [role, content]),
    [
      ['assistant', 'It is long.'],
      ['user', 'And?'],
      ['assistant', 'Again.'],
    ],
  )
  t.match((await admin.get('/api/sessions')).body.sessions, [{ session_id }])
})

t.test('read_session_file decodes UTF-8, UTF-16 and Latin-1 uploads, and pages long ones', async (t) => {
  const text = 'Größe;Maß\r\n1;2\r\n'
  const longInput = Array.from({ length: 600 }, (_, row) => `é${row}`).join('\n')
  const files = {
    'utf8.csv': text,
    'bom.csv': `\uFEFF${text}`,
    'utf16.csv': Buffer.from(`\uFEFF${text}`, 'utf16le'),
    'ansi.csv': Buffer.from(text, 'latin1'),
    'Pru\u0308fung 1.csv': text,
  }
  const createReadCall = (name, offset?) => createToolCall('read_session_file', { name, offset })
  const script = scriptTurns(
    replyWithCalls(
      ...Object.keys(files).map((name) => createReadCall(name)),
      createReadCall('a.png'),
      createReadCall('../../admin.token'),
    ),
    'Read.',
  )
  const { admin, model } = await startGoalHost(t, script)
  const { session_id } = (await admin.upload({ ...files, 'a.png': Buffer.of(0x89, 0x50, 0, 1), 'long.txt': longInput }))
    .body
  await admin.runGoal({ session_id })
  t.match(model.requests[0].messages[1].content, 'utf16.csv')
  const results = getToolResults(model.requests[1])
  t.same(results.slice(0, 5), Array(5).fill(text))
  t.match(results.slice(5), ['not a text file', 'no file'])

  let joinedPages = ''
  model.script = scriptTurns(replyWithCalls(createReadCall('long.txt')), (body) => {
    const [, offset, page] = /^(?:\[.*offset (\d+)]\n)?([^]*)/.exec(getToolResults(body).at(-1))
    joinedPages += page
    return offset ? replyWithCalls(createReadCall('long.txt', Number(offset))) : 'Read.'
  })
  t.ok((await admin.runGoal({ session_id })).execution_history.length > 1)
  t.equal(joinedPages, longInput)

  const download = await admin.get(`/api/sessions/${session_id}/files/${encodeURIComponent('Prüfung 1.csv')}`)
  t.same([download.text, download.headers.get('content-disposition')], [text, 'attachment'])
})

t.test("a file name cannot escape the session's upload directory", async (t) => {
  const { admin, settings } = await startGoalHost(t, [])
  const { session_id } = (await admin.post('/api/sessions')).body
  for (const name of ['../a', '../../b', '/c', '..\\..\\d', 'C:\\x\\e']) {
    t.equal((await admin.upload({ [name]: 'x' }, session_id)).status, 201, name)
  }
  for (const name of ['..', '.', 'x/..', 'a\tb', 'é'.repeat(128)]) {
    t.equal((await admin.upload({ [name]: 'x' }, session_id)).status, 422, name)
  }
  t.equal((await admin.upload({ f: 'x' }, '..')).status, 404)
  for (const method of ['GET', 'DELETE']) {
    t.equal((await admin.request(method, `/api/sessions/${session_id}/files/..%2F..%2Fandon.db`)).status, 404)
  }
  t.equal((await admin.request('DELETE', `/api/sessions/${session_id}/files/e`)).status, 204)
  t.same(
    listFiles(settings.DATA_DIR)
      .filter((path) => /(^|\/)[a-f]$|uploads/.test(path))
      .toSorted(),
    ['a', 'b', 'c', 'd'].map((name) => `uploads/${session_id}/${name}`),
  )
})

t.test("an upload that exceeds a limit is rejected with the limit's name, and stores nothing", async (t) => {
  const { admin, settings } = await startGoalHost(t, [], {
    settings: { UPLOAD_MAX_BYTES: 1000, UPLOAD_QUOTA_BYTES: 1500 },
  })
  const createExpectedResponse = (detail) => ({ status: 413, body: { detail } })
  for (const size of [1001, 20e6])
    t.match(await admin.upload({ a: Buffer.alloc(size) }), createExpectedResponse('UPLOAD_MAX_BYTES'))
  const tooManyFiles = Object.fromEntries(Array.from({ length: 101 }, (_, index) => [index, '']))
  t.match(await admin.upload(tooManyFiles), createExpectedResponse('at most 100 files'))
  t.match(await admin.post('/api/upload', { file: 'a' }), { status: 422, text: 'multipart/form-data' })
  t.match(await admin.upload({}), { status: 422 })
  const truncatedBody = '--x\r\nContent-Disposition: form-data; name="file"; filename="cut"\r\n\r\nhalf'
  t.match(await admin.post('/api/upload', truncatedBody, { 'content-type': 'multipart/form-data; boundary=x' }), {
    status: 422,
  })

  const { session_id } = (await admin.upload({ a: Buffer.alloc(1000) })).body
  t.match(await admin.upload({ b: 'x', c: Buffer.alloc(500) }), createExpectedResponse('UPLOAD_QUOTA_BYTES'))
  t.equal((await admin.upload({ a: Buffer.alloc(999) }, session_id)).status, 201, 'a file that is replaced counts once')
  t.same(listFiles(join(settings.DATA_DIR, 'uploads')), [`${session_id}/a`])
  t.equal((await admin.get('/api/sessions')).body.sessions.length, 1)
})

t.test('the journal and the log files hold every model exchange until the session is deleted', async (t) => {
  const { admin, settings, executedCalls } = await startGoalHost(
    t,
    scriptTurns(
      replyWithCalls(createLabelledCall(READ_TOOL, 'a')),
      replyWithCalls(createLabelledCall(WRITE_TOOL, 'b')),
    ),
  )
  const { session_id } = (await admin.upload({ a: 'x' })).body
  const { run_id } = await admin.startGoal({ query: 'Log it', session_id })
  const [approval] = await admin.waitForApprovals()
  const file = join(settings.DATA_DIR, 'logs', session_id, `${run_id}.jsonl`)
  const lines = await waitUntil(
    () => existsSync(file) && /awaitingApproval.*\n/.test(readFileSync(file, 'utf8')) && readFileSync(file, 'utf8'),
  )
  const { entries, cursor } = (await admin.get(`/api/logs?session_id=${session_id}`)).body
  t.same(
    lines
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line)),
    entries,
  )
  const exchange = ['model.request', 'model.call', 'model.reply']
  t.same(
    entries.map(({ state }) => state).filter((state) => /^(model|tool|approval)/.test(state)),
    [...exchange, 'tool.started', 'tool.result', ...exchange, 'approval.requested'],
  )
  t.match(lines, 'Log it')
  t.same((await admin.get(`/api/logs?session_id=${session_id}&cursor=${cursor}`)).body.entries, [])
  t.match(readFileSync(join(settings.DATA_DIR, 'logs/startup.log'), 'utf8'), '"LLM_MODEL_NAME":"scripted"')

  t.equal((await admin.request('DELETE', `/api/sessions/${session_id}`)).status, 204)
  t.same([(await admin.approve(approval)).status, (await admin.get(`/agents/status/${run_id}`)).status], [404, 404])
  t.same([listFiles(settings.DATA_DIR).filter((path) => path.includes(session_id)), executedCalls], [[], ['read:a']])
})

t.test(
  'retention removes ended goals with their sessions and files, and keeps a goal that awaits approval',
  async (t) => {
    const running = await startGoalHost(t, ['Done.'])
    const expiredSession = (await running.admin.upload({ a: 'x' })).body
    await running.admin.runGoal({ session_id: expiredSession.session_id })
    running.model.script = [replyWithCalls(createLabelledCall(WRITE_TOOL, 'a'))]
    const { session_id } = await running.admin.startGoal()
    await running.admin.waitForApprovals()
    await running.restart({ GOAL_RETENTION_SECONDS: 0 })
    await waitUntil(async () => (await running.admin.get('/api/sessions')).body.sessions.length === 1)
    t.match(await running.admin.listApprovals(), [{ session_id }])
    t.same(
      listFiles(running.settings.DATA_DIR).filter((path) => path.includes(expiredSession.session_id)),
      [],
    )
  },
)

t.test(
  'tasks respect TASK_MAX_WORKERS, survive a restart, and report to the event stream and the session',
  async (t) => {
    const createTaskCall = (label) =>
      createToolCall('queue_task', {
        tool: READ_TOOL,
        arguments: createLabelledCall(READ_TOOL, label).arguments,
        description: label,
      })
    const script = scriptTurns(
      replyWithCalls(createTaskCall('a'), createTaskCall('b'), createTaskCall('fails')),
      'Queued.',
    )
    const running = await startGoalHost(t, script, { settings: { TASK_MAX_WORKERS: 1 } })
    const { executedCalls, hooks, model } = running
    let release
    const released = new Promise((resolve) => (release = resolve))
    hooks.onCall = (label) =>
      released.then(() => (label === 'fails' ? Promise.reject(new Error('No sensor')) : { label }))
    const { session_id, outcome } = await running.admin.runGoal()
    await waitUntil(() => executedCalls.length === 1)
    const listTasks = async () => (await running.admin.get('/api/tasks')).body.tasks.toReversed()
    t.same([outcome, (await listTasks()).slice(1).map(({ status }) => status)], ['achieved', ['queued', 'queued']])

    const closing = running.host.close()
    await waitUntil(() =>
      running.api.get('/ready').then(
        ({ status }) => status === 503,
        () => true,
      ),
    )
    release()
    await closing
    t.same(executedCalls, ['read:a'])
    await running.restart()
    const { admin, url } = running
    await waitUntil(async () => (await listTasks()).every(({ result, error }) => result ?? error))
    t.same(executedCalls, ['read:a', 'read:b', 'read:fails'])
    const finishedTasks = await listTasks()
    t.match(finishedTasks, [
      { result: '{"label":"a"}' },
      { status: 'completed' },
      { status: 'error', error: 'No sensor' },
    ])

    const { events } = await openEventStream(
      t,
      `${url}/api/events?after=0&run_id=${finishedTasks[1].task_id}`,
      admin.headers,
    )
    await waitUntil(() => /tool\.started.*tool\.result.*completed/.test(JSON.stringify(events)))
    t.match((await admin.get(`/api/sessions/${session_id}`)).body.messages[3], {
      role: 'task',
      content: '{"label":"b"}',
    })
    model.script = ['Yes.']
    await admin.runGoal({ session_id })
    t.match(model.requests.at(-1).messages.at(-1).content, 'No sensor')
  },
)

t.test("a task's progress, from a reference MCP server, reaches the event stream", async (t) => {
  // The call runs longer than the test, because progress that arrives together with the result is dropped.
  const longInput = { tool: 'all__trigger-long-running-operation', arguments: { duration: 300, steps: 1500 } }
  const { admin, url } = await startGoalHost(
    t,
    scriptTurns(replyWithCalls(createToolCall('queue_task', longInput)), 'Queued.'),
    {
      files: createMcpConfigFile({ all: createReferenceServerConfig('everything') }),
      settings: { REQUIRE_CONFIRMATION: 'never', LLM_CONTEXT_TOKENS: 16_384 },
    },
  )
  await waitUntil(async () => (await admin.get('/api/available-tools')).text.includes(longInput.tool))
  const { events } = await openEventStream(t, `${url}/api/events`, admin.headers)
  t.same(getStepStatuses(await admin.runGoal()), ['ok'])
  const getTaskEntries = () => events.flatMap(({ data }) => (data.kind === 'task' ? data.entries : []))
  const { detail } = await waitUntil(() => getTaskEntries().find(({ state }) => state === 'tool.progress'))
  t.match(detail, { progress: 1, total: 1500 })
  const [{ task_id }] = (await admin.get('/api/tasks')).body.tasks
  await admin.post(`/agents/runs/${task_id}/cancel`)
  await waitUntil(() => getTaskEntries().some(({ state }) => state === 'error'))
})

t.test("MAX_RETAINED_GOALS limits each user's sessions separately", async (t) => {
  const running = await startGoalHost(t, () => 'Done.', { settings: { MAX_RETAINED_GOALS: 2 } })
  const other = await running.createOperator('other')
  await running.admin.upload({ 'kept.csv': 'a' })
  for (let count = 0; count < 4; count++) await other.post('/api/sessions', {})
  await running.restart()
  const countSessions = async (user) => (await user.get('/api/sessions')).body.sessions.length
  await waitUntil(async () => (await countSessions(createApiClient(running.url, other.headers))) === 2)
  t.equal(await countSessions(running.admin), 1)
})
