import type { FastifyInstance } from 'fastify'
import { canAccess } from '../../../core/runs/users.ts'
import { AndonError } from '../../../core/util/errors.ts'
import type { Logger } from '../../../core/util/logger.ts'
import type { JournalEvent, Viewer } from '../../../core/views/run-views.ts'
import type { JournalQueries } from '../../store/journal-queries.ts'
import type { Access } from '../access.ts'
import { EventStreams, tailJournal } from '../events/event-streams.ts'
import { createStatelyTranslator } from '../events/stately.ts'
import { withDescription } from '../route-options.ts'

interface StreamRequest {
  Querystring: { run_id?: string; after?: number; coalesce?: boolean }
  Headers: { 'last-event-id'?: string }
}

type EventFormatter = (event: JournalEvent) => string

const filters = {
  run_id: withDescription('Only the events of this run', { type: 'string' }),
  after: withDescription('Begin after this id; `Last-Event-ID` overrides it', { type: 'integer', minimum: 0 }),
}
const coalesce = withDescription('Only the newest event of each quarter second', { type: 'boolean' })
const headers = { type: 'object', properties: { 'last-event-id': { type: 'string', pattern: '^\\d{0,15}$' } } }

const formatJournalEvent: EventFormatter = ({ id, runId, kind, entries }) =>
  `id: ${id}\ndata: {"run_id":${JSON.stringify(runId)},"kind":"${kind}","entries":${entries}}\n\n`

function createStatelyFormatter(isEnabled: boolean): EventFormatter {
  if (!isEnabled) throw new AndonError('NotFound', "The stream for Stately's inspector is off; set STATELY_INSPECT_URL")
  const translate = createStatelyTranslator()
  // The id follows the last of a row's events, so that a client which resumes misses none of them.
  return (event) =>
    translate(event)
      .map(
        (each, index, all) => `${index === all.length - 1 ? `id: ${event.id}\n` : ''}data: ${JSON.stringify(each)}\n\n`,
      )
      .join('')
}

export function registerEventRoutes(
  app: FastifyInstance,
  journal: JournalQueries,
  isInspectorEnabled: boolean,
  logger: Logger,
): void {
  const streams = new EventStreams(logger)
  app.addHook('preClose', async () => streams.close())

  function registerStream(
    path: string,
    access: Access,
    summary: string,
    properties: object,
    createFormatter: () => EventFormatter,
  ): void {
    const schema = { summary, headers, querystring: { type: 'object', properties } }
    app.get<StreamRequest>(path, { config: { access }, exposeHeadRoute: false, schema }, async (request, reply) => {
      const format = createFormatter()
      const lastEventId = request.headers['last-event-id']
      const requestedAfter = lastEventId ? Number(lastEventId) : (request.query.after ?? Infinity)
      // An id beyond the end of the journal belongs to another store.
      const after = Math.min(requestedAfter, await journal.getLastId())
      const coalesced = 'coalesce' in properties && request.query.coalesce === true
      const viewer: Viewer = (owner) => canAccess(request.principal, owner)
      const query = { viewer, runId: request.query.run_id, after, coalesce: coalesced }
      await streams.send(reply, async function* (signal) {
        yield `retry: 1000\nid: ${after}\n\n`
        for await (const events of tailJournal(journal, query, signal)) {
          // A stream must not outlast its token.
          if (request.principal && events.length > 0 && !(await app.authenticate(request))) return
          yield events.map(format).join('')
        }
      })
    })
  }

  const journalFilters = { ...filters, coalesce }
  registerStream('/api/events', 'local', 'The journal, as Server-Sent Events', journalFilters, () => formatJournalEvent)
  registerStream('/api/inspect', 'admin', 'The same in the format of @statelyai/inspect', filters, () =>
    createStatelyFormatter(isInspectorEnabled),
  )
}
