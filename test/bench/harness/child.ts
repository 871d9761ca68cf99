import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { openSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { reservePort } from '../../support/ports.ts'
import type { Scope } from './scope.ts'

export const CLI_PATH = join(import.meta.dirname, '../../../dist/command/andon.js')

/** Spawns a Node.js program that logs to a file in `directory`. Its memory and CPU time are read from `/proc`. */
export function startChild(scope: Scope, directory: string, args: string[], env: object = {}) {
  const log = openSync(join(directory, 'log'), 'a')
  const profiling = process.execArgv.filter((flag) => flag.startsWith('--cpu-prof'))
  const child = spawn(process.execPath, [...profiling, ...args], {
    cwd: directory,
    env: { PATH: process.env.PATH, HOME: directory, ...env },
    stdio: ['ignore', log, log],
  })
  const kill = () => child.kill()
  process.on('exit', kill)
  const exited = once(child, 'exit').then(() => process.off('exit', kill))
  const stop = () => (kill(), exited)
  scope.teardown(stop)
  const readProcFile = (file: string) => readFileSync(`/proc/${child.pid}/${file}`, 'utf8')
  return {
    stop,
    getMemoryMib: (field: 'VmRSS' | 'VmHWM') =>
      Number(readProcFile('status').split(`${field}:`)[1].match(/\d+/)[0]) / 1024,
    getCpuMicroseconds() {
      const [user, system] = readProcFile('stat').split(') ')[1].split(' ').slice(11)
      return (Number(user) + Number(system)) * 10_000
    },
    async waitUntil(predicate: () => unknown) {
      while (!(await (async () => predicate())().catch(() => false))) {
        if (child.exitCode !== null) throw new Error(readFileSync(join(directory, 'log'), 'utf8'))
        await sleep(5)
      }
    },
  }
}

/** Spawns `andon serve` with default settings on reserved ports, and resolves once `/health` responds. */
export async function startServe(scope: Scope, directory: string, env: object = {}) {
  const ports = { PORT: await reservePort(), MQTT_PORT: await reservePort(), ...env }
  const url = `http://127.0.0.1:${ports.PORT}`
  const start = performance.now()
  const child = startChild(scope, directory, [CLI_PATH, 'serve'], { DATA_DIR: join(directory, 'data'), ...ports })
  await child.waitUntil(async () => (await fetch(`${url}/health`)).ok)
  return { ...child, url, mqtt: `mqtt://127.0.0.1:${ports.MQTT_PORT}`, startMs: performance.now() - start }
}
