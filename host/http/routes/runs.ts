import type { FastifyInstance, FastifyRequest } from 'fastify'
import { runRequestSchema, type Batch } from '../../../core/batches/batch.ts'
import { RUN_STATUSES, type Run, type RunStatus } from '../../../core/runs/run.ts'
import { requireRunAccess } from '../../../core/runs/users.ts'
import { AndonError, InvalidInput } from '../../../core/util/errors.ts'
import { getSeq, toPage } from '../../../core/util/page.ts'
import { prefixIssuePaths } from '../../../core/util/schema.ts'
import type { Batches } from '../../batches/batches.ts'
import type { Engine } from '../../engine/engine.ts'
import type { RunReads } from '../../store/run-reads.ts'
import { pageProperties, setNextCursor, type PageQuery } from '../pagination.ts'
import { createParamsSchema, describeError, describeRoute, withDescription } from '../route-options.ts'
import { goalResultSchema, progressSchema, resultSchema, stubSchema } from '../schemas.ts'
import { questionResultSchema } from './questions.ts'

interface ByRunId {
  Params: { run_id: string }
}

interface ListQuery extends PageQuery {
  id?: string
  kind: string
  status?: RunStatus
}

const params = createParamsSchema('run_id')
const notFound = { 404: describeError('No such run') }

async function readBody(batches: Batches, body: unknown = {}): Promise<Batch> {
  try {
    return await batches.readRequest(body)
  } catch (error) {
    throw error instanceof InvalidInput ? new InvalidInput(prefixIssuePaths(['body'], error.issues)) : error
  }
}

/** If these were ignored like other unknown parameters, the request would start a run over all stored detections. */
const RANGE_KEYS = ['min_id', 'max_id', 'start_id', 'end_id']

async function readRunQuery(request: FastifyRequest): Promise<void> {
  const query = request.query as Record<string, unknown>
  // Python writes `True`.
  if (typeof query.wait === 'string') query.wait = query.wait.toLowerCase()
  const misplaced = RANGE_KEYS.filter((key) => query[key])
  if (misplaced.length === 0) return
  const msg = 'is not read from the URL; send min_id and max_id in a JSON body'
  throw new InvalidInput(misplaced.map((key) => ({ type: 'extra_forbidden', loc: ['query', key], msg })))
}

export function registerRunRoutes(app: FastifyInstance, engine: Engine, batches: Batches, runs: RunReads): void {
  const getAccessibleRun = async ({ principal }: FastifyRequest, id: string): Promise<Run> =>
    requireRunAccess(principal, await engine.getRun(id))
  const getRequestedRun = (request: FastifyRequest<ByRunId>): Promise<Run> =>
    getAccessibleRun(request, request.params.run_id)

  app.post<{ Querystring: { wait?: boolean } }>(
    '/agents/run',
    {
      config: { access: 'aqh' },
      preValidation: readRunQuery,
      // The body is read by `readRunRequest`, which knows of exact integers; its schema here only documents it.
      validatorCompiler: (part) => (part.httpPart === 'body' ? () => true : app.validatorCompiler!(part)),
      schema: {
        summary: 'Start a run over a range of stored detections, or over inline ones',
        body: runRequestSchema,
        querystring: {
          type: 'object',
          properties: { wait: withDescription('Answer with the result', { type: 'boolean' }) },
        },
        response: {
          200: withDescription('The result, with `wait=true`', resultSchema),
          202: withDescription('The run is stored', stubSchema),
          422: describeError('The validation issues of the request'),
          429: describeError('The queue is full'),
          503: describeError('The run could not be stored'),
        },
      },
    },
    async ({ body, query }, reply) => {
      const stub = await batches.submit(await readBody(batches, body))
      if (!query.wait) return reply.code(202).send(stub)
      // At shutdown the run is stored all the same, and an error would make the caller send it again.
      return batches.waitForResult(stub.run_id).catch((error: unknown) => {
        if (!(error instanceof AndonError && error.name === 'ShuttingDown')) throw error
        reply.code(202)
        return stub
      })
    },
  )

  const statusRoute = describeRoute('aqh', 'The status of a run', {
    params,
    response: { 200: withDescription('Its status, and its ticket once stored', progressSchema), ...notFound },
  })
  app.get<ByRunId>('/agents/status/:run_id', statusRoute, async (request) =>
    engine.getProgress(await getRequestedRun(request)),
  )

  const resultRoute = describeRoute('aqh', 'The result of a run', {
    params,
    response: {
      200: withDescription('It has ended', { anyOf: [resultSchema, goalResultSchema, questionResultSchema] }),
      202: describeError('It has not ended'),
      ...notFound,
    },
  })
  app.get<ByRunId>('/agents/results/:run_id', resultRoute, async (request, reply) => {
    const run = await getRequestedRun(request)
    return (await engine.findResult(run)) ?? reply.code(202).send({ detail: `Run is ${run.status}` })
  })

  const listRoute = describeRoute('aqh', 'The newest runs, oldest first', {
    query: {
      id: withDescription('Only this run', { type: 'string' }),
      kind: { type: 'string', enum: engine.kinds, default: 'batch' },
      status: { type: 'string', enum: RUN_STATUSES },
      ...pageProperties,
    },
    response: { 200: withDescription('Their stubs', { type: 'array', items: stubSchema }), ...notFound },
  })
  app.get<{ Querystring: ListQuery }>('/agents/runs', listRoute, async (request, reply) => {
    const { id, kind, status, limit, cursor } = request.query
    if (id) return [engine.toStub(await getAccessibleRun(request, id))]
    const owners = engine.getHandler({ kind }).getListedOwners(request.principal)
    const found = await runs.list({ kind, status, owners, before: cursor, limit: limit + 1 })
    const page = toPage(found, limit, getSeq)
    setNextCursor(reply, page.next)
    return page.items.map((run) => engine.toStub(run)).toReversed()
  })

  const retryRoute = describeRoute('local', 'Run again what failed or was skipped', {
    params,
    response: {
      202: withDescription('It is queued', stubSchema),
      409: describeError('It is not in error'),
      ...notFound,
    },
  })
  app.post<ByRunId>('/agents/runs/:run_id/retry', retryRoute, async (request, reply) =>
    reply.code(202).send(await engine.retry((await getRequestedRun(request)).id)),
  )

  const cancelRoute = describeRoute('local', 'Abort a run, or cancel its pending retry', {
    params,
    response: {
      200: withDescription('It has ended', stubSchema),
      409: describeError('It had ended before'),
      ...notFound,
    },
  })
  app.post<ByRunId>('/agents/runs/:run_id/cancel', cancelRoute, async (request) =>
    engine.cancel((await getRequestedRun(request)).id),
  )
}
