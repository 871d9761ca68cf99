import type { AddressInfo } from 'node:net'
import { fastify, type FastifyInstance, type FastifyReply } from 'fastify'
import type { Settings } from '../../core/settings/settings.ts'
import { readServerTlsOptions } from '../../core/settings/tls.ts'
import { ConfigError, getErrorMessage } from '../../core/util/errors.ts'
import { LIMITS } from '../../core/util/limits.ts'
import type { Logger } from '../../core/util/logger.ts'
import type { StoredAccounts } from '../users/accounts.ts'
import { registerAccessControl } from './access.ts'
import { compilersFactory, registerJsonHandlers } from './json-api.ts'
import { registerApiDocs } from './routes/static-files.ts'

// Fits a run id of 128 percent-encoded characters, plus the suffix of a reused id.
const MAX_PARAMETER_LENGTH = 2048
const REQUEST_TIMEOUT_MS = 300_000
const CLOSE_TIMEOUT_MS = 500

export interface HttpOptions {
  settings: Settings
  token: string
  accounts: StoredAccounts
  logger: Logger
  registerRoutes: (app: FastifyInstance) => Promise<void>
}

export interface HttpServer {
  url: string
  close(): Promise<void>
}

export async function startHttp(options: HttpOptions): Promise<HttpServer> {
  const { settings, token, accounts, logger, registerRoutes } = options
  const app = fastify({
    https: readServerTlsOptions(settings),
    bodyLimit: LIMITS.requestBodyBytes,
    requestTimeout: REQUEST_TIMEOUT_MS,
    routerOptions: { maxParamLength: MAX_PARAMETER_LENGTH, ignoreTrailingSlash: true },
    schemaController: { compilersFactory },
    return503OnClosing: false,
    frameworkErrors: (error, _request, reply) => void (reply as FastifyReply).code(400).send({ detail: error.message }),
  })
  registerJsonHandlers(app, logger)
  registerAccessControl(app, settings, token, accounts)
  await registerApiDocs(app)
  await registerRoutes(app)

  await app.ready()
  await app.listen({ host: settings.HOST, port: settings.PORT }).catch((error: unknown) => {
    throw new ConfigError([`Cannot listen for HTTP (${getErrorMessage(error)}); set another HOST or PORT`])
  })
  const host = settings.HOST.includes(':') ? `[${settings.HOST}]` : settings.HOST
  return {
    url: `${settings.TLS_CERT_FILE ? 'https' : 'http'}://${host}:${(app.server.address() as AddressInfo).port}`,
    async close() {
      const closeTimer = setTimeout(() => app.server.closeAllConnections(), CLOSE_TIMEOUT_MS)
      await app.close()
      clearTimeout(closeTimer)
    },
  }
}
