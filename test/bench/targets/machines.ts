import assert from 'node:assert/strict'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { GRAPH } from './workload.ts'

/** Runs Andon's XState machines without store, agents or results, which is the engine's maximum throughput. */
export async function startMachines() {
  const { createActor, toPromise } = await import('xstate')
  const { runMachine } = await import('../../../machines/run.ts')
  const { disableAllocationSitePretenuring } = await import('../../../host/engine/v8-flags.ts')
  disableAllocationSitePretenuring()
  const registry = new Map(Object.entries(GRAPH).map(([name, dependsOn]) => [name, { name, dependsOn, retries: 0 }]))

  async function run() {
    let callCount = 0
    const callAgent = async () => ++callCount
    const plan = { registry, completedAgents: new Set(), concurrency: 16, getTimeoutMs: () => 30_000, callAgent }
    const input = { route: async () => plan, onStateEntered() {} }
    const actor = createActor(runMachine, { input }).start()
    actor.send({ type: 'start' })
    assert.equal((await toPromise(actor)).errors.length, 0)
    assert.equal(callCount, registry.size)
    await nextTurn()
  }
  return { run, close() {} }
}
