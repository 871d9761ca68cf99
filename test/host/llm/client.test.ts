import { pino } from 'pino'
import t from 'tap'
import { readSettings } from '../../../core/settings/settings.ts'
import { createValidator } from '../../../core/util/schema.ts'
import { ModelClient } from '../../../host/llm/client.ts'
import { startModelServer } from '../../support/model-server.ts'
import { waitUntil } from '../../support/wait-until.ts'

const messages = [{ role: 'user', content: 'Hello' }]
const schema = { type: 'object', required: ['n'], properties: { n: { type: 'integer' } } }
const format = { name: 'Count', schema, validate: createValidator(schema) }
const createTool = (name) => ({ name, description: 'A tool', parameters: { type: 'object' } })

async function startClient(t, script, env = {}) {
  const server = await startModelServer(t, script)
  const calls = []
  const settings = readSettings({ ...server.env, ...env })
  const client = new ModelClient(settings, pino({ level: 'silent' }), (call) => calls.push(call))
  t.teardown(() => client.close())
  const createOptions = (overrides) => ({
    purpose: 'test',
    arrivedAt: 0,
    signal: new AbortController().signal,
    ...overrides,
  })
  return {
    server,
    client,
    settings,
    calls,
    chat: (request = {}, overrides = {}) => client.chat({ messages, ...request }, createOptions(overrides)),
    requestJson: (request = {}) => client.chatStructured({ messages, format, ...request }, createOptions({})),
    listFormats: () => server.requests.map((body) => body.response_format?.type),
  }
}

t.test('a request has max_tokens and LLM_EXTRA_BODY, and ignores OPENAI_API_KEY', async (t) => {
  t.teardown(() => delete process.env.OPENAI_API_KEY)
  process.env.OPENAI_API_KEY = 'meant-for-another-server'
  const env = { LLM_MAX_TOKENS: 77, LLM_EXTRA_BODY: '{"chat_template_kwargs":{"enable_thinking":false}}' }
  const { server, chat, calls } = await startClient(t, ['Hi'], env)
  t.same(await chat(), { role: 'assistant', content: 'Hi', toolCalls: [] })
  t.same(server.requests, [
    { model: 'scripted', messages, max_tokens: 77, chat_template_kwargs: { enable_thinking: false } },
  ])
  t.equal(server.headers[0].authorization, undefined)
  t.match(calls, [{ purpose: 'test', outcome: 'ok', prompt_tokens: 9, completion_tokens: 9, duration_ms: Number }])
})

t.test('LLM_API_KEY is sent, and redacted in errors', async (t) => {
  const { server, chat } = await startClient(t, [{ status: 401, error: 'Bad key sk-123' }], { LLM_API_KEY: 'sk-123' })
  await t.rejects(chat(), { name: 'ModelRequestError', message: /401 Bad key \*\*\*; check LLM_API_KEY/ })
  t.same(
    server.headers.map(({ authorization }) => authorization),
    ['Bearer sk-123'],
  )
})

t.test('a reply that does not match the requested format is rejected', async (t) => {
  const { requestJson } = await startClient(t, [
    { json: { n: 'three' } },
    'Three.',
    { raw: '<html>' },
    { raw: ' '.repeat(5e6) },
  ])
  await t.rejects(requestJson(), { name: 'ModelReplyError', message: /does not fit Count: n must be an integer/ })
  await t.rejects(requestJson(), /holds no JSON/)
  await t.rejects(requestJson(), /not a chat completion/)
  await t.rejects(requestJson(), /has over 4194304 bytes/)
})

t.test('a rejected response format falls back to a looser one, which is cached', async (t) => {
  for (const [rejectedFormats, expected] of [
    [['json_schema'], ['json_schema', 'json_object', 'json_object']],
    [
      ['json_schema', 'json_object'],
      ['json_schema', 'json_object', undefined, undefined],
    ],
  ]) {
    const { requestJson, listFormats } = await startClient(t, (body) =>
      rejectedFormats.includes(body.response_format?.type) ? { status: 400 } : { json: { n: 1 } },
    )
    t.same([await requestJson(), await requestJson()], [{ n: 1 }, { n: 1 }])
    t.same(listFormats(), expected)
  }
})

