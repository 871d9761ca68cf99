import { parseSeverity, SEVERITIES } from '../rules/severity.ts'
import { readSecret, type Environment } from '../settings/environment.ts'
import type { Settings } from '../settings/settings.ts'
import { getErrorMessage, type IssuePath, type ValidationIssue } from '../util/errors.ts'
import { prefixIssuePaths } from '../util/schema.ts'
import { computeShortHash } from '../util/text.ts'
import { listUnknownPlaceholders, TEMPLATE_FIELDS } from './body-template.ts'
import { INCIDENT_EVENTS, RUN_EVENTS, type EventType, type Subscriber } from './outbox.ts'

const DEFAULT_EVENTS: readonly EventType[] = ['incident.opened', 'incident.escalated', 'run.failed']
const VARIABLE = /\$\{(\w+)\}/g
const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/
const RESERVED_HEADER =
  /^(webhook-(id|timestamp|signature)|content-length|transfer-encoding|connection|upgrade|expect)$/
const SECRET_PREFIX = 'whsec_'

export const webhooksSchema = {
  type: 'array',
  maxItems: 100,
  items: {
    type: 'object',
    required: ['url'],
    // A misspelt key would mean an unsigned or unfiltered webhook.
    additionalProperties: false,
    properties: {
      url: { type: 'string' },
      name: { type: 'string', pattern: '^[A-Za-z0-9_-]{1,64}$' },
      events: { type: 'array', minItems: 1, items: { enum: [...INCIDENT_EVENTS, ...RUN_EVENTS] } },
      min_priority: { type: 'string' },
      headers: { type: 'object', additionalProperties: { type: 'string' } },
      secret_env: { type: 'string' },
      body: { type: ['object', 'array', 'string'] },
    },
  },
} as const

export interface WebhookItem {
  url: string
  name?: string
  events?: EventType[]
  min_priority?: string
  headers?: Record<string, string>
  secret_env?: string
  body?: unknown
}

export interface WithWebhooks {
  webhooks?: WebhookItem[]
}

export interface Webhook extends Subscriber {
  item: WebhookItem
}

/** A webhook with its variables filled in. It holds secrets. */
export interface WebhookEndpoint {
  url: URL
  headers: Record<string, string>
  signingKey?: Buffer
  /** Text is sent as text, and anything else as JSON. */
  template?: unknown
}

const webhookCache = new WeakMap<WithWebhooks, Webhook[]>()

export function listWebhooks(file: WithWebhooks): readonly Webhook[] {
  return webhookCache.getOrInsertComputed(file, () =>
    (file.webhooks ?? []).map((item, index, items) => {
      // `target` must stay the same when other entries are added or removed, since pending messages refer to it.
      const duplicateIndex = items.slice(0, index).filter(({ url, name }) => url === item.url && !name).length
      return {
        target: `webhook-${item.name ?? computeShortHash(`${duplicateIndex} ${item.url}`, 8)}`,
        events: item.events ?? DEFAULT_EVENTS,
        minPriority: parseSeverity(item.min_priority ?? '') ?? 'LOW',
        item,
      }
    }),
  )
}

type IssueReporter = (loc: IssuePath, msg: string) => void

