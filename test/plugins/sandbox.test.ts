import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, readlinkSync } from 'node:fs'
import { createServer } from 'node:net'
import t, { type Test } from 'tap'
import { AndonError } from '../../core/util/errors.ts'
import { bundleProgram } from '../../plugins/install/bundler.ts'
import { PLUGIN_LIMITS } from '../../plugins/sandbox/limits.ts'
import { Sandbox } from '../../plugins/sandbox/sandbox.ts'
import { findAddonPath, spawnChild } from '../../plugins/sandbox/spawn.ts'
import { testContext } from '../../plugins/sdk/index.ts'
import { startNode } from '../support/cli.ts'
import { BUGS, createBuggySource, createDirectory } from '../support/plugins.ts'
import { listenOnReservedPort } from '../support/ports.ts'
import { waitUntil } from '../support/wait-until.ts'

async function buildProgram(source: string, outputSchema?: Record<string, unknown>) {
  const directory = createDirectory({ 'index.ts': source })
  return (await bundleProgram({ root: directory, directory, entry: 'index.ts' }, outputSchema)).program
}

async function createSandbox(t: Test, source: string, { outputSchema = undefined as never, ...options } = {}) {
  const sandbox = new Sandbox({ label: 'sample@1.0.0', program: await buildProgram(source, outputSchema), ...options })
  t.teardown(() => sandbox.close())
  return sandbox
}

const runOnce = async (t: Test, body: string, context = testContext()) =>
  (await createSandbox(t, `export async function run(context) { ${body} }`)).run(context)

t.test('a plugin sees its context as a built-in agent would', async (t) => {
  const id = 1790000000123456789n
  const state = new Map<string, string>()
  const context = testContext({
    runId: 'line/1 \u2028\n',
    agentConfig: { limit: 3 },
    upstreamResults: { policy: { violations: [] } },
    detections: Array.from({ length: 2500 }, (_, index) => ({ id: id + BigInt(index), label: 'Ä😀', confidence: 0.5 })),
    prompts: { TEST: 'é'.repeat(10_000), SYSTEM: 'Be brief' },
    state,
    complete: ({ prompt }) => `echo ${prompt}`,
    fetch: (url, init) => Response.json({ url, ...init, signal: undefined }, { status: 201, headers: { 'x-id': '7' } }),
  })
  const output = await runOnce(
    t,
    `const rows = await context.detections.list()
    await context.state.set('last', rows.at(-1).id)
    const response = await context.fetch('http://127.0.0.1/a', { method: 'POST', body: 'b', signal: context.signal })
    context.log.warn({ rows: rows.length }, 'seen')
    console.log('plain', { a: 1n }, undefined)
    return {
      plain: [context.runId, context.agentConfig, context.upstream('policy'), context.upstream('constructor') ?? null],
      rows: [rows.length, rows[0], await context.state.get('last'), (await context.detections.list({ limit: 2 })).length],
      summary: (await context.detections.summary()).by_class[0].count,
      prompts: [context.prompt().length, context.prompt('SYSTEM')],
      model: [context.llm.available, await context.llm.complete({ prompt: 'hi' })],
      http: [response.ok, response.status, response.headers.get('X-Id'), await response.json()],
    }`,
    context,
  )
  t.strictSame(output, {
    plain: ['line/1 \u2028\n', { limit: 3 }, { violations: [] }, null],
    rows: [2500, { id, label: 'Ä😀', confidence: 0.5 }, id + 2499n, 2],
    summary: 2500,
    prompts: [10_000, 'Be brief'],
    model: [true, 'echo hi'],
    http: [true, 201, '7', { url: 'http://127.0.0.1/a', method: 'POST', body: 'b' }],
  })
  t.strictSame(context.logs, [
    { level: 'warn', message: 'seen', fields: { data: '{"rows":2500}' } },
    { level: 'info', message: 'plain {"a":"1"} undefined' },
  ])
})

