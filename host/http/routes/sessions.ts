import { createReadStream } from 'node:fs'
import type { FastifyInstance, FastifyRequest } from 'fastify'
import type { Session } from '../../../core/goals/store.ts'
import { toFileView, toLogLine, toSessionMessages, toSessionView } from '../../../core/goals/views.ts'
import { AndonError, InvalidInput } from '../../../core/util/errors.ts'
import { getSeq, toPage } from '../../../core/util/page.ts'
import type { Goals } from '../../goals/goals.ts'
import type { GoalStore } from '../../store/index.ts'
import { getUsername } from '../access.ts'
import { pageProperties, setNextCursor, type PageQuery } from '../pagination.ts'
import { createBodySchema, createParamsSchema, describeRoute, withDescription } from '../route-options.ts'
import { stringSchema } from '../schemas.ts'

const RUNS_PER_PAGE = 100

interface BySession {
  Params: { session_id: string }
}

interface ByFile {
  Params: { session_id: string; name: string }
}

type Changes = { Body: Partial<Pick<Session, 'title' | 'context'>> | undefined }

const params = createParamsSchema('session_id')
const createPageProperties = (defaultLimit: number): object => ({
  ...pageProperties,
  limit: { ...pageProperties.limit, default: defaultLimit },
})
const titleSchema = { type: ['string', 'null'], maxLength: 200 }
const changesSchema = createBodySchema({}, { title: titleSchema, context: withDescription('Any JSON', {}) })
const describeChangeRoute = (summary: string): object => ({
  ...describeRoute('user', summary, { bodyLimit: 64 * 1024, body: changesSchema }),
  preValidation: async (request: FastifyRequest) => void (request.body ??= {}),
})

export function registerSessionRoutes(app: FastifyInstance, goals: Goals, store: GoalStore): void {
  const getSession = ({ principal, params }: FastifyRequest<BySession>): Promise<Session> =>
    goals.sessions.getAuthorized(principal!, params.session_id)

  async function resolveFile(request: FastifyRequest<ByFile>): Promise<[sessionId: string, name: string]> {
    const { id } = await getSession(request)
    const name = request.params.name.normalize()
    if ((await store.sessions.listFiles(id)).some((file) => file.name === name)) return [id, name]
    throw new AndonError('NotFound', 'File not found')
  }

  const filters = {
    watched: withDescription('Those of your watched directories instead', { type: 'boolean', default: false }),
  }
  const listRoute = describeRoute('user', 'Your sessions, the last used first', {
    query: { ...filters, ...createPageProperties(200) },
  })
  app.get<{ Querystring: PageQuery & { watched: boolean } }>('/api/sessions', listRoute, async (request, reply) => {
    const { watched, limit, cursor: offset = 0 } = request.query
    const found = await store.sessions.list(getUsername(request), { watched, offset, limit: limit + 1 })
    const page = toPage(found, limit, () => offset + limit)
    setNextCursor(reply, page.next)
    return { sessions: page.items.map(toSessionView) }
  })

  app.post<Changes>('/api/sessions', describeChangeRoute('Start a session'), async (request, reply) =>
    reply.code(201).send(toSessionView(await goals.sessions.save(getUsername(request), undefined, request.body!))),
  )

  const updateRoute = describeChangeRoute("Set a session's title or context")
  app.patch<BySession & Changes>('/api/sessions/:session_id', updateRoute, async (request) =>
    toSessionView(await goals.sessions.save(getUsername(request), request.params.session_id, request.body!)),
  )

  const getRoute = describeRoute('user', 'A session, its files, and the messages of its newest runs', {
    params,
    query: createPageProperties(RUNS_PER_PAGE),
  })
  app.get<BySession & { Querystring: PageQuery }>('/api/sessions/:session_id', getRoute, async (request, reply) => {
    const session = await getSession(request)
    const { limit, cursor } = request.query
    const runs = await store.runs.list({ sessionId: session.id }, { before: cursor, limit: limit + 1 })
    const page = toPage(runs, limit, getSeq)
    setNextCursor(reply, page.next)
    const files = (await store.sessions.listFiles(session.id)).map(toFileView)
    return { ...toSessionView(session), files, messages: page.items.toReversed().flatMap(toSessionMessages) }
  })

  app.delete<BySession>(
    '/api/sessions/:session_id',
    describeRoute('user', "Cancel a session's runs, and delete it with them, its files and logs", { params }),
    async (request, reply) => reply.code(204).send(await goals.sessions.remove((await getSession(request)).id)),
  )

  const fileParams = createParamsSchema('session_id', 'name')
  const downloadRoute = describeRoute('user', 'Download an uploaded file', { params: fileParams })
  app.get<ByFile>('/api/sessions/:session_id/files/:name', downloadRoute, async (request, reply) => {
    const content = createReadStream(goals.files.getFilePath(...(await resolveFile(request))))
    // Served as a download, because an HTML page would run with the console's origin.
    return reply.type('application/octet-stream').header('content-disposition', 'attachment').send(content)
  })

  const deleteFileRoute = describeRoute('user', 'Delete an uploaded file', { params: fileParams })
  app.delete<ByFile>('/api/sessions/:session_id/files/:name', deleteFileRoute, async (request, reply) =>
    reply.code(204).send(await goals.sessions.removeFile(...(await resolveFile(request)))),
  )

  app.get<{ Querystring: { session_id?: string; run_id?: string; cursor: number } }>(
    '/api/logs',
    describeRoute('user', 'Every model exchange and tool use of a session, or of one run, oldest first', {
      query: {
        session_id: stringSchema,
        run_id: stringSchema,
        cursor: {
          ...pageProperties.cursor,
          default: 0,
          description: 'The `cursor` of a response, to get later entries',
        },
      },
    }),
    async ({ principal, query: { session_id: sessionId, run_id: runId, cursor } }) => {
      if (runId) await goals.getAuthorizedRun(principal!, runId)
      else if (sessionId) await goals.sessions.getAuthorized(principal!, sessionId)
      else throw new InvalidInput([{ type: 'missing', loc: ['query'], msg: 'needs a session_id or a run_id' }])
      const page = await store.runs.readJournal(runId ? { runId } : { sessionId: sessionId! }, cursor)
      return { ...page, entries: page.entries.map(toLogLine) }
    },
  )
}
