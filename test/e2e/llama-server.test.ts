import t from 'tap'
import { startHost } from '../support/host.ts'
import { needsLlamaServer, startLlamaServer } from '../support/llama-server.ts'

const BATCH_COUNT = Number(process.env.NOISE_BATCHES ?? 6)

const SETUPS = [
  { name: 'that enforces schemas', flags: ['--no-jinja', '--chat-template', 'chatml'], enforces: true },
  { name: 'that rejects json_schema', flags: [], enforces: false },
]

function createCriticalBatch(index) {
  const obstacles = Array.from({ length: index % 7 }, () => ({ label: 'Obstacle', confidence: 0.55 }))
  return {
    detections: [{ label: index % 2 ? 'Rupture' : 'Disconnect', confidence: 0.8 + (index % 20) / 100 }, ...obstacles],
  }
}

for (const { name, flags, enforces } of SETUPS) {
  t.test(`a real llama-server ${name}, with random weights, loses no ticket`, needsLlamaServer, async (t) => {
    const { host, logs } = await startHost(t, { settings: await startLlamaServer(t, flags) })
    const results = []
    for (let index = 0; index < BATCH_COUNT; index++) {
      const { detections } = createCriticalBatch(index)
      const result = await host.run({ detections })
      results.push(result)
      t.hasStrict(result, {
        status: 'completed',
        routing: { severity: 'CRITICAL' },
        ticket: {
          priority: 'HIGH',
          recommended_action: 'HALT_PIPELINE',
          summary: `${detections.length} detections found; 1 policy violations.`,
          violations: [{ label: detections[0].label }],
        },
      })
    }
    const modelRoutedResults = results.filter(
      ({ warnings = [] }) => !warnings.some((warning) => warning.startsWith('The router')),
    )
    const modelTickets = results.filter(({ ticket }) => ticket.mode === 'llm')
    const routes = new Set(results.map(({ routing }) => routing.route.join()))
    t.comment(
      `${modelRoutedResults.length} routed by the model, ${routes.size} different routes, ${modelTickets.length} tickets with model text`,
    )
    t.ok(results.some(({ policy, analysis, ticket }) => [policy, analysis, ticket].some(({ mode }) => mode === 'llm')))
    t.equal(modelRoutedResults.length > 0, enforces)
    t.equal(
      logs.some(({ msg }) => msg.includes('rejects json_schema')),
      !enforces,
    )
  })
}