t.test('the documented globals work in a plugin, and no Node.js global exists', async (t) => {
  const output = await runOnce(
    t,
    `let ticks = 0
    clearTimeout(setTimeout(() => (ticks = 100)))
    await new Promise((resolve) => { const id = setInterval(() => ++ticks === 3 && resolve(clearInterval(id)), 1) })
    const url = new URL('../b?x=1 2', 'https://EXAMPLE.com:443/a/c')
    const names = ['process', 'require', 'fetch', 'Buffer', 'WebAssembly', 'SharedArrayBuffer']
    return {
      ticks,
      url: [url.href, url.searchParams.get('x'), URL.canParse('nonsense')],
      text: [new TextEncoder().encode('ä😀').length, new TextDecoder().decode(new Uint8Array([195, 164])), atob(btoa('a'))],
      clone: structuredClone(new Map([[1, new Date(5)]])).get(1).getTime(),
      uuid: /^[0-9a-f-]{36}$/.test(crypto.randomUUID()),
      present: names.filter((name) => name in globalThis),
      throughFunctions: [context.prompt, console.log, setTimeout].map((it) => it.constructor('return typeof process')()),
    }`,
  )
  t.strictSame(output, {
    ticks: 3,
    url: ['https://example.com/b?x=1%202', '1 2', false],
    text: [6, 'ä', 'a'],
    clone: 5,
    uuid: true,
    present: [],
    throughFunctions: ['undefined', 'undefined', 'undefined'],
  })
  t.equal(
    (await buildProgram('export const run = () => ({})')).prelude,
    '',
    'a plugin that uses no web global has no prelude',
  )
})

t.test('context.fetch accepts headers as an object, a Map or a list of pairs', async (t) => {
  const output = await runOnce(
    t,
    `const pairs = [['x-key', 'k']]
    const send = async (headers) => (await context.fetch('http://127.0.0.1/', { headers })).json()
    return { sent: await Promise.all([Object.fromEntries(pairs), new Map(pairs), pairs].map(send)) }`,
    testContext({ fetch: (_url, init) => Response.json(init.headers) }),
  )
  t.strictSame(output, { sent: [{ 'x-key': 'k' }, { 'x-key': 'k' }, { 'x-key': 'k' }] })
})

t.test('getRandomValues fills only the passed view, up to 65,536 bytes', async (t) => {
  const output = await runOnce(
    t,
    `const whole = new Uint32Array(12)
    const view = whole.subarray(4, 8)
    const errorMessage = (() => { try { crypto.getRandomValues(new Uint8Array(65_537)) } catch (error) { return error.message } })()
    return {
      same: crypto.getRandomValues(view) === view,
      filled: [...new BigUint64Array(whole.buffer)].map(Boolean),
      values: new Set(crypto.getRandomValues(new Uint8Array(65_536))).size,
      errorMessage,
    }`,
  )
  t.strictSame(output, {
    same: true,
    filled: [false, false, true, true, false, false],
    values: 256,
    errorMessage: 'crypto.getRandomValues fills at most 65536 bytes at a time',
  })
})

t.test('a plugin bug fails its own call, but not concurrent or later calls', async (t) => {
  const sandbox = await createSandbox(t, createBuggySource('context.runId'), { timeoutSeconds: 3 })
  for (const [bug, [, failure]] of Object.entries(BUGS)) {
    const deadline = new AbortController()
    const before = sandbox.run(testContext({ agentConfig: { waitMs: 100 } }))
    const faultyCall = sandbox.run(testContext({ runId: bug, signal: deadline.signal })).catch((error: Error) => error)
    const after = sandbox.run(testContext())
    t.strictSame(await Promise.all([before, after]), [{ fine: true }, { fine: true }], `${bug}: the others`)
    if (failure === 'timeout') deadline.abort(new Error('too late'))
    const expected =
      failure === 'timeout' ? /too late/ : new RegExp(`^The plugin sample@1.0.0 .*${failure.source}`, 's')
    t.match((await faultyCall).message, expected, bug)
    t.strictSame(await sandbox.run(testContext()), { fine: true }, `${bug}: the next`)
  }
  await waitUntil(() => sandbox.health.processes === 1)
  t.equal(sandbox.health.failures, Object.keys(BUGS).length)
})

