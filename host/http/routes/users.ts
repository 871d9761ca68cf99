import type { FastifyInstance } from 'fastify'
import { newUserSchema, passwordSchema, type NewUser } from '../../../core/runs/users.ts'
import { AndonError } from '../../../core/util/errors.ts'
import type { StoredAccounts } from '../../users/accounts.ts'
import { getBearerToken } from '../access.ts'
import { createParamsSchema, describeRoute } from '../route-options.ts'

const bodyLimit = 16 * 1024
const params = createParamsSchema('username')

interface ByName {
  Params: { username: string }
}

const loginSchema = {
  type: 'object',
  required: ['username', 'password'],
  properties: {
    username: { type: 'string', maxLength: 254, description: 'Or the email' },
    password: { ...passwordSchema, minLength: 0 },
  },
}

export function registerUserRoutes(app: FastifyInstance, accounts: StoredAccounts): void {
  const loginRoute = describeRoute('public', 'Get a bearer token', { bodyLimit, body: loginSchema })
  app.post<{ Body: { username: string; password: string } }>('/api/auth/login', loginRoute, ({ body, ip }, reply) => {
    reply.header('cache-control', 'no-store')
    return accounts.login(body.username, body.password, ip)
  })

  app.post('/api/auth/logout', describeRoute('user', "Revoke the request's token"), async (request, reply) => {
    await accounts.logout(getBearerToken(request)!)
    if (await app.authenticate(request)) throw new AndonError('Conflict', 'API_TOKEN is revoked only by changing it')
    return reply.code(204).send()
  })

  app.get('/api/auth/me', describeRoute('user', "The owner of the request's token"), (request) => request.principal)

  app.get('/api/users', describeRoute('admin', 'The accounts'), async () => ({ users: await accounts.list() }))

  const addRoute = describeRoute('admin', 'Add an account', { bodyLimit, body: newUserSchema })
  app.post<{ Body: NewUser }>('/api/users', addRoute, async ({ body }, reply) =>
    reply.code(201).send(await accounts.add(body)),
  )

  app.put<ByName & { Body: { password: string } }>(
    '/api/users/:username/password',
    describeRoute('admin', "Set a user's password, and revoke their tokens", {
      bodyLimit,
      params,
      body: { type: 'object', required: ['password'], properties: { password: passwordSchema } },
    }),
    async (request, reply) =>
      reply.code(204).send(await accounts.setPassword(request.params.username, request.body.password)),
  )

  const removeRoute = describeRoute('admin', 'Remove an account, and revoke its tokens', { params })
  app.delete<ByName>('/api/users/:username', removeRoute, async (request, reply) =>
    reply.code(204).send(await accounts.remove(request.params.username)),
  )
}
