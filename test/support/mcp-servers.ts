import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { startNode } from './cli.ts'
import { reservePort } from './ports.ts'
import { createTempDirectory } from './temp-directory.ts'
import { waitUntil } from './wait-until.ts'

const resolvePath = (relative) => fileURLToPath(new URL(relative, import.meta.url))
const resolveServerPath = (name) => resolvePath(`../../node_modules/@modelcontextprotocol/server-${name}/dist/index.js`)
const PID_RECORDER_ARGS = ['--import', resolvePath('../fixtures/record-pid.js')]

/** Creates the `mcp-config.json` entry of a reference server: `filesystem`, `memory` or `everything`. */
export function createReferenceServerConfig(name, args = [], env = {}) {
  return { command: process.execPath, args: [resolveServerPath(name), ...args], env }
}

/** Creates the `mcp-config.json` entry of a server whose tools fail on request. */
export function createFaultyServerConfig(env = {}) {
  return { command: process.execPath, args: [resolvePath('../fixtures/faulty-mcp-server.js')], env }
}

/** Creates an `mcp-config.json` for the `files` of `startHost`. */
export const createMcpConfigFile = (mcpServers) => ({ 'mcp-config.json': JSON.stringify({ mcpServers }) })

export function isAlive(pid) {
  try {
    return process.kill(pid, 0)
  } catch {
    return false
  }
}

/** Wraps `entry` so that `listPids` returns the ids of the processes that were spawned for it, oldest first. */
export function recordPids(entry) {
  const PID_FILE = join(createTempDirectory(), 'pids')
  return {
    entry: { ...entry, args: [...PID_RECORDER_ARGS, ...entry.args], env: { ...entry.env, PID_FILE } },
    listPids: () =>
      existsSync(PID_FILE) ? readFileSync(PID_FILE, 'utf8').split('\n').filter(Boolean).map(Number) : [],
  }
}

/** Runs `server-everything` over Streamable HTTP on loopback until teardown. Pass `port` to restart it. */
export async function startHttpMcpServer(t, port?) {
  const env = { PORT: port ?? (await reservePort()) }
  const running = startNode([...PID_RECORDER_ARGS, resolveServerPath('everything'), 'streamableHttp'], { env })
  t.teardown(() => running.stop('SIGKILL'))
  const boundPort = await waitUntil(() => /loopback port (\d+)/.exec(running.output.stderr)?.[1])
  return { ...running, port: boundPort, url: `http://127.0.0.1:${boundPort}/mcp` }
}
