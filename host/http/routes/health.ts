import type { FastifyInstance } from 'fastify'
import type { Registry } from 'prom-client'
import type { Readiness } from '../../../core/util/lifecycle.ts'
import type { RunStore } from '../../store/run-store.ts'
import { describeRoute } from '../route-options.ts'

export function registerHealthRoutes(
  app: FastifyInstance,
  runs: RunStore,
  getReadiness: () => Readiness,
  metrics: Registry,
): void {
  app.get('/health', describeRoute('public', 'Whether the process answers'), () => ({
    status: 'ok',
    service: 'agent-service',
    run_count: Object.values(runs.getCounts()).reduce((sum, count) => sum + count),
  }))

  const readyRoute = describeRoute('local', 'The state of each component; 503 if the host cannot accept runs')
  app.get('/ready', readyRoute, (_request, reply) => {
    const state = getReadiness()
    return reply.code(state.ready ? 200 : 503).send(state)
  })

  app.get('/metrics', describeRoute('aqh', 'Prometheus metrics'), async (_request, reply) =>
    reply.type(metrics.contentType).send(await metrics.metrics()),
  )
}
