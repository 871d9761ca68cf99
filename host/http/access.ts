import { hash, timingSafeEqual } from 'node:crypto'
import type { FastifyInstance, FastifyRequest } from 'fastify'
import { ADMIN, type Principal } from '../../core/runs/users.ts'
import { isLoopback, type Settings } from '../../core/settings/settings.ts'
import { AndonError } from '../../core/util/errors.ts'
import type { StoredAccounts } from '../users/accounts.ts'

/**
 * Who may call a route without a token: anybody (`public`); direct callers of a host on loopback (`local`); the same,
 * or anybody with `API_AUTH=off` (`aqh`); or nobody (`user`, `admin`). An operator's token is valid for all but
 * `admin`.
 */
export type Access = 'public' | 'aqh' | 'local' | 'user' | 'admin'

declare module 'fastify' {
  interface FastifyContextConfig {
    /** Defaults to `admin`. */
    access?: Access
  }
  interface FastifyRequest {
    /** The owner of the request's token, if that is valid. Always set on `user` and `admin` routes. */
    principal: Principal | undefined
  }
  interface FastifyInstance {
    /** Validates the request's token again. A long response uses this to notice that the token was revoked. */
    authenticate(request: FastifyRequest): Promise<Principal | undefined>
  }
}

/** Call this only on a `user` or `admin` route. */
export function getUsername({ principal }: FastifyRequest): string {
  return principal!.username
}

const computeDigest = (text: string): Buffer => hash('sha256', text, 'buffer')

export function getBearerToken({ headers }: FastifyRequest): string | undefined {
  return /^Bearer +(.+)$/i.exec(headers.authorization ?? '')?.[1]
}

/** Whether the caller sent a token, even an empty or malformed one. Basic credentials are meant for a proxy. */
function hasToken({ headers: { authorization } }: FastifyRequest): boolean {
  return Boolean(authorization) && !/^Basic /i.test(authorization!)
}

const FORWARDING_HEADER = /^(?:via|(?:x-(?:original-)?)?forwarded(?:-.+)?|x-real-ip|(?:.+-)?(?:client|connecting)-ip)$/

/** Whether a proxy relayed the request. A bare `proxy_pass` of nginx adds no header, but sends HTTP/1.0. */
function isForwarded({ headers, raw }: FastifyRequest): boolean {
  return raw.httpVersion === '1.0' || Object.keys(headers).some((name) => FORWARDING_HEADER.test(name))
}

function isLoopbackUrl(url: string): boolean {
  return URL.canParse(url) && isLoopback(new URL(url).hostname)
}

/** A web page can make its visitor's browser call a loopback address, but cannot forge the Host and Origin headers. */
function rejectCrossSiteRequest({ headers: { host, origin } }: FastifyRequest): void {
  const isForeignHost = host !== undefined && !isLoopbackUrl(`http://${host}`)
  if (!isForeignHost && (origin === undefined || isLoopbackUrl(origin))) return
  const message = `Andon listens on loopback, and the ${isForeignHost ? 'Host' : 'Origin'} header names another site; send the API token, or set HOST`
  throw new AndonError('Forbidden', message)
}

function createUnauthorizedError(access: Access, hasInvalidToken: boolean): AndonError {
  const login = access === 'admin' ? '' : ', or one from POST /api/auth/login'
  const hint =
    access === 'aqh' && !hasInvalidToken ? '. On a private network, API_AUTH=off opens the routes that AQH has' : ''
  const message = `Send "Authorization: Bearer <token>", with API_TOKEN or the token in DATA_DIR/admin.token${login}${hint}`
  return new AndonError('Unauthorized', hasInvalidToken ? `The token is not valid. ${message}` : message)
}

/** Sets each request's `principal`, and rejects a request that may not call its route. */
export function registerAccessControl(
  app: FastifyInstance,
  settings: Settings,
  adminToken: string,
  accounts: StoredAccounts,
): void {
  const listensOnLoopback = isLoopback(settings.HOST)
  const adminTokenDigest = computeDigest(adminToken)

  function checkAnonymousAccess(request: FastifyRequest, access: Access): void {
    // Public routes ignore the token, so that a client with an expired one can log in again.
    if (access !== 'public' && hasToken(request)) throw createUnauthorizedError(access, true)
    const isLocal = listensOnLoopback && settings.API_AUTH !== 'on' && !isForwarded(request)
    if (isLocal) rejectCrossSiteRequest(request)
    const isAllowedByAccess: Record<Access, boolean> = {
      public: true,
      aqh: isLocal || settings.API_AUTH === 'off',
      local: isLocal,
      user: false,
      admin: false,
    }
    if (!isAllowedByAccess[access]) throw createUnauthorizedError(access, false)
  }

  function checkAccess(request: FastifyRequest): void {
    const { principal } = request
    const access = request.is404 ? 'public' : (request.routeOptions.config.access ?? 'admin')
    if (!principal) checkAnonymousAccess(request, access)
    if (principal?.role === 'operator' && access === 'admin') throw new AndonError('Forbidden', 'This needs an admin')
  }

  app.decorateRequest('principal', undefined)
  app.decorate('authenticate', async (request: FastifyRequest) => {
    const token = getBearerToken(request)
    if (token === undefined) return undefined
    return timingSafeEqual(computeDigest(token), adminTokenDigest) ? ADMIN : accounts.findTokenHolder(token)
  })
  app.addHook('onRequest', async (request, reply) => {
    reply.header('x-content-type-options', 'nosniff')
    if (request.headers.authorization) request.principal = await app.authenticate(request)
    checkAccess(request)
  })
}
