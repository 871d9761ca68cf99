import { fork } from 'node:child_process'
import { once } from 'node:events'
import type { BenchmarkTarget } from './suite.ts'

const WORKER = new URL('worker.ts', import.meta.url)

/** Starts a target in its own process, so that targets share neither heap nor compiled code. */
export async function startTargetProcess(
  suite: string,
  name: string,
  directory: string,
): Promise<Required<BenchmarkTarget>> {
  // The caller's environment could change a target's settings, or enable another product's tracing service.
  const env = { PATH: process.env.PATH, HOME: process.env.HOME }
  const profileDirectory = process.env.BENCH_PROFILE_DIR
  const profiling = profileDirectory ? ['--cpu-prof', `--cpu-prof-dir=${profileDirectory}/${suite}/${name}`] : []
  const child = fork(WORKER, [suite, name, directory], { env, execArgv: [...process.execArgv, ...profiling] })
  const exited = once(child, 'exit')
  const failed = exited.then(() => Promise.reject(new Error(`"${name}" of the suite "${suite}" failed`)))
  const receiveMessage = async () => (await Promise.race([once(child, 'message'), failed]))[0]

  await receiveMessage()
  return {
    measure() {
      child.send('measure')
      return receiveMessage()
    },
    async close() {
      if (child.connected) child.send('close')
      await exited
    },
  }
}
