import type { Settings } from '../../core/settings/settings.ts'
import { readClientTlsOptions } from '../../core/settings/tls.ts'
import { AndonError, formatIssue, getErrorMessage, type ValidationIssue } from '../../core/util/errors.ts'
import { parseJson, stringifyJson } from '../../core/util/json.ts'
import { findAdminToken } from '../users/admin-token.ts'

/** Returns the URL of the local host. A wildcard `HOST` becomes the loopback address. */
export function getHostUrl({ HOST, PORT, TLS_CERT_FILE }: Settings): string {
  const host = HOST === '0.0.0.0' ? '127.0.0.1' : HOST === '::' ? '::1' : HOST
  return `${TLS_CERT_FILE ? 'https' : 'http'}://${host.includes(':') ? `[${host}]` : host}:${PORT}`
}

/** Returns a `fetch` that trusts the certificate in `TLS_CERT_FILE`. */
export function createHostFetch({ TLS_CERT_FILE }: Settings): typeof fetch {
  if (!TLS_CERT_FILE) return fetch
  const connect = readClientTlsOptions(TLS_CERT_FILE)
  const agent = import('undici').then(({ Agent }) => new Agent({ connect: connect as object }))
  return async (url, init) => fetch(url, { ...init, dispatcher: await agent } as object)
}

export function createUnreachableError(url: string, error: unknown): AndonError {
  const hint = 'start `andon serve`, and give this command the same TLS_CERT_FILE, HOST, PORT and DATA_DIR or API_TOKEN'
  const message = `Cannot use the host at ${url} (${getErrorMessage(error)}); ${hint}`
  return new AndonError('NotFound', message, { retryable: true })
}

/**
 * Rejects with the `detail` of an error response, as a `Conflict` for status 409. The error is retryable if the host is
 * unreachable or responds with 503.
 */
export type HostClient = <Result>(method: string, path: string, body?: object) => Promise<Result>

/** Returns a client for the REST API of the host that `settings` describe. */
export function createHostClient(settings: Settings): HostClient {
  const url = getHostUrl(settings)
  const token = findAdminToken(settings)
  const fetchFromHost = createHostFetch(settings)
  const headers = token ? { authorization: `Bearer ${token}` } : undefined
  return async <Result>(method: string, path: string, requestBody?: object) => {
    const body = requestBody instanceof FormData ? requestBody : requestBody && stringifyJson(requestBody)
    let response: Response, responseBody: unknown
    try {
      response = await fetchFromHost(url + path, { method, headers, body })
      responseBody = parseJson((await response.text()) || '{}')
    } catch (error) {
      throw createUnreachableError(url, (error as Error).cause ?? error)
    }
    if (response.ok) return responseBody as Result
    const { detail = `The host answered ${response.status}` } = responseBody as { detail?: string | ValidationIssue[] }
    const message = typeof detail === 'string' ? detail : detail.map(formatIssue).join('; ')
    const type = response.status === 409 ? 'Conflict' : 'InvalidInput'
    throw new AndonError(type, message, { retryable: response.status === 503 })
  }
}
