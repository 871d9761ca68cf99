import type { FastifyInstance } from 'fastify'
import { newWatcherSchema, watcherChangesSchema, type WatcherChanges } from '../../../core/goals/watchers.ts'
import type { Watchers } from '../../goals/watchers/watchers.ts'
import { getUsername } from '../access.ts'
import { createParamsSchema, describeRoute } from '../route-options.ts'

const ROOT = '/api/watched-directories'
const bodyLimit = 1024 * 1024
const params = createParamsSchema('id')

/** `getWatchers` throws if there is no model. */
export function registerWatcherRoutes(app: FastifyInstance, getWatchers: () => Watchers): void {
  app.get(ROOT, describeRoute('admin', 'The watched directories, with their newest files'), async () => ({
    directories: await getWatchers().list(),
  }))

  const createRoute = describeRoute('admin', 'Watch a directory', { bodyLimit, body: newWatcherSchema })
  app.post<{ Body: WatcherChanges }>(ROOT, createRoute, async (request, reply) =>
    reply.code(201).send(await getWatchers().create(getUsername(request), request.body)),
  )

  app.route<{ Params: { id: string }; Body: WatcherChanges }>({
    method: ['PATCH', 'PUT'],
    url: `${ROOT}/:id`,
    bodyLimit,
    schema: { summary: 'Change these fields of a watched directory', params, body: watcherChangesSchema },
    handler: async (request) => getWatchers().update(request.params.id, request.body),
  })

  const removeRoute = describeRoute('admin', 'Stop watching a directory. No file is deleted', { params })
  app.delete<{ Params: { id: string } }>(`${ROOT}/:id`, removeRoute, async (request, reply) =>
    reply.code(204).send(await getWatchers().remove(request.params.id)),
  )
}
