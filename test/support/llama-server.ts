import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { noiseModel } from './noise-model.ts'
import { reservePort } from './ports.ts'

const NOT_INSTALLED_MESSAGE =
  "llama-server is not on PATH or in LLAMA_SERVER (conda-forge has it, as 'llama.cpp=*=cpu*')"

const executablePath =
  process.env.LLAMA_SERVER ||
  (process.env.PATH ?? '')
    .split(delimiter)
    .map((directory) => join(directory, 'llama-server'))
    .find((path) => existsSync(path))

/** Options for a test that needs llama.cpp. Without it the test is skipped, except in CI, where it fails. */
export const needsLlamaServer = { skip: executablePath || process.env.CI === 'true' ? false : NOT_INSTALLED_MESSAGE }

/** Serves the noise model on loopback until teardown, and returns the host settings for it. */
export async function startLlamaServer(t: { teardown(cleanUp: () => unknown): void }, flags: string[]) {
  if (!executablePath) throw new Error(NOT_INSTALLED_MESSAGE)
  const directory = mkdtempSync(join(tmpdir(), 'andon-llama-'))
  const file = join(directory, 'noise.gguf')
  writeFileSync(file, noiseModel)
  const port = await reservePort()
  const options = [
    '-m',
    file,
    '--host',
    '127.0.0.1',
    '--port',
    `${port}`,
    '-c',
    '32768',
    '-np',
    '4',
    '-t',
    '1',
    '--offline',
  ]
  const server = spawn(executablePath, [...options, ...flags], { stdio: 'ignore' })
  await once(server, 'spawn')
  // A test that times out gets no teardown.
  process.once('exit', () => server.kill('SIGKILL'))
  const exited = once(server, 'exit')
  t.teardown(async () => {
    server.kill('SIGKILL')
    await exited
    rmSync(directory, { recursive: true })
  })

  const url = `http://127.0.0.1:${port}`
  while (!(await fetch(`${url}/health`).catch(() => undefined))?.ok) {
    if (server.exitCode !== null || server.signalCode) throw new Error('llama-server exited before it was ready')
    await sleep(100)
  }
  return { LLM_MODE: 'llm', LLM_BASE_URL: `${url}/v1`, LLM_MODEL_NAME: 'noise' }
}
