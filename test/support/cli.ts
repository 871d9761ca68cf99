import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import processOnSpawn from 'process-on-spawn'
import { createApiClient, createTestSettings } from './host.ts'
import { waitUntil } from './wait-until.ts'

// tap would load its own hooks into every child, which users' processes do not have.
processOnSpawn.removeAllListeners()

export const CLI_PATH = fileURLToPath(new URL('../../dist/command/andon.js', import.meta.url))

/** Spawns Node with `args`. Its environment has only PATH and `env`. */
export function startNode(args, { env = {}, cwd, command = process.execPath } = {}) {
  const definedEntries = Object.entries(env).filter(([, value]) => value !== undefined)
  const child = spawn(command, args, { cwd, env: { PATH: process.env.PATH, ...Object.fromEntries(definedEntries) } })
  const output = { stdout: '', stderr: '' }
  child.stdout.setEncoding('utf8').on('data', (text) => (output.stdout += text))
  child.stderr.setEncoding('utf8').on('data', (text) => (output.stderr += text))
  const exited = once(child, 'close').then(([code]) => ({ code, ...output }))
  const stop = (signal = 'SIGTERM') => {
    child.kill(signal)
    return exited
  }
  return { child, output, exited, stop }
}

/** Runs `andon` until it exits, and resolves to `{code, stdout, stderr}`. */
export function runAndon(args, options) {
  return startNode([CLI_PATH, ...args], options).exited
}

/** Spawns `andon serve`, which is killed at teardown. Takes the options of `startHost`, except `modules`. */
export async function spawnHost(t, { command, args = [CLI_PATH, 'serve'], ...options } = {}) {
  const { settings, storage } = await createTestSettings(t, options)
  const running = startNode(args, { env: settings, command })
  t.teardown(() => running.stop('SIGKILL'))
  const url = await waitUntil(() => {
    if (running.child.exitCode !== null) throw new Error(`andon serve exited: ${running.output.stderr}`)
    return /listening on (\S+)/.exec(running.output.stdout)?.[1]
  })
  const mqtt = /mqtts?:\/\/[^\s,]+/.exec(running.output.stdout)?.[0]
  return { ...running, url, mqtt, settings, storage, api: createApiClient(url) }
}
