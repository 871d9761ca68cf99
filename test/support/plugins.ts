import { realpathSync } from 'node:fs'
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'
import processOnSpawn from 'process-on-spawn'
import { listenOnReservedPort } from './ports.ts'
import { createTempDirectory } from './temp-directory.ts'

// tap would load its own hooks into every child, and a sandbox may not read them.
processOnSpawn.removeAllListeners()

/** Creates a temporary directory with `files`, and returns its real path. An object is written as JSON. */
export function createDirectory(files: Record<string, string | object> = {}) {
  const texts = Object.entries(files).map(([name, content]) => [
    name,
    typeof content === 'string' ? content : JSON.stringify(content),
  ])
  return realpathSync(createTempDirectory(Object.fromEntries(texts)))
}

interface PluginOptions {
  version?: string
  andon?: object
  packageJson?: object
  files?: Record<string, string | object>
}

/** Creates the package `andon-plugin-<agent>`, and returns its directory. */
export function createPluginPackage(agent: string, source: string, options: PluginOptions = {}) {
  const { version = '1.0.0', andon, packageJson, files } = options
  const manifest = { apiVersion: 1, agent, entry: 'index.ts', ...andon }
  return createDirectory({
    'package.json': { name: `andon-plugin-${agent}`, version, type: 'module', andon: manifest, ...packageJson },
    'index.ts': source,
    ...files,
  })
}

/** By bug name: the body of an async function, and the pattern of the error message that it must cause. */
export const BUGS: Record<string, [body: string, failure: RegExp | 'timeout']> = {
  'endless loop': ['for (;;);', 'timeout'],
  'microtask loop': ['for (;;) await null', 'timeout'],
  'runaway regex': [`/^(a+)+$/.test('a'.repeat(60) + '!')`, 'timeout'],
  'promise that never settles': ['await new Promise(() => {})', 'timeout'],
  'giant array': ['return { length: Array(1e9).fill(0).length }', /ran out of memory/],
  'giant Map': ['const map = new Map(); for (let i = 0; ; i++) map.set(i, [i, {}])', /ran out of memory/],
  'growing array': ['const all = []; for (;;) all.push(new Array(1e5).fill(1.5))', /ran out of memory/],
  'huge strings': [`const all = []; for (;;) all.push('x'.repeat(2 ** 28).toUpperCase())`, /ran out of memory/],
  'flood of logs': [`for (;;) console.log('again')`, /flooded the log/],
  'flood of host calls': ['for (;;) context.detections.summary()', /flooded the host/],
  'stray rejection': [
    `Promise.reject(new RangeError('lost')); return {}`,
    /unhandled: RangeError: lost, at .*index\.ts/,
  ],
  'throw in a timer': [`await new Promise(() => setTimeout(() => null.x))`, /unhandled: TypeError/],
  throw: [`throw new TypeError('broken')`, /threw TypeError: broken, at .*index\.ts:\d+:\d+/],
  'endless recursion': ['const down = () => down() + 1; down()', /threw RangeError: Maximum call stack/],
  'non-object': ['return [1]', /returned Array, where run must return a plain object/],
  'cyclic result': ['const a = {}; a.a = a; return a', /not JSON: TypeError: Converting circular/],
  '30 MB result': [`return { text: 'x'.repeat(30e6) }`, /result larger than 4 MiB/],
}

/**
 * Returns the source of a plugin that triggers the bug named by `bugNameExpression`, an expression over `context`. For
 * any other name, it succeeds after `agentConfig.waitMs`.
 */
export function createBuggySource(bugNameExpression: string) {
  const cases = Object.entries(BUGS).map(([name, [body]]) => `case '${name}': { ${body}; break }`)
  return `export async function run(context) {
    switch (${bugNameExpression}) {
      ${cases.join('\n')}
    }
    await new Promise((resolve) => setTimeout(resolve, context.agentConfig.waitMs ?? 0))
    return { fine: true }
  }`
}

/** Starts a host in this process. `add` installs a plugin over REST, and `admin` is a client with the admin token. */
export async function startPluginHost(t, options = {}) {
  const { createApiClient: client, startHost } = await import('./host.ts')
  const started = await startHost(t, { ...options, settings: { API_TOKEN: 'admin-token', ...options.settings } })
  const admin = client(started.url, { authorization: 'Bearer admin-token' })
  async function add(spec: string) {
    const { status, body } = await admin.post('/api/plugins', { spec, approve: true })
    if (status !== 201) throw new Error(body.detail)
    return body
  }
  return { ...started, admin, add }
}

/** Starts an HTTP server on loopback that records its requests and their bodies. */
export async function startServer(t, respond = (_request, response): unknown => response.end('{}')) {
  const requests = []
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request
    requests.push({ method, url, headers, body: await text(request) })
    respond(request, response)
  })
  await listenOnReservedPort(server)
  const stop = () => server.close().closeAllConnections()
  t.teardown(stop)
  const { port } = server.address()
  return { port, endpoint: `127.0.0.1:${port}`, url: `http://127.0.0.1:${port}`, requests, stop }
}
