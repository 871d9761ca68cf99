import type { FastifyInstance, FastifyRequest } from 'fastify'
import type { ConfigProvider } from '../../../core/config/config.ts'
import { deviceSchema } from '../../../core/detections/detections.ts'
import { SEVERITIES } from '../../../core/rules/severity.ts'
import type { Queue } from '../../../core/runs/queue.ts'
import { RUN_STATUSES, type Run } from '../../../core/runs/run.ts'
import { requireRunAccess } from '../../../core/runs/users.ts'
import type { Settings } from '../../../core/settings/settings.ts'
import type { Readiness } from '../../../core/util/lifecycle.ts'
import { VERSION } from '../../../core/util/package.ts'
import {
  toBatchSummary,
  toRunDetail,
  type ActivitySpan,
  type HostStatus,
  type RunSearch,
} from '../../../core/views/run-views.ts'
import type { Batches } from '../../batches/batches.ts'
import type { Engine } from '../../engine/engine.ts'
import type { Store } from '../../store/index.ts'
import { ActivityLog } from '../events/activity.ts'

export interface ConsoleOptions {
  settings: Settings
  config: ConfigProvider
  store: Store
  /** The queue of batch runs. */
  queue: Queue
  engine: Engine
  batches: Batches
  getReadiness: () => Readiness
}

type ByRunId = { Querystring: { run_id: string } }

const nameSchema = { type: 'string', maxLength: 512 } as const

/** These serve the console alone and change with it, so the API's description leaves them out. */
const describeConsoleRoute = (properties: object = {}, required: string[] = []): object => ({
  config: { access: 'local' },
  schema: { hide: true, querystring: { type: 'object', properties, required } },
})

// A run's id is in the query, not the path, where a browser would resolve an id such as `..`.
export function registerConsoleRoutes(app: FastifyInstance, options: ConsoleOptions): void {
  const { settings, config, store, queue, engine, batches, getReadiness } = options
  const activity = new ActivityLog(store.journal)

  const getRequestedRun = async ({ principal, query }: FastifyRequest<ByRunId>): Promise<Run> =>
    requireRunAccess(principal, await store.runs.find(query.run_id))

  app.get('/api/console/status', describeConsoleRoute(), async (): Promise<HostStatus> => {
    const { use_case_id } = (await config.getCurrent()).shared
    // The store calls a run `queued` until its first checkpoint.
    const counts = store.runs.getCounts()
    const running = Math.max(0, counts.queued + counts.running - queue.waitingCount)
    return {
      version: VERSION,
      use_case_id,
      now: Date.now(),
      parts: getReadiness(),
      runs: { ...counts, queued: queue.waitingCount, running },
      inspector_url: settings.STATELY_INSPECT_URL,
    }
  })

  const activityRoute = describeConsoleRoute({ span: { type: 'string', enum: ['5m', '1h', '24h'], default: '5m' } })
  app.get<{ Querystring: { span: ActivitySpan } }>('/api/console/activity', activityRoute, ({ query }) =>
    activity.getActivity(query.span),
  )

  const searchRoute = describeConsoleRoute({
    status: { type: 'string', enum: RUN_STATUSES },
    severity: { type: 'string', enum: SEVERITIES },
    text: { type: 'string', maxLength: 128 },
    before: { type: 'integer', minimum: 0 },
    limit: { type: 'integer', minimum: 1, maximum: 200, default: 50 },
  })
  app.get<{ Querystring: RunSearch }>('/api/console/runs', searchRoute, async (request) => {
    const { items, next } = await store.journal.searchRuns(request.query)
    return { runs: items.map(toBatchSummary), next }
  })

  const detailRoute = describeConsoleRoute({ run_id: nameSchema }, ['run_id'])
  app.get<ByRunId>('/api/console/run', detailRoute, async (request) => {
    const run = await getRequestedRun(request)
    return toRunDetail(run, {
      ...engine.getHandler(run).getDetails(run),
      can_retry: engine.getRetryRejectionReason(run) === undefined,
      journal: await store.runs.getJournal(run),
    })
  })

  type OutputRequest = { Querystring: { run_id: string; agent: string } }
  const outputRoute = describeConsoleRoute({ run_id: nameSchema, agent: nameSchema }, ['run_id', 'agent'])
  app.get<OutputRequest>('/api/console/output', outputRoute, async (request, reply) => {
    const json = await store.runs.getOutputJson(await getRequestedRun(request), request.query.agent)
    return reply.type('application/json').send(Buffer.from(json ?? 'null'))
  })

  void app.register(async (uploads) => {
    uploads.removeAllContentTypeParsers()
    uploads.addContentTypeParser('*', { parseAs: 'buffer' }, async (_request: unknown, body: Buffer) => body)
    uploads.post<{ Querystring: { name: string; device: string }; Body?: Buffer }>(
      '/api/console/file',
      describeConsoleRoute({
        name: { ...nameSchema, default: 'The file' },
        device: { ...deviceSchema, default: 'manual' },
      }),
      async ({ query: { name, device }, body = Buffer.alloc(0) }, reply) => {
        const { readDetectionsFile } = await import('../../../core/detections/formats/detections-file.ts')
        const rows = readDetectionsFile(body, name, (await config.getCurrent()).labels)
        return reply.code(202).send(await batches.submit({ minId: null, maxId: null, device, rows }))
      },
    )
  })
}
