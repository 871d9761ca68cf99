import { once } from 'node:events'
import t from 'tap'
import { createRegistryFile, RUPTURE, startHost } from '../../support/host.ts'
import { waitUntil } from '../../support/wait-until.ts'

const hostWith = (t, entries, runs, settings = {}) => {
  const modules = Object.fromEntries(Object.entries(runs).map(([name, run]) => [name, { run }]))
  return startHost(t, { files: createRegistryFile(entries), modules, settings })
}
const fail = () => {
  throw new TypeError('broken')
}

t.test('a failure skips its dependents, transitively, and the others go on', async (t) => {
  const entries = [{ name: 'c', depends_on: ['b'] }, { name: 'b', depends_on: ['a'] }, { name: 'a' }, { name: 'd' }]
  const { api } = await hostWith(t, entries, { a: fail, b: fail, c: fail, d: () => ({ ran: true }) })
  const result = await api.run()
  t.match(result, { status: 'error', error: 'broken', retry_at: undefined })
  t.match(result.errors, [
    { agent: 'a', status: 'failed', type: 'TypeError' },
    { agent: 'b', status: 'skipped', type: 'dependency_failure', dependencies: ['a'] },
    { agent: 'c', status: 'skipped', dependencies: ['b'] },
  ])
  t.strictSame(result.extra_agents, { a: {}, b: {}, c: {}, d: { ran: true } })
})

t.test('an agent starts as soon as its own dependencies have finished, and sees only those', async (t) => {
  let release
  const released = new Promise((resolve) => (release = resolve))
  const { api } = await hostWith(t, [{ name: 'slow' }, { name: 'a' }, { name: 'b', depends_on: ['a'] }], {
    slow: () => released,
    a: () => ({ n: 1 }),
    b: ({ upstreamResults, upstream }) => (release({}), { upstreamResults, other: upstream('slow') ?? null }),
  })
  t.strictSame((await api.run()).extra_agents.b, { upstreamResults: { a: { n: 1 } }, other: null })
})

t.test('a timeout aborts the call, and what it returns later is dropped', async (t) => {
  const late = async ({ signal }) => (await once(signal, 'abort'), { late: true })
  const { api } = await hostWith(t, [{ name: 'late', timeout_seconds: 0.05 }], { late })
  const { run_id } = await api.run()
  const result = await api.waitForResult(run_id)
  t.match(result.errors, [{ agent: 'late', type: 'AgentTimeout', message: /0.05 s.*timeout_seconds/ }])
  t.strictSame(result.extra_agents, { late: {} })
})

t.test('retries call the agent again with the same idempotency key', async (t) => {
  const keys = []
  const flaky = ({ idempotencyKey }) => (keys.push(idempotencyKey) < 3 ? fail() : { ok: true })
  const { api } = await hostWith(t, [{ name: 'flaky', retries: 2 }], { flaky })
  t.match(await api.run(), { status: 'completed', extra_agents: { flaky: { ok: true } } })
  t.equal(new Set(keys).size, 1)
})

t.test('an output that cannot be stored fails its agent alone', async (t) => {
  const cyclic = {}
  cyclic.self = cyclic
  const outputs = { none: undefined, list: [], date: new Date(), cyclic, huge: { text: 'x'.repeat(17 * 2 ** 20) } }
  const names = Object.keys(outputs)
  const runs = Object.fromEntries(names.map((name) => [name, () => outputs[name]]))
  const entries = [...names.map((name) => ({ name })), { name: 'ticketing', module: 'builtin:ticketing' }]
  const { errors, ticket } = await (await hostWith(t, entries, runs)).api.run()
  t.match(
    errors,
    names.map((agent) => ({ agent, type: 'AgentOutputError' })),
  )
  t.equal(ticket.priority, 'HIGH')
})

