import assert from 'node:assert/strict'
import { mkdtempSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { simulateRows, startFastStorage } from '../targets/production-line.ts'
import { startServe } from '../harness/child.ts'
import { createScope } from '../harness/scope.ts'
import type { Suite } from '../harness/suite.ts'

/** Starts a new host for each round, so that its peak memory is due to this batch. */
const createTarget = (length: number, inline: boolean) => async (directory: string) => {
  const scope = createScope()
  const STORAGE_SERVICE_URL = await startFastStorage(scope, length)
  const body = Buffer.from(JSON.stringify(inline ? { detections: simulateRows(length) } : { min_id: 0 }))
  async function measure() {
    const host = await startServe(scope, mkdtempSync(join(directory, 'round-')), { STORAGE_SERVICE_URL })
    const post = { method: 'POST', headers: { 'content-type': 'application/json' }, body }
    const [idleMib, start] = [host.getMemoryMib('VmRSS'), performance.now()]
    const batch = { ms: 0 }
    const response = fetch(`${host.url}/agents/run?wait=true`, post).finally(
      () => (batch.ms = performance.now() - start),
    )
    let slowestMs = 0
    for (; batch.ms === 0; await sleep(5)) {
      const requestStart = performance.now()
      await (await fetch(`${host.url}/health`)).text()
      slowestMs = Math.max(slowestMs, performance.now() - requestStart)
    }
    assert.equal((await (await response).json()).analysis.total_detections, length)
    const growthMib = host.getMemoryMib('VmHWM') - idleMib
    await host.stop()
    return { ms: batch.ms, 'MiB above idle': growthMib, 'slowest /health ms': slowestMs }
  }
  return { measure, close: scope.close }
}

const INPUT_KINDS = ['from storage', 'inline']

export default {
  description: 'one large batch over REST, while /health is polled (it should respond within 100 ms)',
  targets: Object.fromEntries(
    INPUT_KINDS.flatMap((inputKind) => [
      [`20,000 ${inputKind}`, createTarget(20_000, inputKind === 'inline')],
      [`200,000 ${inputKind}`, createTarget(200_000, inputKind === 'inline')],
    ]),
  ),
  ratios: INPUT_KINDS.flatMap((inputKind) =>
    ['ms', 'MiB above idle'].map((metric) => ({
      metric,
      numerator: `200,000 ${inputKind}`,
      denominator: `20,000 ${inputKind}`,
      maximum: 12,
    })),
  ),
} satisfies Suite
