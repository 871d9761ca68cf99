import assert from 'node:assert/strict'
import { measureThroughput, type Load } from '../harness/measure.ts'
import type { BenchmarkTarget } from '../harness/suite.ts'

/** The dependencies of each agent in the default registry. */
export const GRAPH = { policy: [], analysis: [], evidence: [], ticketing: ['policy', 'analysis'] }

/** A critical batch, so that it is routed to every agent. */
export const DETECTIONS = [{ label: 'Rupture', confidence: 0.93 }]

/** Returns a trivial agent's output, which identifies its run and counts the upstream outputs of that run. */
export function createTrivialOutput(runId: string, upstream: readonly { run?: unknown }[]) {
  return { run: runId, inputs: upstream.filter((output) => output?.run === runId).length }
}

export function checkOutputs(
  runId: string,
  outputs: Record<string, { run?: unknown; inputs?: unknown }>,
  graph = GRAPH,
) {
  for (const name in graph) {
    assert.equal(outputs[name].run, runId)
    assert.equal(outputs[name].inputs, graph[name].length)
  }
}

/** Executes the graph. `run` throws if the result is incorrect. */
export interface Engine {
  run(): Promise<unknown>
  close(): Promise<void> | void
}

export function createLoadTarget(engine: Engine, load: Load): BenchmarkTarget {
  return { measure: () => measureThroughput(() => engine.run(), load), close: () => engine.close() }
}
