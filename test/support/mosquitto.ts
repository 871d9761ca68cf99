import { execFileSync, spawn, type ChildProcess } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir, userInfo } from 'node:os'
import { delimiter, join } from 'node:path'
import { reservePort } from './ports.ts'

const executablePath = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', '/usr/local/sbin']
  .map((directory) => join(directory, 'mosquitto'))
  .find((path) => existsSync(path))

/** Options for a test that needs Mosquitto. Without it the test is skipped, except in CI, where it fails. */
export const needsMosquitto = {
  skip: executablePath || process.env.CI === 'true' ? false : 'Mosquitto is not installed (apt-get install mosquitto)',
}

interface MosquittoOptions {
  /** Passwords by user name. Without them, anybody may connect. */
  users?: Record<string, string>
  /** More lines for mosquitto.conf. */
  config?: string[]
  /** Whether sessions survive `stop`. */
  persistent?: boolean
}

/** Starts Mosquitto on loopback, at its default limits, until the test ends. */
export async function startMosquitto(
  t: { teardown(cleanUp: () => unknown): void },
  { users, config = [], persistent = false }: MosquittoOptions = {},
) {
  if (!executablePath) throw new Error('Mosquitto is not installed (apt-get install mosquitto)')
  const directory = mkdtempSync(join(tmpdir(), 'andon-mosquitto-'))
  const port = await reservePort()
  const passwordFile = join(directory, 'passwords')
  writeFileSync(passwordFile, '', { mode: 0o600 })
  for (const user of Object.entries(users ?? {})) execFileSync('mosquitto_passwd', ['-b', passwordFile, ...user])
  const lines = [
    `user ${userInfo().username}`,
    `persistence ${persistent}`,
    `persistence_location ${directory}/`,
    `listener ${port} 127.0.0.1`,
    users ? `password_file ${passwordFile}` : 'allow_anonymous true',
    ...config,
  ]
  writeFileSync(join(directory, 'mosquitto.conf'), `${lines.join('\n')}\n`)

  let child: ChildProcess | undefined
  let log = ''
  const start = () =>
    new Promise<void>((resolve, reject) => {
      const logOffset = log.length
      child = spawn(executablePath, ['-c', join(directory, 'mosquitto.conf')], { stdio: ['ignore', 'ignore', 'pipe'] })
      child.on('error', reject).on('close', () => reject(new Error(`Mosquitto exited:\n${log.slice(logOffset)}`)))
      child.stderr!.on('data', (text) => {
        log += text
        if (/mosquitto version \S+ running/.test(log.slice(logOffset))) resolve()
      })
    })
  const stop = async (signal: NodeJS.Signals = 'SIGTERM') => {
    const running = child
    if (!running?.kill(signal)) return
    // Mosquitto ignores a SIGTERM that arrives just as it logs that it is running.
    const killInterval = setInterval(() => running.kill(signal), 500)
    await once(running, 'close')
    clearInterval(killInterval)
  }
  t.teardown(async () => {
    await stop('SIGKILL')
    rmSync(directory, { recursive: true, force: true })
  })

  await start()
  const env = { MQTT_DISABLED: 'false', MQTT_HOST: '127.0.0.1', MQTT_PORT: String(port) }
  return { port, url: `mqtt://127.0.0.1:${port}`, env, start, stop, pid: () => child!.pid!, log: () => log }
}

/** Starts Mosquitto with docker/mosquitto.conf. Only the listener and the data directory are replaced. */
export function startShippedMosquitto(t: Parameters<typeof startMosquitto>[0]) {
  const lines = readFileSync(new URL('../../docker/mosquitto.conf', import.meta.url), 'utf8').split('\n')
  return startMosquitto(t, { config: lines.filter((line) => !/^(listener|persistence_location) /.test(line)) })
}
