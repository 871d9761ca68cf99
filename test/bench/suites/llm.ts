import assert from 'node:assert/strict'
import { createBatchScript, startModelServer } from '../../support/model-server.ts'
import type { BenchmarkTarget, Suite } from '../harness/suite.ts'

const CALL_MS = 500

async function startModel() {
  const script = createBatchScript()
  const delayedScript = (body) => {
    const reply = script(body)
    return { ...(typeof reply === 'string' ? { content: reply } : reply), delayMs: CALL_MS }
  }
  return startModelServer({ teardown() {} }, delayedScript)
}

/** The baseline: one direct request to the same model. */
async function createSingleCallTarget(): Promise<BenchmarkTarget> {
  const model = await startModel()
  const body = JSON.stringify({ messages: [{ role: 'user', content: 'Hello' }] })
  return {
    async measure() {
      const start = performance.now()
      await (await fetch(`${model.env.LLM_BASE_URL}/chat/completions`, { method: 'POST', body })).json()
      const ms = performance.now() - start
      return { 'ms to the ticket': ms, 'ms to the end': ms }
    },
    close: () => model.stop(),
  }
}

const createBatchTarget =
  (length: number) =>
  async (directory: string): Promise<BenchmarkTarget> => {
    const { createHost } = await import('../../../host/index.ts')
    const model = await startModel()
    const host = await createHost({ settings: { ...model.env, DATA_DIR: directory, LOG_LEVEL: 'warn' } })
    const detections = Array.from({ length }, (_, index) => ({
      id: 1_000_000 + index,
      frame_id: 100_000 + index,
      label: ['Rupture', 'Deformation', 'Obstacle'][index % 3],
      confidence: 0.5 + (index % 50) / 100,
    }))
    return {
      async measure() {
        model.requests.length = 0
        const start = performance.now()
        const { run_id } = await host.submit({ detections })
        const ended = host.result(run_id).then((result) => ({ result, at: performance.now() }))
        for (
          let run;
          !(run = await host.status(run_id)).ticket;
          await new Promise((resolve) => setTimeout(resolve, 5))
        ) {
          assert.match(run.status, /queued|running/)
        }
        const ticketAt = performance.now()
        const { result, at } = await ended
        assert.deepEqual(
          [result.warnings, result.ticket.mode, result.ticket.priority, result.evidence.mode],
          [undefined, 'llm', 'HIGH', 'llm'],
        )
        return {
          'ms to the ticket': ticketAt - start,
          'ms to the end': at - start,
          'prompt bytes': Buffer.byteLength(JSON.stringify(model.requests.map(({ messages }) => messages))),
        }
      },
      close: () => host.close().then(() => model.stop()),
    }
  }

export default {
  description: `a critical batch in LLM mode, with a simulated model that takes ${CALL_MS} ms a call`,
  targets: {
    'one model call': createSingleCallTarget,
    '200 detections': createBatchTarget(200),
    '200,000 detections': createBatchTarget(200_000),
  },
  ratios: [
    { metric: 'ms to the end', numerator: '200 detections', denominator: 'one model call', maximum: 3.3 },
    { metric: 'ms to the ticket', numerator: '200 detections', denominator: 'one model call', maximum: 2.3 },
    // Only the counts may gain digits.
    { metric: 'prompt bytes', numerator: '200,000 detections', denominator: '200 detections', maximum: 1.02 },
  ],
} satisfies Suite