t.test('a faulty timer from a finished call does not fail the next call', async (t) => {
  const sandbox = await createSandbox(
    t,
    `let leakedTimer, nextHasStarted
    export async function run({ runId }) {
      if (runId === 'next') {
        nextHasStarted = true
        while (leakedTimer) await new Promise((resolve) => setTimeout(resolve, 5))
        return {}
      }
      leakedTimer = setInterval(() => {
        if (!nextHasStarted) return
        leakedTimer = clearInterval(leakedTimer)
        if (runId === 'loop') for (;;);
        throw new Error('late')
      }, 5)
      return {}
    }`,
    // A healthy call that holds the thread for a tenth of this loses its process too.
    { timeoutSeconds: 60 },
  )
  for (const runId of ['throw', 'loop']) {
    await sandbox.run(testContext({ runId }))
    t.strictSame(await sandbox.run(testContext({ runId: 'next' })), {}, runId)
  }
  t.match(sandbox.health, { failures: 0, restarts: 2, lastError: /kept computing outside any call/ })
})

t.test('a process crash fails only the call that caused it, with a one-line message', async (t) => {
  const sandbox = await createSandbox(
    t,
    `let leakedTimer, nextHasStarted
    const crash = () => 'x'.repeat(2 ** 28).split('')
    export async function run({ runId }) {
      if (runId === 'crash') crash()
      if (runId === 'leave') return { timer: (leakedTimer = setInterval(() => nextHasStarted && crash(), 5)) }
      nextHasStarted = true
      while (leakedTimer) await new Promise((resolve) => setTimeout(resolve, 5))
      return {}
    }`,
    { timeoutSeconds: 600 },
  )
  await sandbox.run(testContext({ runId: 'leave' }))
  t.strictSame(await sandbox.run(testContext()), {})
  await sandbox.run(testContext())
  await t.rejects(sandbox.run(testContext({ runId: 'crash' })), {
    message: /^The plugin sample@1.0.0 crashed its sandbox \(SIG\w+: .{1,200}invalid size.{1,100}\)$/,
  })
})

t.test('a call that starts while the module is loading keeps its call id', async (t) => {
  const source = `await new Promise((resolve) => setTimeout(resolve, 50))
    export async function run() {
      await new Promise((resolve) => setTimeout(resolve))
      for (const until = Date.now() + 500; Date.now() < until; );
      return {}
    }`
  const sandbox = await createSandbox(t, source, { timeoutSeconds: 1 })
  t.strictSame(await sandbox.run(testContext()), {})
  t.equal(sandbox.health.restarts, 0)
})

t.test('a call that computes in slices does not starve the large responses of another call', async (t) => {
  const sandbox = await createSandbox(
    t,
    `let fetched
    export async function run({ runId, fetch }) {
      if (runId === 'fetch') return { responses: (fetched = await Promise.all([...'12345678'].map((url) => fetch(url)))).length }
      let slices = 0
      for (; !fetched; slices++) {
        for (const until = Date.now() + 200; Date.now() < until; );
        await new Promise((resolve) => setTimeout(resolve))
      }
      return { slices }
    }`,
    { timeoutSeconds: 600 },
  )
  const fetch = () => new Response('x'.repeat(4e6))
  const [{ slices }] = await Promise.all(
    [testContext(), testContext({ runId: 'fetch', fetch })].map((it) => sandbox.run(it)),
  )
  t.ok(slices < 60, `${String(slices)} slices, where one pipe buffer per slice would take about 190`)
})

t.test('a finalizer can be registered, and never runs', async (t) => {
  const body = `let finalized = false
    const registry = new FinalizationRegistry(() => (finalized = true))
    for (const until = Date.now() + 2500; Date.now() < until; ) {
      registry.register(Array(1e6).fill(0.5), 0)
      await new Promise((resolve) => setTimeout(resolve, 10))
    }
    return { finalized, unregistered: registry.unregister({}) }`
  t.strictSame(await runOnce(t, body), { finalized: false, unregistered: false })
})

t.test('a plugin can recurse deeply, and call the host at its stack limit', async (t) => {
  const body = `function descend(depth) {
      try { return descend(depth + 1) } catch { return { deep: depth > 50_000, prompt: context.prompt() } }
    }
    return descend(0)`
  t.strictSame(await runOnce(t, body, testContext({ prompts: { TEST: 'text' } })), { deep: true, prompt: 'text' })
})

