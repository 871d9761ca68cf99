import { setTimeout as sleep } from 'node:timers/promises'
import { reservePort } from '../../support/ports.ts'
import { startChild, startServe } from '../harness/child.ts'
import { createScope } from '../harness/scope.ts'
import type { Suite } from '../harness/suite.ts'

async function startBareServer(scope, directory: string) {
  const [port, start] = [await reservePort(), performance.now()]
  const program = `http.createServer((_, response) => response.end()).listen(${port}, '127.0.0.1')`
  const child = startChild(scope, directory, ['--eval', program])
  await child.waitUntil(() => fetch(`http://127.0.0.1:${port}`))
  return { ...child, startMs: performance.now() - start }
}

const createTarget = (start) => async (directory: string) => ({
  async measure() {
    const scope = createScope()
    const { startMs, getMemoryMib } = await start(scope, directory)
    await sleep(2000)
    const measurements = { 'ms to /health': startMs, 'idle MB': getMemoryMib('VmRSS') * 1.048576 }
    await scope.close()
    return measurements
  },
})

export default {
  description:
    'andon serve at default settings: its first response (600 ms at most), and its memory 2 s later (110 MB)',
  targets: { Andon: createTarget(startServe), 'a bare Node.js server': createTarget(startBareServer) },
} satisfies Suite
