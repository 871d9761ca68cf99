import { randomBytes } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Webhook } from 'standardwebhooks'
import t from 'tap'
import { createApiClient, RUPTURE, startHost } from '../../support/host.ts'
import { connect, createEventPayload, getMetric, TOPIC } from '../../support/mqtt.ts'
import { createAgentsFile, startReceiver, waitForEmptyOutbox } from '../../support/receiver.ts'
import { waitUntil } from '../../support/wait-until.ts'

const API_TOKEN = 'a-token-for-this-test'
const createAlarmBatch = (device, label = 'Rupture') => ({ device, detections: [{ label, confidence: 0.93 }] })
const getTarget = async (api, name) =>
  (await api.get('/outbox')).body.find((entry) => entry.target === `webhook-${name}`)
const startWithWebhooks = async (t, webhooks, settings = {}, config = {}) => {
  const started = await startHost(t, {
    files: createAgentsFile({ webhooks, ...config }),
    settings: { API_TOKEN, ...settings },
  })
  return { ...started, admin: createApiClient(started.url, { authorization: `Bearer ${API_TOKEN}` }) }
}

t.test('the standardwebhooks library verifies every attempt, and all attempts share one id', async (t) => {
  const receiver = await startReceiver(t, () => (receiver.requests.length < 3 ? 503 : 200))
  const SECRET = `whsec_${randomBytes(32).toString('base64')}`
  const url = `${receiver.url.replace('//', '//user:hidden%40word@')}/\${WAY}`
  const webhook = { name: 'mes', url, secret_env: 'SECRET', headers: { 'X-Key': 'key ${WAY}' } }
  const { api, logs } = await startWithWebhooks(t, [webhook], { SECRET, WAY: 'hidden-path' })
  await api.run(createAlarmBatch('Kamera Süd'))
  const failing = await waitUntil(() => getTarget(api, 'mes').then((current) => current.state === 'failing' && current))
  t.match(failing, { destination: receiver.url, pending: 1, last_error: 'it answered HTTP 503' })
  await waitForEmptyOutbox(api)

  const { requests } = receiver
  t.equal(requests.length, 3)
  for (const { body, headers } of requests)
    t.match(new Webhook(SECRET).verify(body, headers), { type: 'incident.opened' })
  t.equal(new Set(requests.map(({ headers, body }) => headers['webhook-id'] + body)).size, 1)
  t.ok(requests[1].at - requests[0].at > 750 && requests[2].at - requests[1].at > 1550, 'the retry delay increases')
  t.match(requests[0], { path: '/hidden-path', headers: { 'x-key': 'key hidden-path' } })
  t.equal(requests[0].headers.authorization, `Basic ${btoa('user:hidden@word')}`)
  t.equal(await getMetric(api, 'andon_outbox_failures_total{target="webhook-mes"}'), 2)
  t.equal(await getMetric(api, 'andon_outbox_delivered_total{target="webhook-mes"}'), 1)
  t.notMatch(JSON.stringify([logs, failing]), /hidden|whsec/)
})

t.test('an unreachable receiver delays no other, and gets all messages in order when it recovers', async (t) => {
  const [hanging, unreachable, healthy] = [
    await startReceiver(t, () => undefined),
    await startReceiver(t),
    await startReceiver(t),
  ]
  unreachable.stop()
  const { api, admin } = await startWithWebhooks(t, [
    { url: hanging.url },
    { name: 'dead', url: unreachable.url },
    { url: healthy.url },
  ])
  const devices = Array.from({ length: 20 }, (_, index) => `cam-${index}`)
  for (const device of devices) await api.run(createAlarmBatch(device))
  await waitUntil(() => healthy.requests.length === 20)
  t.ok(hanging.requests.every(({ json }) => json.data.device === devices[0]))
  await waitUntil(async () => /ECONNREFUSED/.test((await getTarget(api, 'dead')).last_error))
  t.equal(await getMetric(api, 'andon_outbox_pending{target="webhook-dead"}'), 20)

  await unreachable.start()
  t.equal((await api.post('/outbox/webhook-dead/retry')).status, 401)
  t.equal((await admin.post('/outbox/webhook-dead/retry')).status, 202)
  await waitUntil(() => unreachable.requests.length === 20)
  t.same(
    unreachable.requests.map(({ json }) => json.data.device),
    devices,
  )
})

