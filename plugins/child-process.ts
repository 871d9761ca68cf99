import type { ChildProcessWithoutNullStreams } from 'node:child_process'
import { existsSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { spawn } from 'cross-spawn'

/** The only variables that a child inherits. The host's environment also holds the API token and the model's key. */
const INHERITED_VARIABLES = new RegExp(
  '^(PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_ALL|TZ|TMPDIR|' +
    'PATHEXT|COMSPEC|SYSTEMROOT|SYSTEMDRIVE|TEMP|USERNAME|USERPROFILE|APPDATA|LOCALAPPDATA|PROGRAMFILES)$',
  'i',
)
const GRACE_MS = 1000
const HAS_PROCESS_GROUPS = process.platform !== 'win32'

export interface SpawnOptions {
  command: string
  args: readonly string[]
  env?: Readonly<Record<string, string>>
  cwd?: string
}

/** Runs a command without a shell, in its own process group: killing only `npx` would orphan its children. */
export class ProcessGroup {
  readonly process: ChildProcessWithoutNullStreams
  /** Resolves to the exit reason once the whole group has exited and its output has been read. */
  readonly ended: Promise<string>

  constructor({ command, args, env, cwd }: SpawnOptions) {
    if (cwd !== undefined && !existsSync(cwd)) throw new Error(`The working directory ${cwd} does not exist`)
    const inherited = Object.fromEntries(Object.entries(process.env).filter(([name]) => INHERITED_VARIABLES.test(name)))
    const options = { cwd, env: { ...inherited, ...env }, detached: HAS_PROCESS_GROUPS, windowsHide: true }
    const child = (this.process = spawn(command, args, options) as ChildProcessWithoutNullStreams)
    child.stdin.on('error', () => {})
    const outputClosed = new Promise((resolve) => child.once('close', resolve))
    this.ended = new Promise<string>((resolve) => {
      child.on('error', ({ message }) => resolve(`could not be started (${message})`))
      child.on('exit', (code, signal) => resolve(signal ? `was ended by ${signal}` : `exited with code ${code}`))
    }).then(async (exitReason) => {
      this.#sendSignal('SIGKILL')
      // A process that has left the group can keep the pipes open indefinitely.
      await Promise.race([outputClosed, sleep(GRACE_MS, undefined, { ref: false })])
      child.stdout.destroy()
      child.stderr.destroy()
      return exitReason
    })
  }

  /** Closes stdin, then sends SIGTERM, then SIGKILL. */
  async stop(): Promise<void> {
    this.process.stdin.end()
    const timers = [
      setTimeout(() => this.#sendSignal('SIGTERM'), GRACE_MS / 2),
      setTimeout(() => this.#sendSignal('SIGKILL'), GRACE_MS * 2),
    ]
    await this.ended
    timers.forEach(clearTimeout)
  }

  #sendSignal(signal: NodeJS.Signals): void {
    const { pid } = this.process
    try {
      if (pid !== undefined) process.kill(HAS_PROCESS_GROUPS ? -pid : pid, signal)
    } catch {
      // The process group has already exited.
    }
  }
}