t.test('neither an unrelated 400 nor a rejected external schema loosens the format of later calls', async (t) => {
  const [errorReply, validReply] = [{ status: 400 }, { json: { n: 1 } }]
  const { requestJson, listFormats } = await startClient(t, [
    errorReply,
    errorReply,
    errorReply,
    errorReply,
    validReply,
  ])
  await t.rejects(requestJson(), { name: 'ModelRequestError' })
  await requestJson({ format: { ...format, isUntrusted: true } })
  await requestJson({ format: { ...format, isUntrusted: true } })
  await requestJson()
  t.same(listFormats().slice(3), ['json_schema', 'json_object', 'json_object', 'json_schema'])
})

t.test('JSON is extracted from code fences, prose, reasoning fields and content parts', async (t) => {
  const replies = [
    '```json\n{"n": 1}\n```',
    '<think>Perhaps {"n": 9}?</think>\n{"n": 1}',
    'Perhaps {"n": 9}?</think>{"n": 1}',
    '<think>Perhaps {"n": 9}. No: {"n": 1}',
    'Given {"label": "a}"}, a 5" pipe {so to say}: {"n": 1}. Anything else?',
    { content: '{"n": 1}', message: { reasoning: '{"n": 9}' } },
    { content: null, message: { reasoning: 'So {"n": 1}' } },
    { content: '', message: { reasoning_content: '{"n": 1}' } },
    { content: [{ type: 'text', text: '{"n": 1}' }] },
  ]
  const { requestJson } = await startClient(t, replies)
  for (const reply of replies) t.same(await requestJson(), { n: 1 }, JSON.stringify(reply))
})

t.test('reasoning is removed from a reply, and a reply with only reasoning is rejected', async (t) => {
  const { chat } = await startClient(t, ['<think>Hm.</think> Halt.', '<think>Hm', { message: { reasoning: 'Hm' } }])
  t.equal((await chat()).content, 'Halt.')
  await t.rejects(chat(), /only reasoning/)
  await t.rejects(chat(), /only reasoning/)
})

t.test('a truncated reply is an error, and its tokens are counted', async (t) => {
  const { chat, requestJson, calls } = await startClient(t, [
    { json: { n: 1 }, calls: [{ name: 'a' }], finish_reason: 'length' },
  ])
  await t.rejects(requestJson(), /cut off/)
  await t.rejects(chat({ tools: [createTool('a')] }), /cut off/)
  t.ok(calls.every((call) => call.outcome === 'ModelReplyError' && call.completion_tokens > 0))
})

t.test('a model that rejects max_tokens gets max_completion_tokens, and keeps its format', async (t) => {
  const error =
    "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
  const { server, requestJson, listFormats } = await startClient(t, (body) =>
    body.max_tokens ? { status: 400, error } : { json: { n: 1 } },
  )
  await requestJson()
  await requestJson()
  t.same(
    server.requests.map((body) => body.max_completion_tokens),
    [undefined, 1024, 1024],
  )
  t.same(new Set(listFormats()), new Set(['json_schema']))
})

t.test('Gemini tool calls without ids are accepted, and their extra_content is sent back', async (t) => {
  const extra_content = { google: { thought_signature: 'c2ln' } }
  const calls = [
    { name: 'a', id: '', extra_content },
    { name: 'a', id: '' },
  ]
  const { server, chat } = await startClient(t, [{ calls, finish_reason: 'stop' }, 'Done'])
  const reply = await chat({ tools: [createTool('a')] })
  const results = reply.toolCalls.map(({ id }, index) => ({ role: 'tool', callId: id, content: `result ${index}` }))
  await chat({
    messages: JSON.parse(JSON.stringify([...messages, reply, ...results.toReversed()])),
    tools: [createTool('a')],
  })
  const [, turn, ...sent] = server.requests[1].messages
  t.same(
    turn.tool_calls.map((call) => call.extra_content),
    [extra_content, undefined],
  )
  t.same(
    sent.map(({ content }) => content),
    ['result 0', 'result 1'],
  )
})

