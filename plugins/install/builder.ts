import { fork } from 'node:child_process'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { AndonError } from '../../core/util/errors.ts'
import { resolvePackagePath } from '../../core/util/package.ts'
import { PLUGIN_LIMITS } from '../sandbox/limits.ts'
import type { BuildReply, BuildTasks } from './build-tasks.ts'

type TaskResult<Task extends keyof BuildTasks> = Awaited<ReturnType<BuildTasks[Task]>>

// Build errors are printed to a terminal, and contain file names and text from an untrusted package.
const CONTROL_CHARACTERS = /(?!\n)\p{Cc}/gu

/**
 * Runs `task` in a child process, so that the host never loads npm's libraries or esbuild, and a package that crashes
 * them cannot crash the host. Throws `InstallError`.
 * @example
 * const { manifest, program } = await runBuildTask('buildPlugin', { spec: 'andon-plugin-drift@1' })
 */
export async function runBuildTask<Task extends keyof BuildTasks>(
  task: Task,
  input: Parameters<BuildTasks[Task]>[0],
): Promise<TaskResult<Task>> {
  const { buildSeconds } = PLUGIN_LIMITS
  const tempDirectory = await mkdtemp(join(tmpdir(), 'andon-build-'))
  const child = fork(resolvePackagePath('dist/plugins/install/build-tasks.js'), {
    execArgv: [],
    serialization: 'advanced',
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    timeout: buildSeconds * 1000,
  })
  const reply = await new Promise<BuildReply<TaskResult<Task>>>((resolve) => {
    let receivedReply: BuildReply<TaskResult<Task>> | undefined
    child.on('error', ({ message }) => resolve({ errorMessage: `Cannot start the build: ${message}` }))
    child.on('message', (message: BuildReply<TaskResult<Task>>) => {
      receivedReply = message
      child.kill()
    })
    child.on('exit', (code, signal) => {
      const exitStatus = signal ?? `exit code ${code}`
      const exitReason = child.killed ? `took more than ${buildSeconds} s` : `was interrupted (${exitStatus})`
      resolve(receivedReply ?? { errorMessage: `Fetching and building the plugin ${exitReason}` })
    })
    child.send({ task, input, tempDirectory })
  })
  await rm(tempDirectory, { recursive: true, force: true, maxRetries: 3 })
  if ('errorMessage' in reply) throw new AndonError('InstallError', reply.errorMessage.replace(CONTROL_CHARACTERS, '?'))
  return reply.value
}
