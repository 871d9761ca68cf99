import fastifyStatic from '@fastify/static'
import swagger from '@fastify/swagger'
import swaggerUi from '@fastify/swagger-ui'
import type { FastifyInstance } from 'fastify'
import { resolvePackagePath, VERSION } from '../../../core/util/package.ts'

/** Describes the routes that are added after it. */
export async function registerApiDocs(app: FastifyInstance): Promise<void> {
  await app.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title: 'Andon', version: VERSION },
      components: { securitySchemes: { token: { type: 'http', scheme: 'bearer' } } },
      security: [{}, { token: [] }],
    },
  })
  await app.register(async (docs) => {
    docs.addHook('onRoute', (route) => void (route.config = { ...route.config, access: 'aqh' }))
    // The plugin redirects this path to itself if the URL has a query string.
    docs.addHook('onRoute', (route) => {
      if (route.url === '/docs/static/index.html') route.handler = (_request, reply) => reply.redirect('../')
    })
    docs.get('/openapi.json', { schema: { hide: true } }, () => app.swagger())
    await docs.register(swaggerUi, { routePrefix: '/docs', theme: { title: 'Andon API' } })
  })
}

const CONSOLE_DIRECTORY = resolvePackagePath('dist/console/')

const CONTENT_SECURITY_POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join('; ')

const options = { config: { access: 'public' }, schema: { hide: true } } as const

/** The console's page and assets. They hold no data, so anybody may load them. */
export async function registerConsoleFiles(app: FastifyInstance): Promise<void> {
  await app.register(async (files) => {
    await files.register(fastifyStatic, { root: CONSOLE_DIRECTORY, serve: false })
    files.get('/', options, (_request, reply) =>
      reply
        .headers({ 'content-security-policy': CONTENT_SECURITY_POLICY, 'referrer-policy': 'same-origin' })
        .sendFile('index.html'),
    )
    // An asset's name holds a hash of its content.
    files.get<{ Params: { name: string } }>('/assets/:name', options, ({ params }, reply) =>
      reply.sendFile(params.name, `${CONSOLE_DIRECTORY}assets`, { maxAge: '365d', immutable: true }),
    )
  })
}