t.test('a rejected message does not block later ones, and Retry-After applies until a restart', async (t) => {
  const receiver = await startReceiver(
    t,
    ({ json }) => ({ bad: 422, late: [429, { 'retry-after': '3000' }] })[json.data.device] ?? 200,
  )
  const first = await startWithWebhooks(t, [{ name: 'x', url: receiver.url }])
  for (const device of ['bad', 'good', 'late']) await first.api.run(createAlarmBatch(device))
  const waiting = await waitUntil(async () => {
    const current = await getTarget(first.api, 'x')
    return Date.parse(current.next_attempt_at) > Date.now() + 2_000_000 && current
  })
  t.match(waiting, { pending: 2, delivered: 1, last_error: /422/ })
  await first.host.close()
  receiver.answer = () => 200
  await waitForEmptyOutbox((await startHost(t, { settings: first.settings })).api)
  t.same(
    receiver.requests.slice(-2).map(({ json }) => json.data.device),
    ['bad', 'late'],
  )
})

t.test('events and min_priority filter messages, and run.failed is sent only when no retry is pending', async (t) => {
  const [defaultReceiver, filteredReceiver] = [await startReceiver(t), await startReceiver(t)]
  const webhooks = [
    { url: defaultReceiver.url },
    { url: filteredReceiver.url, min_priority: 'high', events: ['incident.opened', 'run.completed', 'run.failed'] },
  ]
  const { api, storage } = await startWithWebhooks(
    t,
    webhooks,
    {},
    { ticketing: { priority_rules: { low: ['Dent'] } } },
  )
  await api.run(createAlarmBatch('cam', 'Dent'))
  await api.run(RUPTURE)
  storage.stop()
  const { run_id, retry_at } = await api.run({})
  t.ok(retry_at)
  await waitForEmptyOutbox(api)
  t.same(defaultReceiver.getEventTypes(), ['incident.opened', 'incident.opened'])
  await Promise.all([1, 2].map(() => api.post(`/agents/runs/${run_id}/cancel`)))
  await waitForEmptyOutbox(api)
  t.same(defaultReceiver.getEventTypes(), ['incident.opened', 'incident.opened', 'run.failed'])
  t.same(filteredReceiver.getEventTypes(), ['incident.opened', 'run.completed', 'run.failed'])
  t.match(defaultReceiver.requests[2].json.data, { run_id, status: 'error', device: 'manual', error: /storage/i })
})

t.test('placeholder values cannot inject structure into a body template', async (t) => {
  const receiver = await startReceiver(t)
  const { api } = await startWithWebhooks(t, [
    {
      url: `${receiver.url}/yaml`,
      body: { a: ['on {{ device }}'], n: '{{data.occurrences}}', none: '{{ticket.priority}}' },
    },
    { url: `${receiver.url}/json`, body: '{"text": "on {{device}}"}' },
    { url: `${receiver.url}/text`, body: '{{label}} x{{occurrences}}{{error}}' },
  ])
  const device = '", "admin": true, "x": "{{label}}\n$& ${API_TOKEN}'
  await api.run(createAlarmBatch(device))
  await waitForEmptyOutbox(api)
  const sent = Object.fromEntries(receiver.requests.map(({ path, json, body }) => [path, json ?? body]))
  t.strictSame(sent['/yaml'], { a: [`on ${device}`], n: 1, none: null })
  t.strictSame(sent['/json'], { text: `on ${device}` })
  t.equal(sent['/text'], 'Rupture x1')
})