t.test('tool arguments of any type are parsed, and each call gets exactly one result', async (t) => {
  const shapes = ['{"id":1790000000123456789}', { a: 1 }, '', null, undefined, '{"a":']
  const tool_calls = shapes.map((shape) => ({ id: 'same', function: { name: 'a', arguments: shape } }))
  const { server, chat } = await startClient(t, [{ message: { tool_calls } }, 'Done'])
  const reply = await chat({ tools: [createTool('a')] })
  t.strictSame(
    reply.toolCalls.map((call) => call.arguments),
    [{ id: 1790000000123456789n }, { a: 1 }, {}, {}, {}, '{"a":'],
  )
  const results = ['same', 'same', 'unknown'].map((callId) => ({ role: 'tool', callId, content: 'ok' }))
  t.equal((await chat({ messages: [...messages, reply, ...results] })).content, 'Done')
  t.equal(server.requests[1].messages[1].tool_calls[5].function.arguments, '{}')
})

t.test('tool names that the API forbids are encoded in requests and decoded in replies', async (t) => {
  const names = ['files.read', 'files/read', 'files_read', 'prüfen', 'x'.repeat(70), `${'x'.repeat(70)}y`]
  const { chat } = await startClient(t, ({ tools }) => ({
    calls: tools.map((entry) => ({ name: entry.function.name })),
  }))
  t.same(
    (await chat({ tools: names.map(createTool) })).toolCalls.map(({ name }) => name),
    names,
  )
})

t.test('Retry-After is honoured, and 503 is retried', async (t) => {
  const times = []
  const replies = [{ status: 429, headers: { 'retry-after': '1' } }, { status: 503 }, 'Hi']
  const { chat } = await startClient(t, (_, index) => (times.push(performance.now()), replies[index]))
  t.equal((await chat()).content, 'Hi')
  t.ok(times[1] - times[0] >= 990)
})

t.test('a Retry-After longer than the timeout fails every call immediately', async (t) => {
  const headers = { 'retry-after': new Date(Date.now() + 600_000).toUTCString() }
  const { server, chat } = await startClient(t, [{ status: 429, headers }])
  await t.rejects(chat(), { name: 'ModelUnavailable', retryable: true, message: /asks for a pause/ })
  await t.rejects(chat(), /asks for a pause/)
  t.equal(server.requests.length, 1)
})

t.test('at LLM_CONCURRENCY, the call of the oldest run starts next', async (t) => {
  const { server, chat } = await startClient(t, [{ content: 'Hi', delayMs: 20 }], { LLM_CONCURRENCY: 1 })
  const waits = []
  const callModel = (arrivedAt) =>
    chat(
      { messages: [{ role: 'user', content: `${arrivedAt}` }] },
      { arrivedAt, onWait: (waiting) => waits.push([arrivedAt, waiting]) },
    )
  await Promise.all([5, 9, 1].map(callModel))
  t.same(
    server.requests.map((body) => body.messages[0].content),
    ['5', '1', '9'],
  )
  t.same(waits, [
    [9, true],
    [1, true],
    [1, false],
    [9, false],
  ])
})

t.test('an abort cancels both the request in flight and a queued call', async (t) => {
  const { server, client, chat, calls } = await startClient(t, [{ hang: true }], { LLM_CONCURRENCY: 1 })
  const abort = new AbortController()
  const settledCalls = Promise.allSettled([0, 1].map(() => chat({}, { signal: abort.signal })))
  await waitUntil(() => server.openRequests === 1)
  abort.abort()
  await settledCalls
  await waitUntil(() => server.openRequests === 0)
  t.same(
    calls.map(({ outcome }) => outcome),
    ['cancelled', 'cancelled'],
  )
  t.equal(client.getHealth().state, 'unknown')
})

for (const failureMode of ['hangs', 'hangs in the body', 'is down']) {
  t.test(`while the server ${failureMode}, calls fail immediately until a probe succeeds`, async (t) => {
    const { server, client, settings, chat } = await startClient(t, [{ hang: failureMode === 'hangs' || 'body' }])
    // Only hanging calls get the short timeout, so that no successful call depends on timing.
    if (failureMode === 'is down') await server.stop()
    else settings.LLM_TIMEOUT_SECONDS = 1.5
    const message = failureMode === 'is down' ? /cannot be reached/ : /within 1.5 s/
    await Promise.all([1, 2, 3].map(() => t.rejects(chat(), { name: 'ModelUnavailable', message })))
    await t.rejects(chat(), /not called while its server is down/)
    t.equal(client.getHealth().state, 'down')

    server.script = ['Hi']
    settings.LLM_TIMEOUT_SECONDS = 60
    if (failureMode === 'is down') await server.start()
    await waitUntil(() => client.getHealth().state === 'ok')
    t.equal((await chat()).content, 'Hi')
  })
}