function parseTemplate(body: unknown, contentType: string | undefined, addIssue: IssueReporter): unknown {
  for (const path of listUnknownPlaceholders(body ?? null)) {
    addIssue(['body'], `has the unknown placeholder {{${path}}}; use ${TEMPLATE_FIELDS.join(', ')}`)
  }
  const isText = typeof body === 'string' && !/^\s*(\[\s*)?\{\s*"/.test(body)
  if (contentType && !(isText ? /^text\/plain/i : /json/i).test(contentType)) {
    addIssue(['headers'], `has a Content-Type that does not fit the body, which is ${isText ? 'plain text' : 'JSON'}`)
  }
  if (isText || typeof body !== 'string') return body
  try {
    return JSON.parse(body)
  } catch {
    return addIssue(['body'], 'is not valid JSON; put each placeholder in quotes, as in "{{occurrences}}"')
  }
}

function parseSigningKey(secret: string, addIssue: IssueReporter): Buffer {
  if (!secret.startsWith(SECRET_PREFIX)) return Buffer.from(secret)
  const encoded = secret.slice(SECRET_PREFIX.length)
  if (!/^[A-Za-z\d+/]{2,}=*$/.test(encoded)) addIssue(['secret_env'], `must hold base64 after ${SECRET_PREFIX}`)
  return Buffer.from(encoded, 'base64')
}

/** Expands the variables of `item`. No issue quotes a value, since any value can be a secret. */
export function resolveEndpoint(item: WebhookItem, environment: Environment): WebhookEndpoint | ValidationIssue[] {
  const issues: ValidationIssue[] = []
  const addIssue: IssueReporter = (loc, msg) => void issues.push({ type: 'value_error', loc, msg })
  const readVariable = (name: string, loc: IssuePath): string => {
    try {
      const value = readSecret(environment, name)?.trim()
      if (value !== undefined) return value
      addIssue(loc, `needs the environment variable ${name}, which is not set`)
    } catch (error) {
      addIssue(loc, `cannot read a secret: ${getErrorMessage(error)}`)
    }
    return ''
  }
  const expandVariables = (text: string, loc: IssuePath): string =>
    text.replace(VARIABLE, (_, name) => readVariable(name, loc))

  const url = expandVariables(item.url, ['url']).trim()
  if (issues.length === 0 && !(/^https?:\/\//i.test(url) && URL.canParse(url))) {
    addIssue(['url'], 'must be a URL that starts with http:// or https://')
  }
  const headers: Record<string, string> = {}
  for (const [rawName, text] of Object.entries(item.headers ?? {})) {
    const [name, loc] = [rawName.toLowerCase(), ['headers', rawName]]
    if (!HEADER_NAME.test(name) || RESERVED_HEADER.test(name)) addIssue(loc, 'is not a header that can be set')
    headers[name] = expandVariables(text, loc).trim()
    if (/[^\t -~]/.test(headers[name])) addIssue(loc, 'must be one line of ASCII')
  }
  const template = parseTemplate(item.body, headers['content-type'], addIssue)
  let signingKey: Buffer | undefined
  if (item.secret_env !== undefined) {
    if (/^(?!whsec_)[A-Za-z_]\w*$/.test(item.secret_env)) {
      signingKey = parseSigningKey(readVariable(item.secret_env, ['secret_env']), addIssue)
    } else addIssue(['secret_env'], 'must be the name of an environment variable, not the secret itself')
  }
  return issues.length > 0 ? issues : { url: new URL(url), headers, signingKey, template }
}

/** Returns the issues of `webhooks` that the schema cannot express. */
export function validateWebhooks({ webhooks = [] }: WithWebhooks, environment: Environment): ValidationIssue[] {
  return webhooks.flatMap((item, index) => {
    const endpoint = resolveEndpoint(item, environment)
    const issues = Array.isArray(endpoint) ? endpoint : []
    if (!parseSeverity(item.min_priority ?? 'LOW')) {
      issues.push({ type: 'enum', loc: ['min_priority'], msg: `must be one of ${SEVERITIES.join(', ')}` })
    }
    if (item.name && webhooks.findIndex(({ name }) => name === item.name) < index) {
      issues.push({ type: 'value_error', loc: ['name'], msg: 'is used twice; give each webhook its own' })
    }
    return prefixIssuePaths(['webhooks', index], issues)
  })
}

export const MQTT_SUBSCRIBERS = {
  results: { target: 'mqtt-results', events: RUN_EVENTS, minPriority: 'LOW' },
  incidents: { target: 'mqtt-incidents', events: INCIDENT_EVENTS, minPriority: 'LOW' },
} as const satisfies Record<string, Subscriber>

export function listSubscribers({ file }: { file: WithWebhooks }, settings: Settings): readonly Subscriber[] {
  const webhooks = listWebhooks(file)
  if (settings.MQTT_DISABLED || !settings.MQTT_PUBLISH) return webhooks
  return [MQTT_SUBSCRIBERS.results, MQTT_SUBSCRIBERS.incidents, ...webhooks]
}