t.test('the webhook examples in the documentation load and deliver', async (t) => {
  const receiver = await startReceiver(t)
  const manual = readFileSync(new URL('../../../docs/incidents.md', import.meta.url), 'utf8')
  const examples = /```yaml\n(webhooks:[^`]+)```/.exec(manual)[1].replace(/https:\/\/[^/]+/g, receiver.url)
  const { api } = await startHost(t, {
    files: { 'agents.yaml': `use_case_id: test\n${examples}` },
    settings: {
      SLACK_WEBHOOK_URL: `${receiver.url}/slack`,
      TEAMS_WEBHOOK_URL: `${receiver.url}/teams`,
      JIRA_LOGIN: 'x',
    },
  })
  await api.run(createAlarmBatch('cam'))
  await waitForEmptyOutbox(api)
  t.equal(receiver.requests.length, 3)
  for (const { body } of receiver.requests)
    t.match(body, /"text":"HIGH Rupture on cam, incident INC-\w+ opened: MONITOR"/)
})

t.test(
  'after a configuration edit, a named webhook keeps its messages and those of a removed one can be discarded',
  async (t) => {
    const [redirectingReceiver, workingReceiver] = [
      await startReceiver(t, () => [302, { location: '/elsewhere' }]),
      await startReceiver(t),
    ]
    const { api, admin, settings } = await startWithWebhooks(
      t,
      ['kept', 'gone'].map((name) => ({ name, url: redirectingReceiver.url })),
    )
    await api.run()
    await waitUntil(async () => /redirects are not followed/.test((await getTarget(api, 'kept')).last_error))
    const edited = createAgentsFile({ webhooks: [{ name: 'kept', url: workingReceiver.url }] })
    writeFileSync(join(settings.USE_CASE_CONFIGS_DIR, 'agents.yaml'), edited['agents.yaml'])
    await waitUntil(() => workingReceiver.requests.length === 1)
    t.match(await getTarget(api, 'gone'), { state: 'unconfigured', pending: 1 })
    t.ok(redirectingReceiver.requests.every(({ path }) => path === '/'))
    t.same((await admin.request('DELETE', '/outbox/webhook-gone')).body, { discarded: 1 })
    t.equal((await admin.request('DELETE', '/outbox/webhook-gone')).status, 404)
  },
)

t.test('a full outbox drops the oldest run messages and no incident message', async (t) => {
  const receiver = await startReceiver(t, () => 503)
  const { api, admin, host } = await startWithWebhooks(t, [
    { name: 'x', url: receiver.url, events: ['incident.opened', 'run.completed'] },
  ])
  const detections = Array.from({ length: 1000 }, (_, index) => ({ label: `${index}`, confidence: 0.75 }))
  for (let device = 0; device < 101; device++) await host.run({ device: `${device}`, detections })
  // Of 101,000 incident messages and 101 run messages, only the first run's is outside the newest 100,000.
  await waitUntil(async () => (await getTarget(api, 'x')).dropped > 0)
  const { type, timestamp, data } = receiver.requests[0].json
  t.strictSame([type, data.device], ['incident.opened', '0'])
  t.hasStrict(await getTarget(api, 'x'), { dropped: 1, pending: 101_100, oldest_at: timestamp })
  t.strictSame((await admin.request('DELETE', '/outbox/webhook-x')).body, { discarded: 101_100 })
})

t.test('HTTP 200 with "ok": false is retried, and any other 2xx body is a delivery', async (t) => {
  const bodies = { failed: '{"ok": false, "error": "hidden"}', ok: '{"ok": true}', text: 'ok', null: 'null', empty: '' }
  const receiver = await startReceiver(t, ({ json }) => [200, {}, bodies[json.data.device]])
  const { api, logs } = await startWithWebhooks(t, [{ name: 'x', url: receiver.url }])
  for (const device of Object.keys(bodies)) await api.run(createAlarmBatch(device))
  await waitUntil(async () => (await getTarget(api, 'x')).pending <= 1)
  t.hasStrict(await getTarget(api, 'x'), {
    pending: 1,
    delivered: 4,
    last_error: 'it answered HTTP 200 with "ok": false',
  })
  t.notMatch(JSON.stringify(logs), /hidden/)
  bodies.failed = '{"ok": true}'
  await waitForEmptyOutbox(api)
  t.equal(receiver.requests.at(-1).json.data.device, 'failed')
})

t.test('HTTP 410 disables a webhook and keeps its messages until an explicit retry', async (t) => {
  const [goneReceiver, failing] = [await startReceiver(t, () => 410), await startReceiver(t, () => 503)]
  const { api, admin } = await startWithWebhooks(t, [{ name: 'gone', url: goneReceiver.url }, { url: failing.url }])
  for (const device of ['first', 'second']) await api.run(createAlarmBatch(device))
  // The other webhook's third attempt shows that two backoff intervals have elapsed.
  await waitUntil(() => failing.requests.length >= 3)
  t.equal(goneReceiver.requests.length, 1)
  t.hasStrict(await getTarget(api, 'gone'), { state: 'disabled', pending: 2, next_attempt_at: null })

  goneReceiver.answer = () => 204
  await admin.post('/outbox/webhook-gone/retry')
  await waitUntil(async () => (await getTarget(api, 'gone')).pending === 0)
  t.strictSame(
    goneReceiver.requests.map(({ json }) => json.data.device),
    ['first', 'first', 'second'],
  )
  t.equal((await getTarget(api, 'gone')).state, 'ok')
})

t.test("{{summary}} is truncated below Slack's limit of 3,000 characters", async (t) => {
  const receiver = await startReceiver(t)
  const webhook = { url: receiver.url, body: { text: '{{summary}}' } }
  const { mqtt } = await startWithWebhooks(t, [webhook], { MQTT_DISABLED: false })
  const publisher = await connect(t, mqtt)
  // The two run_id lengths put the truncation point on either half of a surrogate pair.
  for (const runId of ['a', 'ab']) {
    await publisher.publishAsync(TOPIC, createEventPayload(runId, { status: 'error', error: '🔥'.repeat(4000) }), {
      qos: 1,
    })
  }
  await waitUntil(() => receiver.requests.length === 2)
  for (const { json } of receiver.requests) t.match(json.text, /^Run ab? on cam failed: 🔥{900,1000}…$/u)
})

t.test('errors in the webhook configuration name the key and contain no secret', async (t) => {
  const url = 'http://127.0.0.1/hidden'
  const cases = [
    [{ url: 'hidden' }, /webhooks\.0\.url must be a URL/],
    [{ url: '${NOWHERE}' }, /NOWHERE, which is not set/],
    [{ url, secret_env: 'whsec_hidden' }, /name of an environment variable/],
    [{ url, 'secret-env': 'X' }, /secret-env is not a known key/],
    [{ url, events: ['opened'] }, /must be one of "incident.opened"/],
    [{ url, min_priority: 'urgent' }, /min_priority must be one of LOW/],
    [{ url, headers: { A: 'hidden\r\nB: c' } }, /one line of ASCII/],
    [{ url, body: { text: '{{lable}}' } }, /unknown placeholder \{\{lable\}\}/],
    [{ url, body: '{"n": {{occurrences}}}' }, /put each placeholder in quotes/],
    [{ url, body: 'a={{label}}', headers: { 'Content-Type': 'application/x-www-form-urlencoded' } }, /does not fit/],
  ]
  for (const [webhook, expected] of cases) {
    const { message } = await startWithWebhooks(t, [webhook]).catch((error) => error)
    t.match(message, expected)
    t.match(message, /agents\.yaml:1:\d+/)
    t.notMatch(message, /hidden/)
  }
})
