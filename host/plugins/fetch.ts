import dns from 'node:dns'
import { BlockList, type LookupFunction } from 'node:net'
import { Agent, fetch, Headers, type Response } from 'undici'
import type { FetchInit, FetchResponse } from '../../core/agents/capabilities.ts'
import { withLinkedAbortController } from '../../core/util/concurrency.ts'
import { AndonError, getErrorMessage, InvalidInput } from '../../core/util/errors.ts'
import { formatMebibytes } from '../../core/util/limits.ts'
import { createValidator, prefixIssuePaths } from '../../core/util/schema.ts'
import { getEndpoint, getGrantConfigKey, parseHttpUrl, resolveGrantEndpoint } from '../../plugins/install/grants.ts'
import { PLUGIN_LIMITS } from '../../plugins/sandbox/limits.ts'
import type { AgentCall } from '../agents/agent-context.ts'

const REDIRECT_STATUSES = [301, 302, 303, 307, 308]

const validateInit = createValidator({
  type: 'object',
  properties: {
    method: { type: 'string' },
    headers: { type: 'object', maxProperties: 100, additionalProperties: { type: ['string', 'number'] } },
    body: { type: ['string', 'null'] },
  },
})

const LOCAL_ADDRESSES = new BlockList()
for (const subnet of ['0.0.0.0/8', '127.0.0.0/8', '169.254.0.0/16', '::/127', 'fe80::/10']) {
  const [address, bits] = subnet.split('/') as [string, string]
  LOCAL_ADDRESSES.addSubnet(address, Number(bits), address.includes(':') ? 'ipv6' : 'ipv4')
}

/** Rejects loopback and link-local results: the owner of a granted name could point it at the host's ports. */
const lookupRemoteAddress: LookupFunction = (hostname, options, done) =>
  dns.lookup(hostname, { ...options, all: true }, (error, addresses) => {
    if (error) return done(error, [])
    if (addresses.some(({ address, family }) => LOCAL_ADDRESSES.check(address, family === 6 ? 'ipv6' : 'ipv4'))) {
      const message = `${hostname} resolves to a loopback or link-local address, which must be granted by its number`
      return done(new AndonError('PermissionDenied', message), [])
    }
    if (options.all) done(null, addresses)
    else done(null, addresses[0]!.address, addresses[0]!.family)
  })

async function readResponse(response: Response, url: URL): Promise<FetchResponse> {
  const chunks: Uint8Array[] = []
  let byteCount = 0
  for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
    if ((byteCount += chunk.length) > PLUGIN_LIMITS.responseBytes) {
      const limit = formatMebibytes(PLUGIN_LIMITS.responseBytes)
      throw new AndonError('FetchError', `${getEndpoint(url)} answered with more than ${limit}; request less data`)
    }
    chunks.push(chunk)
  }
  const text = new TextDecoder().decode(Buffer.concat(chunks))
  const { ok, status, headers } = response
  return { ok, status, headers, url: url.href, text: async () => text, json: async () => JSON.parse(text) as unknown }
}

/**
 * Returns the request to send after a redirect, as a browser would. Another origin gets no header but `content-type`,
 * since any may contain a secret.
 */
function toRedirectInit(init: FetchInit, status: number, isSameOrigin: boolean): FetchInit {
  const method = init.method?.toUpperCase() ?? 'GET'
  const becomesGet = status === 303 ? method !== 'HEAD' : status < 303 && method === 'POST'
  const contentType = new Headers(init.headers).get('content-type')
  const headers = isSameOrigin ? init.headers : contentType === null ? undefined : { 'content-type': contentType }
  return becomesGet ? { headers } : { ...init, headers }
}

function toFetchError(error: unknown, url: URL): unknown {
  const cause = error instanceof Error && error.cause !== undefined ? error.cause : error
  if (cause instanceof AndonError) return cause
  const { code = '' } = cause as NodeJS.ErrnoException
  const retryable = /^(?:ECONN|E\w*UNREACH|ETIMEDOUT|EAI_AGAIN|EPIPE|UND_ERR_(?:SOCKET|\w*TIMEOUT))/.test(String(code))
  const message = `The request to ${getEndpoint(url)} failed: ${getErrorMessage(cause)}`
  return new AndonError('FetchError', message, { retryable })
}

/** Sends the HTTP requests of agents, each limited to the endpoints in its agent's `http` permission. */
export class GrantedFetch {
  readonly #unrestrictedDispatcher = new Agent()
  readonly #remoteOnlyDispatcher = new Agent({ connect: { lookup: lookupRemoteAddress } })

  async fetch(call: AgentCall, target: string, rawInit: FetchInit = {}): Promise<FetchResponse> {
    const issues = prefixIssuePaths(['init'], validateInit(rawInit))
    const url = parseHttpUrl(target)
    if (!url) issues.push({ type: 'url', loc: ['url'], msg: 'must be an absolute http or https URL' })
    if (!url || issues.length > 0) throw new InvalidInput(issues)

    const init: FetchInit = { method: rawInit.method, headers: rawInit.headers, body: rawInit.body }
    const signals = rawInit.signal ? [call.abort.signal, rawInit.signal] : [call.abort.signal]
    return withLinkedAbortController(signals, ({ signal }) => this.#fetchWithRedirects(call, url, init, signal))
  }

  async #fetchWithRedirects(call: AgentCall, url: URL, init: FetchInit, signal: AbortSignal): Promise<FetchResponse> {
    for (let redirectCount = 0; redirectCount <= PLUGIN_LIMITS.redirects; redirectCount++) {
      const dispatcher = this.#selectDispatcher(call, url)
      try {
        const response: Response = await fetch(url, { ...init, dispatcher, redirect: 'manual', signal })
        const next: URL | undefined = parseHttpUrl(response.headers.get('location'), url)
        if (!next || !REDIRECT_STATUSES.includes(response.status)) return await readResponse(response, url)
        await response.body?.cancel()
        init = toRedirectInit(init, response.status, next.origin === url.origin)
        url = next
      } catch (error) {
        throw toFetchError(error, url)
      }
    }
    throw new AndonError('FetchError', `${getEndpoint(url)} redirected more than ${PLUGIN_LIMITS.redirects} times`)
  }

  async close(): Promise<void> {
    await Promise.all([this.#unrestrictedDispatcher.destroy(), this.#remoteOnlyDispatcher.destroy()])
  }

  #selectDispatcher({ entry, permissions }: AgentCall, url: URL): Agent {
    const endpoint = getEndpoint(url)
    const { http = [] } = permissions
    const grants = http.filter((grant) => resolveGrantEndpoint(grant, entry.agentConfig) === endpoint)
    if (grants.length === 0) {
      const message = `The agent "${entry.name}" lacks the "http" permission for ${endpoint}; it has ${http.join(', ')}`
      throw new AndonError('PermissionDenied', message)
    }
    const allowsLocal = url.hostname === 'localhost' || grants.some(getGrantConfigKey)
    return allowsLocal ? this.#unrestrictedDispatcher : this.#remoteOnlyDispatcher
  }
}