t.test('a capability that was not granted is refused by name', async (t) => {
  const runs = {
    detections: (context) => context.detections.list(),
    llm: (context) => context.llm.complete({ prompt: 'x' }),
    state: (context) => context.state.get('x'),
    http: (context) => context.fetch(url),
    secrets: (context) => context.secret('API_TOKEN'),
  }
  const entries = Object.keys(runs).map((name) => ({ name: `needs_${name}`, module: name }))
  const { api, url } = await hostWith(t, entries, runs)
  const errorMessages = Object.keys(runs).map((name) => ({ type: 'PermissionDenied', message: `"${name}" permission` }))
  t.match((await api.run()).errors, errorMessages)
})

t.test('retry runs only what failed or was skipped', async (t) => {
  const calls = []
  let isFixed = false
  const note = ({ agentName }) => (calls.push(agentName), agentName === 'b' && !isFixed ? fail() : { agentName })
  const entries = [{ name: 'a' }, { name: 'b' }, { name: 'c', depends_on: ['a', 'b'] }]
  const { api } = await hostWith(t, entries, { a: note, b: note, c: note })
  const { run_id } = await api.run()
  isFixed = true
  t.match(await api.post(`/agents/runs/${run_id}/retry`), { status: 202, body: { status: 'queued' } })
  t.match(await api.waitForResult(run_id), {
    status: 'completed',
    error: null,
    extra_agents: { a: { agentName: 'a' } },
  })
  t.strictSame(calls, ['a', 'b', 'b', 'c'])
  t.equal((await api.post(`/agents/runs/${run_id}/retry`)).status, 409)
  t.equal((await api.post(`/agents/runs/${run_id}/cancel`)).status, 409)
})

t.test('running and queued runs show as such, fill the queue, and can be cancelled', async (t) => {
  const signals = []
  const hang = ({ signal }) => new Promise(() => signals.push(signal))
  const entries = [{ name: 'ticketing', module: 'builtin:ticketing' }, { name: 'hang' }]
  const { api } = await hostWith(t, entries, { hang }, { RUN_CONCURRENCY: 1, MAX_QUEUED_RUNS: 1 })
  const start = async () => (await api.post('/agents/run', RUPTURE)).body.run_id
  const [running, queued] = [await start(), await start()]

  await waitUntil(async () => (await api.get(`/agents/status/${running}`)).body.ticket)
  t.match((await api.get(`/agents/status/${running}`)).body, { status: 'running', phase: 'executing' })
  t.match(await api.get(`/agents/results/${running}`), { status: 202, body: { detail: 'Run is running' } })
  t.match(await api.get(`/agents/results/${queued}`), { status: 202, body: { detail: 'Run is queued' } })
  t.match(await api.post('/agents/run', RUPTURE), { status: 429, body: { detail: /MAX_QUEUED_RUNS/ } })
  t.equal((await api.get('/ready')).status, 503)

  for (const id of [queued, running]) {
    t.match(await api.post(`/agents/runs/${id}/cancel`), { status: 200, body: { status: 'error' } })
    t.match((await api.waitForResult(id)).errors[0], { agent: 'pipeline', type: 'RunCancelled' })
  }
  t.strictSame(
    signals.map(({ aborted }) => aborted),
    [true],
  )
  t.equal((await api.waitForResult(running)).ticket.priority, 'HIGH')
  t.equal((await api.get('/ready')).status, 200)
})

t.test('with both concurrencies at 1, runs and agents go strictly in order', async (t) => {
  const steps = []
  const step = async ({ runId, agentName }) => {
    steps.push(`${runId} ${agentName} starts`)
    await new Promise(setImmediate)
    steps.push(`${runId} ${agentName} ends`)
    return {}
  }
  const settings = { RUN_CONCURRENCY: 1, AGENT_CONCURRENCY: 1 }
  const { host } = await hostWith(t, [{ name: 'a' }, { name: 'b' }], { a: step, b: step }, settings)
  const results = await Promise.all(Array.from({ length: 20 }, () => host.run(RUPTURE)))
  const inOrder = ['a starts', 'a ends', 'b starts', 'b ends']
  t.strictSame(
    steps,
    results.flatMap(({ run_id }) => inOrder.map((each) => `${run_id} ${each}`)),
  )
})
