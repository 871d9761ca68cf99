import { Readable } from 'node:stream'
import type { FastifyInstance } from 'fastify'
import { findAgentByOutputName } from '../../../core/agents/registry.ts'
import { isBatchRun, serializeOutputRecord } from '../../../core/batches/batch-run.ts'
import type { ConfigProvider } from '../../../core/config/config.ts'
import { isEnded } from '../../../core/runs/run.ts'
import { AndonError } from '../../../core/util/errors.ts'
import { streamHistoryDocument } from '../../batches/history.ts'
import type { RunReads } from '../../store/run-reads.ts'
import { pageProperties, setNextCursor, type PageQuery } from '../pagination.ts'
import { createParamsSchema, describeError, describeRoute, withDescription } from '../route-options.ts'
import { historySchema, recordSchema } from '../schemas.ts'

const JSON_TYPE = 'application/json; charset=utf-8'

export function registerOutputRoutes(app: FastifyInstance, config: ConfigProvider, runs: RunReads): void {
  async function resolveAgentName(name: string): Promise<string> {
    const agent = findAgentByOutputName(name, [...(await config.getCurrent()).registry.keys()])
    if (agent === undefined) throw new AndonError('NotFound', `Unknown agent: ${name}`)
    return agent
  }

  type HistoryRequest = { Params: { agent: string }; Querystring: PageQuery }
  const historyRoute = describeRoute('aqh', "An agent's records of the newest ended runs", {
    params: createParamsSchema('agent'),
    query: pageProperties,
    response: { 200: withDescription('As in its output file', historySchema), 404: describeError('No such agent') },
  })
  app.get<HistoryRequest>('/agents/outputs/:agent', historyRoute, async ({ params, query }, reply) => {
    const agent = await resolveAgentName(params.agent)
    const window = await runs.getHistoryWindow({ before: query.cursor, limit: query.limit })
    setNextCursor(reply, window.more ? window.after + 1 : undefined)
    const document = Readable.from(streamHistoryDocument(runs, agent, window), { objectMode: false })
    return reply.type(JSON_TYPE).send(document)
  })

  type RecordRequest = { Params: { agent: string; run_id: string } }
  const recordRoute = describeRoute('aqh', "An agent's record of one run", {
    params: createParamsSchema('agent', 'run_id'),
    response: {
      200: withDescription('The record', recordSchema),
      404: describeError('No such agent, or no such ended run'),
    },
  })
  app.get<RecordRequest>('/agents/outputs/:agent/:run_id', recordRoute, async ({ params }, reply) => {
    const agent = await resolveAgentName(params.agent)
    const run = await runs.find(params.run_id)
    if (!run || !isBatchRun(run) || !isEnded(run)) throw new AndonError('NotFound', 'Agent output not found')
    const record = serializeOutputRecord(run, agent, await runs.getOutputJson(run, agent))
    return reply.type(JSON_TYPE).send(Buffer.from(record))
  })
}