t.test("a stack trace points into the author's source", async (t) => {
  const source = `interface Unused { a: 1 }\n\nfunction inner(): never {\n  throw new Error('deep')\n}\nexport const run = () => inner()`
  const context = testContext()
  await t.rejects((await createSandbox(t, source)).run(context), {
    name: 'PluginError',
    message: 'The plugin sample@1.0.0 threw Error: deep, at inner (index.ts:4:9)',
  })
  t.match(context.logs, [{ level: 'error', message: /inner \(index\.ts:4:9\)\n.*index\.ts:6:26/ }])
})

t.test('a host error that a plugin rethrows keeps its type and retryable flag', async (t) => {
  const fetch = () => Promise.reject(new AndonError('FetchError', 'refused', { retryable: true }))
  await t.rejects(runOnce(t, `await context.fetch('x')`, testContext({ fetch })), {
    name: 'FetchError',
    retryable: true,
    message: /sample@1.0.0 threw FetchError: refused, at .*index\.ts:1/,
  })
  const forged = `throw Object.assign(new Error('x'), { name: 'FetchError', retryable: true })`
  await t.rejects(runOnce(t, forged), { name: 'PluginError', retryable: false })
})

t.test('a secret is masked in logs, errors and results', async (t) => {
  const secrets = { TOKEN: 'to"ken/123' }
  const sandbox = await createSandbox(
    t,
    `let token
    export function run({ secret, log, runId }) {
      token ??= secret('TOKEN')
      log.info({ token }, 'url?t=' + encodeURIComponent(token))
      if (runId === 'throw') throw new Error('bad ' + token)
      return { [token]: ['Bearer ' + token], length: token.length }
    }`,
  )
  t.strictSame(await sandbox.run(testContext({ secrets })), { '[secret]': ['Bearer [secret]'], length: 10 })
  const later = testContext({ runId: 'throw' })
  await t.rejects(sandbox.run(later), { message: /bad \[secret]/ })
  t.match(later.logs[0], { message: 'url?t=[secret]', fields: { data: '{"token":"[secret]"}' } })
  t.notMatch(JSON.stringify([later.logs, sandbox.health]), /123/)
})

t.test('a secret that contains another secret is masked completely', async (t) => {
  const secrets = { LOGIN: 'line-7', PASSWORD: 'line-7-hunter2' }
  const body = `return { sent: context.secret('LOGIN') + ':' + context.secret('PASSWORD') }`
  t.strictSame(await runOnce(t, body, testContext({ secrets })), { sent: '[secret]:[secret]' })
})

t.test("aborting a fetch with the plugin's own signal frees its concurrency slot", async (t) => {
  const signals: AbortSignal[] = []
  const fetch = (url, { signal }) => {
    signals.push(signal)
    if (url === 'quick') return new Response('answered')
    return new Promise<never>((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)))
  }
  const body = `const attempt = (url, { signal }) => context.fetch(url, { signal }).then((it) => it.text(), (error) => error.name)
    const outcomes = []
    let controller
    for (let i = 0; i < 9; i++) {
      const slow = attempt('slow', (controller = new AbortController()))
      await context.detections.summary()
      controller.abort()
      outcomes.push(await slow)
    }
    return { outcomes: [...outcomes, await attempt('quick', controller), await attempt('quick', new AbortController())] }`
  const { outcomes } = await runOnce(t, body, testContext({ fetch, signal: AbortSignal.timeout(120_000) }))
  t.strictSame(outcomes, [...Array(10).fill('AbortError'), 'answered'])
  t.equal(signals.length, 10, 'a request whose signal was aborted before is not sent')
})

t.test('excess log lines are dropped, and excess concurrent requests are queued', async (t) => {
  const context = testContext()
  const body = `for (let i = 0; i < 1100; i++) console.log('x'.repeat(i ? 1 : 1e5))
    return { answers: (await Promise.all(Array.from({ length: 900 }, () => context.detections.summary()))).length }`
  t.strictSame(await runOnce(t, body, context), { answers: 900 })
  t.strictSame([context.logs.length, context.logs[0]!.message.length], [1001, 8192])
  t.match(context.logs.at(-1), { level: 'warn', message: /further lines are dropped/ })
})

