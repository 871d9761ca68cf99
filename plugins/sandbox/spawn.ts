import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process'
import { realpathSync } from 'node:fs'
import { createRequire } from 'node:module'
import { dirname } from 'node:path'
import type { Writable } from 'node:stream'
import { resolvePackagePath } from '../../core/util/package.ts'
import { PLUGIN_LIMITS } from './limits.ts'
import { RESPONSE_FD, WATCHDOG_FD } from './wire.ts'

const MAX_STDERR_LENGTH = 2000
/** The start of V8's fatal out-of-memory report. Only the child's watchdog thread can then name the running call. */
const V8_OUT_OF_MEMORY_HEADER = '<--- Last few GCs --->'

const SANDBOX_DIRECTORY = resolvePackagePath('dist/plugins/sandbox/')

/** Returns `stderr` as one line, without the decoration and the native stack of V8's fatal errors. */
const summarizeStderr = (stderr: string): string =>
  stderr
    .split(/#FailureMessage|-{5}/)[0]!
    .replaceAll(/[\s#]+/g, ' ')
    .trim()

export interface ChildSetup {
  addon: string
  /** Node's flags for the thread that holds the isolate. */
  workerFlags: string[]
  /** How long the plugin may compute without a pause before the child reports it as `busy`. */
  busyThresholdMs: number
}

export interface SandboxChild {
  readonly process: ChildProcessWithoutNullStreams
  readonly responses: Writable
  /** Resolves to the exit reason once all of the process's output has been read. */
  readonly ended: Promise<string>
}

/** Starts `child.js` with no environment, no network permission, and no permission for any file but its own code. */
export function spawnChild(busyThresholdMs: number): SandboxChild {
  const addon = findAddonPath()
  const readablePaths = [SANDBOX_DIRECTORY, resolvePackagePath('package.json'), addon]
  const readFlags = readablePaths.map((path) => `--allow-fs-read=${path}`)
  const workerFlags = ['--no-warnings', '--permission', '--allow-addons', ...readFlags]
  const setup: ChildSetup = { addon, workerFlags, busyThresholdMs }
  const stackFlag = `--stack-size=${PLUGIN_LIMITS.stackBytes / 1024}`
  const flags = ['--no-node-snapshot', stackFlag, '--allow-worker', ...workerFlags]
  const child = spawn(process.execPath, [...flags, `${SANDBOX_DIRECTORY}child.js`, JSON.stringify(setup)], {
    // The permission model lets a worker thread read all of the working directory.
    cwd: SANDBOX_DIRECTORY,
    env: {},
    stdio: ['pipe', 'pipe', 'pipe', 'pipe', 'pipe'],
    windowsHide: true,
  })
  const ended = new Promise<string>((resolve) => {
    let stderr = ''
    child.on('error', (error) => resolve(error.message))
    child.on('close', (code, signal) =>
      resolve([signal ?? `exit code ${code}`, summarizeStderr(stderr)].filter(Boolean).join(': ')),
    )
    child.stderr?.setEncoding('utf8').on('data', (text: string) => {
      stderr = (stderr + text).slice(0, MAX_STDERR_LENGTH)
      if (stderr.includes(V8_OUT_OF_MEMORY_HEADER)) watchdog.write('heap')
    })
  })
  if (child.pid === undefined) throw new Error('the system refused to start a process; check its limits')
  const [responses, watchdog] = [RESPONSE_FD, WATCHDOG_FD].map((fd) => child.stdio[fd]) as [Writable, Writable]
  // A write can only fail because the process has ended, which `ended` reports.
  for (const pipe of [child.stdin, responses, watchdog]) pipe.on('error', () => {})
  return { process: child, responses, ended }
}

/** Returns the path of isolated-vm's prebuilt native library, which the sandbox process loads with `process.dlopen`. */
export function findAddonPath(): string {
  try {
    const entry = createRequire(import.meta.url).resolve('isolated-vm')
    const finder = createRequire(entry)('node-gyp-build') as { path(directory: string): string }
    return realpathSync(finder.path(dirname(entry)))
  } catch (cause) {
    const platform = `Node.js ${process.versions.node} on ${process.platform}-${process.arch}`
    throw new Error(`isolated-vm has no prebuilt library for ${platform}; run Andon on Node.js 26`, { cause })
  }
}
