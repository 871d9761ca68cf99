import t from 'tap'
import { spawnHost } from '../support/cli.ts'
import { createUserClient } from '../support/goals.ts'
import { startModelServer } from '../support/model-server.ts'
import { connect, createEventPayload, TOPIC } from '../support/mqtt.ts'
import { createAgentsFile } from '../support/receiver.ts'
import { createTempDirectory } from '../support/temp-directory.ts'
import { waitUntil } from '../support/wait-until.ts'
import {
  checkAccepted,
  checkCompleted,
  createNestedJson,
  createRowsJson,
  HEAP_LIMITED_ARGS,
  MIB,
  ROW,
  slowTestOptions,
  testLimit,
} from './harness.ts'

const API_TOKEN = 'a-token-for-this-test'

t.test('limits of batches', { timeout: 900_000 }, async (t) => {
  const files = createAgentsFile({ sources: [{ topic: 'rows', format: 'rows', window_seconds: 86_400 }] })
  const { api, mqtt, storage } = await spawnHost(t, {
    args: HEAP_LIMITED_ARGS,
    files,
    settings: { MQTT_DISABLED: false },
  })
  const run = async (body) => checkCompleted(await api.run(body))
  const checkDetectionCount = (result, count) =>
    result.analysis?.total_detections === count || (result.error ?? JSON.stringify(result))

  await testLimit(
    t,
    'bytes of a body',
    64 * MIB,
    /larger than 64 MiB/,
    (size) => run('{"detections":[]}'.padEnd(size)),
    slowTestOptions,
  )
  await testLimit(t, 'levels of a body', 64, /deeper than 64/, (size) =>
    run(`{"detections":[],"more":${createNestedJson(size - 1)}}`),
  )
  await testLimit(t, 'characters of a device', 512, /512/, (size) => run({ detections: [], device: '😀'.repeat(size) }))
  await testLimit(
    t,
    'inline rows',
    500_000,
    /500000/,
    async (size) => checkDetectionCount(await api.run(`{"detections":${createRowsJson(size)}}`), size),
    slowTestOptions,
  )
  for (const path of ['/agents/runs', '/agents/outputs/policy', '/incidents']) {
    await testLimit(t, `limit of ${path}`, 1000, /^422 .*1000/, async (size) =>
      checkAccepted(await api.get(`${path}?limit=${size}`)),
    )
  }
  await testLimit(t, 'incidents of a run', 1000, /^1000 of 1001$/, async (size) => {
    const detections = Array.from({ length: size }, (_, index) => ({ label: `l${index}`, confidence: 1 }))
    await api.run({ detections, device: `d${size}` })
    const incidentCount = (await api.get(`/incidents.csv?device=d${size}`)).text.trim().split('\n').length - 1
    return incidentCount === size || `${incidentCount} of ${size}`
  })

  await testLimit(t, "characters of an incident's label", 512, /^512 of 513$/, async (size) => {
    await api.run({ detections: [{ label: 'a'.repeat(size), confidence: 1 }], device: `label${size}` })
    const [{ label }] = (await api.get(`/incidents?device=label${size}`)).body
    return label.length === size || `${label.length} of ${size}`
  })

  async function runWithStorageResponse(responseBody, count) {
    storage.intercept = (request, response) => request.url.startsWith('/detections?') && response.end(responseBody)
    return checkDetectionCount(await api.run({ min_id: 0, max_id: 1 }), count)
  }
  await testLimit(
    t,
    'rows from storage',
    500_000,
    /500000/,
    (size) => runWithStorageResponse(createRowsJson(size), size),
    slowTestOptions,
  )
  await testLimit(
    t,
    'bytes from storage',
    256 * MIB,
    /256 MiB/,
    (size) => runWithStorageResponse(`[${ROW}]`.padEnd(size), 1),
    slowTestOptions,
  )

  const client = await connect(t, mqtt)
  const listRejectedMessages = async () => (await api.get('/rejected-messages')).body
  async function publishEvent(runId, payload = createEventPayload(runId)) {
    const previousIds = new Set((await listRejectedMessages()).map(({ id }) => id))
    await client.publishAsync(TOPIC, payload, { qos: 1 })
    const { status } = await api.get(`/agents/status/${encodeURIComponent(runId)}`)
    if (status === 200) return checkCompleted(await api.waitForResult(runId))
    // A rejected message is stored before its PUBACK is sent.
    const rejected = (await listRejectedMessages()).find(({ id }) => !previousIds.has(id))
    return rejected?.reason ?? 'neither stored as a run nor rejected'
  }
  await testLimit(t, 'characters of a run id', 128, /128/, (size) => publishEvent('😀'.repeat(size)))
  await testLimit(t, "characters of an event's device", 512, /512/, (size) =>
    publishEvent(`d${size}`, createEventPayload(`d${size}`, { device: '😀'.repeat(size) })),
  )
  await testLimit(t, 'bytes of an event', 64 * MIB, /MQTT_MAX_PAYLOAD_BYTES/, (size) =>
    publishEvent(`b${size}`, createEventPayload(`b${size}`).padEnd(size)),
  )

  await t.test('a window closes at 100,000 detections', slowTestOptions, async (t) => {
    const publish = (count) => client.publishAsync('rows', createRowsJson(count), { qos: 1 })
    const listWindowRuns = async () =>
      (await api.get('/agents/runs')).body.filter(({ run_id }) => run_id.startsWith('window-'))
    for (const count of [25_000, 25_000, 25_000, 24_999]) await publish(count)
    t.same(await listWindowRuns(), [])
    await publish(1)
    await publish(1)
    const { run_id } = await waitUntil(async () => (await listWindowRuns())[0])
    t.equal((await api.waitForResult(run_id)).analysis.total_detections, 100_000)
  })
})