t.test('calls share module state unless freshContext is set', async (t) => {
  const source = `let calls = await Promise.resolve(0)
    export default { run: async ({ detections }) => (await detections.summary(), { calls: ++calls }) }`
  for (const [freshContext, expected] of [
    [false, [1, 2, 3]],
    [true, [1, 1, 1]],
  ] as const) {
    const sandbox = await createSandbox(t, source, { freshContext })
    t.equal(sandbox.health.processes, 0, 'no process before the first call')
    const outputs = await Promise.all([1, 2, 3].map(() => sandbox.run(testContext())))
    t.strictSame(
      outputs.map(({ calls }) => calls),
      expected,
    )
  }
})

t.test('a fresh context is freed after its call', async (t) => {
  const source = 'globalThis.table = Array(2 ** 20).fill(0.5); export const run = () => ({ size: table.length })'
  const sandbox = await createSandbox(t, source, { freshContext: true })
  for (let call = 0; call < 80; call++) await sandbox.run(testContext())
  t.match(sandbox.health, { calls: 80, failures: 0, restarts: 0 })
})

t.test('context.signal aborts in the plugin when the host aborts the call', async (t) => {
  const abort = new AbortController()
  const sandbox = await createSandbox(
    t,
    `let wasAborted = false
    export async function run({ signal, runId, log }) {
      if (runId === 'observer') {
        while (!wasAborted) await new Promise((resolve) => setTimeout(resolve, 5))
        return { wasAborted }
      }
      signal.addEventListener('abort', () => (wasAborted = signal.aborted))
      log.info('waiting')
      await new Promise(() => {})
    }`,
  )
  const context = testContext({ signal: abort.signal })
  const observer = sandbox.run(testContext({ runId: 'observer' }))
  const aborted = t.rejects(sandbox.run(context), { name: 'AbortError' })
  await waitUntil(() => context.logs.length > 0)
  abort.abort()
  await aborted
  t.strictSame(await observer, { wasAborted: true })
  await waitUntil(() => sandbox.health.processes === 0)
})

t.test('an unusual thrown value or a modified prototype fails the call with PluginError', async (t) => {
  const bodies = [
    `throw null`,
    `throw Object.assign(new Error(), { name: 1, message: { toString: 1 }, stack: 5 })`,
    `throw new Error('x'.repeat(1e7))`,
    `Promise.reject(Symbol('odd')); return {}`,
    `return { toJSON: () => 5 }`,
    `let deep = {}; for (let i = 0; i < 70; i++) deep = { deep }; return deep`,
    `Array.prototype.toJSON = () => null; throw new Error('unsendable')`,
    `Array.prototype.toJSON = () => ({ 0: { toString: 1, valueOf: 1 } }); await context.detections.summary()`,
  ]
  for (const body of bodies) await t.rejects(runOnce(t, body), { name: 'PluginError' }, body)
})

t.test('pending requests are limited in size, and are aborted when their call ends', async (t) => {
  const signals: AbortSignal[] = []
  const state = new Map<string, string>()
  const fetch = (_url, { signal }) => new Promise<never>(() => signals.push(signal))
  const floodingBody = `const body = 'x'.repeat(3e6); for (;;) context.fetch('', { body })`
  await t.rejects(runOnce(t, floodingBody, testContext({ fetch })), { message: /flooded the host/ })
  const unawaitedBody = `context.fetch(''); await context.detections.summary(); context.state.set('a', 1); return {}`
  await runOnce(t, unawaitedBody, testContext({ fetch, state }))
  await waitUntil(() => state.has('a'))
  t.strictSame(
    signals.map(({ aborted }) => aborted),
    Array(6).fill(true),
  )
})

t.test('an idle process ends, and the next call starts another', async (t) => {
  t.intercept(PLUGIN_LIMITS, 'idleSeconds', { value: 0.05 })
  const sandbox = await createSandbox(t, 'let calls = 0; export const run = () => ({ calls: ++calls })')
  await sandbox.run(testContext())
  await waitUntil(() => sandbox.health.state === 'idle')
  t.strictSame(await sandbox.run(testContext()), { calls: 1 })
})

t.test('the isolated-vm in use has the fix that forbids JavaScript during a copy', async (t) => {
  // The restriction applies in the isolates that run plugins, not in Node's default isolate.
  const isolateCode = `
    let ran = false
    try { new $0.ExternalCopy({ get field() { ran = true } }) } catch {}
    return ran + ' ' + new $0.ExternalCopy({ field: 1 }).copy().field`
  const script = `
    const { ivm } = require(process.argv[1])
    console.log(new ivm.Isolate().createContextSync().evalClosureSync(${JSON.stringify(isolateCode)}, [ivm]))`
  const env = { NODE_OPTIONS: '' }
  t.equal(
    execFileSync(process.execPath, ['--no-node-snapshot', '-e', script, findAddonPath()], { env }).toString(),
    'false 1\n',
  )
})

t.test('JavaScript cannot open a TCP connection under the flags of the sandbox process or its worker', async (t) => {
  let connectionCount = 0
  const server = createServer((socket) => {
    connectionCount += 1
    socket.end()
  })
  await listenOnReservedPort(server)
  t.teardown(() => void server.close())

  const child = spawnChild(1000)
  child.process.kill('SIGKILL')
  await child.ended
  const { spawnargs } = child.process
  const processFlags = spawnargs.slice(1, -2)
  const workerFlags = JSON.parse(spawnargs.at(-1)).workerFlags
  const script = `
    require('node:net').connect(${server.address().port}, '127.0.0.1')
      .on('connect', () => console.log('connected'))
      .on('error', (error) => console.log(error.code))
      .resume()`
  const connectWithFlags = async (flags) => (await startNode([...flags, '-e', script]).exited).stdout

  t.equal(await connectWithFlags(processFlags), 'ERR_ACCESS_DENIED\n')
  t.equal(await connectWithFlags(workerFlags), 'ERR_ACCESS_DENIED\n')
  t.equal(await connectWithFlags([...processFlags, '--allow-net']), 'connected\n', 'control: the server is reachable')
  t.equal(connectionCount, 1, 'only the control connected')
})

t.test('a result that violates outputSchema fails the call', async (t) => {
  const outputSchema = { type: 'object', required: ['code'], properties: { code: { type: 'string', minLength: 2 } } }
  const sandbox = await createSandbox(t, 'export const run = ({ agentConfig }) => agentConfig', {
    outputSchema,
  } as never)
  t.strictSame(await sandbox.run(testContext({ agentConfig: { code: 'ab' } })), { code: 'ab' })
  await t.rejects(sandbox.run(testContext({ agentConfig: { code: 5 } })), {
    message: /outputSchema: \/code must be string/,
  })
})

t.test('a plugin that fails to start 5 times in a minute is not started again in that minute', async (t) => {
  const sandbox = await createSandbox(t, `throw new Error('at load'); export const run = () => ({})`)
  for (let start = 0; start < 5; start++) {
    await t.rejects(sandbox.run(testContext()), {
      message: /failed to start: it threw Error: at load, at .*index\.ts:1:7/,
    })
  }
  await t.rejects(sandbox.run(testContext()), { message: /failed to start 5 times within a minute.*at load/ })
  await t.rejects((await createSandbox(t, 'export const ran = 1')).verifyLoad(), {
    message: /does not export a function named run/,
  })
})

t.test(
  'a sandbox process has no environment, and exits with its host even in an infinite loop',
  { skip: process.platform !== 'linux' },
  async (t) => {
    const program = await buildProgram(`export function run({ log }) { log.info('looping'); for (;;); }`)
    const script = `
    import { testContext } from 'andon/sdk'
    import { Sandbox } from '${import.meta.resolve('../../plugins/sandbox/sandbox.ts')}'
    const sandbox = new Sandbox({ label: 'loop', program: ${JSON.stringify(program)} })
    await sandbox.run({ ...testContext(), log: { info: console.log } })`
    const host = spawn(process.execPath, ['--input-type=module', '-e', script], { env: { HOST_ONLY: 'x' } })
    await once(host.stdout, 'data')
    const child = readFileSync(`/proc/${host.pid}/task/${host.pid}/children`, 'utf8').trim()
    t.equal(readFileSync(`/proc/${child}/environ`, 'utf8'), '')
    t.match(readFileSync(`/proc/${child}/cmdline`, 'utf8'), /--permission/)
    t.match(readlinkSync(`/proc/${child}/cwd`), /plugins\/sandbox$/, 'its threads may read their working directory')
    host.kill('SIGKILL')
    const isRunning = () => {
      try {
        return !/^State:\s+Z/m.test(readFileSync(`/proc/${child}/status`, 'utf8'))
      } catch {
        return false
      }
    }
    await waitUntil(() => !isRunning())
  },
)