t.test('limits of model replies, goals and users', async (t) => {
  const model = await startModelServer(t, ['Done.'])
  const settings = {
    ...model.env,
    API_TOKEN,
    LLM_CONTEXT_TOKENS: 200_000,
    USE_CASE_PROMPTS_DIR: createTempDirectory({ 'test.txt': '[A]' }),
  }
  const { url } = await spawnHost(t, { args: HEAP_LIMITED_ARGS, files: createAgentsFile(), settings })
  const admin = createUserClient(url, API_TOKEN)
  const post = async (path, body) => checkAccepted(await admin.post(path, body))

  await testLimit(t, "bytes of a model's reply", 4 * MIB, /over 4194304 bytes/, async (size) => {
    model.script = [{ raw: JSON.stringify({ choices: [{ message: { content: 'Prose.' } }] }).padEnd(size) }]
    const { ticket, warnings } = await admin.run()
    model.script = ['Done.']
    return ticket.mode === 'llm' || warnings.join()
  })
  await testLimit(t, 'characters of a query', 100_000, /^422 .*100000/, (size) =>
    post('/api/process-query', { query: 'a'.repeat(size) }),
  )
  await testLimit(t, "bytes of a session's body", 65_536, /^413/, (size) =>
    post('/api/sessions', '{"context":1}'.padEnd(size)),
  )
  await testLimit(t, 'characters of a username', 64, /^422 .*64/, (size) =>
    post('/api/users', { username: 'a'.repeat(size), password: '12345678' }),
  )
  await testLimit(t, 'characters of a password', 1024, /^422 .*1,?024/, (size) =>
    post('/api/users', { username: `u${size}`, password: 'a'.repeat(size) }),
  )

  t.match(await post('/api/users', { username: 'short', password: '1234567' }), /^422 .*8/)

  async function upload(count, content, sessionId?, firstIndex = 0) {
    const files = Object.fromEntries(Array.from({ length: count }, (_, index) => [`f${firstIndex + index}`, content]))
    const { status, body } = await admin.upload(files, sessionId)
    return status === 201 || `${status} ${body.detail}`
  }
  await testLimit(t, 'files of an upload', 100, /^413 .*100 files/, (size) => upload(size, 'a'))
  await testLimit(
    t,
    'bytes of an upload',
    256 * MIB,
    /^413 .*UPLOAD_MAX_BYTES/,
    (size) => upload(1, Buffer.alloc(size)),
    slowTestOptions,
  )
  await testLimit(
    t,
    'files of a session',
    1000,
    /^413 .*1000/,
    async (size) => {
      const { session_id } = (await admin.post('/api/sessions', {})).body
      for (let firstIndex = 0; firstIndex < 1000; firstIndex += 100) {
        const outcome = await upload(100, 'a', session_id, firstIndex)
        if (outcome !== true) return `too early: ${firstIndex}`
      }
      return size === 1000 || upload(1, 'a', session_id, 1000)
    },
    slowTestOptions,
  )
})
