import { parse, printParseErrorCode, type ParseError } from 'jsonc-parser'
import { mcpServerSchema } from '../../core/goals/tool-admin.ts'
import { readSecret, type Environment } from '../../core/settings/environment.ts'
import { ConfigError, createValueError, getErrorMessage, InvalidInput } from '../../core/util/errors.ts'
import { isJsonObject, type JsonObject } from '../../core/util/json.ts'
import { createValidator } from '../../core/util/schema.ts'
import type { SpawnOptions } from '../child-process.ts'

export const MAX_SERVERS = 100

interface ServerEntry extends Partial<SpawnOptions> {
  transport?: string
  type?: unknown
  url?: string
  headers?: Record<string, string>
}

export interface HttpAddress {
  transport: 'http'
  url: string
  headers: Readonly<Record<string, string>>
}

export type ServerAddress = ({ transport: 'stdio' } & SpawnOptions) | HttpAddress

export interface ServerConfig {
  address: ServerAddress
  /** The environment variables that were expanded in `address`. */
  variables: [name: string, value: string][]
}

const validateServer = createValidator(mcpServerSchema, { coerce: true })

function throwValueError(loc: string[], msg: string): never {
  throw createValueError(loc, msg)
}

/** Returns the unvalidated entries by name. A syntax error gives only its position, since the text may be a secret. */
export function parseServersFile(path: string, content: string): Map<string, unknown> {
  const errors: ParseError[] = []
  const file: unknown = parse(content, errors, { allowTrailingComma: true, allowEmptyContent: true }) ?? {}
  const [firstError] = errors
  if (firstError) {
    const lines = content.slice(0, firstError.offset).split('\n')
    const position = `${path}:${lines.length}:${lines.at(-1)!.length + 1}`
    throw new ConfigError([`${position}: it is not JSON (${printParseErrorCode(firstError.error)})`])
  }
  const isEmpty = isJsonObject(file) && Object.keys(file).length === 0
  const servers = isJsonObject(file) && !isEmpty ? (file.mcpServers ?? file.servers) : file
  if (!isJsonObject(servers)) throw new ConfigError([`${path}: it must be {"mcpServers": {"<name>": {...}}}`])
  if (Object.keys(servers).length > MAX_SERVERS) throw new ConfigError([`${path}: it has over ${MAX_SERVERS} servers`])
  return new Map(Object.entries(servers))
}

function createHttpAddress(url: string, rawHeaders: Record<string, string>): HttpAddress {
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) throwValueError(['url'], 'must start with http:// or https://')
  const { username, password } = new URL(url)
  if (username || password) throwValueError(['url'], 'must not contain credentials; use an Authorization header')
  const headers = Object.entries(rawHeaders).map(([name, value]) => [name, value.trim()] as const)
  for (const [name, value] of headers) {
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name)) throwValueError(['headers'], 'has a key that is not the name of a header')
    if (/[^\t -~]/.test(value)) throwValueError(['headers', name], 'must be one line of ASCII')
  }
  return { transport: 'http', url, headers: Object.fromEntries(headers) }
}

function readServerSecret(environment: Environment, name: string): string | undefined {
  try {
    return readSecret(environment, name)
  } catch (error) {
    return throwValueError([], `cannot read a secret: ${getErrorMessage(error)}`)
  }
}

export function isDisabled(entry: unknown): boolean {
  return isJsonObject(entry) && entry.disabled === true
}

/** Validates `entry`, and expands `${NAME}` and `${NAME:-default}` in it. Throws `InvalidInput`. */
export function parseServerConfig(name: string, entry: unknown, environment: Environment): ServerConfig {
  // Without these rules, two servers could both produce the tool name `a__b__c`.
  if (!/^[^\p{C}/]{1,64}$/u.test(name) || /__|_$|^\.+$/.test(name)) {
    throwValueError(['name'], 'must have 1 to 64 characters, with no "/" or "__", and not end in "_"')
  }
  const serverEntry = structuredClone(entry) as ServerEntry & JsonObject
  const issues = validateServer(serverEntry)
  if (issues.length > 0) throw new InvalidInput(issues)

  const variables: ServerConfig['variables'] = []
  const expandVariables = (value: string): string =>
    value.replace(/\$\{(?:env:)?(\w+)(?::-([^}]*))?}/g, (_match, key: string, fallback?: string) => {
      const resolved = readServerSecret(environment, key) ?? fallback
      if (resolved === undefined) throwValueError([], `needs the variable ${key}, which is not set`)
      variables.push([key, resolved])
      return resolved
    })
  const expandRecord = (record: Readonly<Record<string, string>> = {}): Record<string, string> =>
    Object.fromEntries(Object.entries(record).map(([key, value]) => [key, expandVariables(value)]))

  const { command, args = [], cwd, url, type } = serverEntry
  const transportName = serverEntry.transport ?? (typeof type === 'string' ? type : undefined)
  if (!transportName && Boolean(command) === Boolean(url)) throwValueError([], 'needs either a command or a url')
  const transport = transportName?.toLowerCase().replace(/^streamable[-_]?/, '') || (command ? 'stdio' : 'http')
  if (transport === 'http') {
    const expandedUrl = expandVariables(url || throwValueError(['url'], 'is required')).trim()
    return { address: createHttpAddress(expandedUrl, expandRecord(serverEntry.headers)), variables }
  }
  if (transport !== 'stdio')
    throwValueError(['transport'], 'must be stdio or http (Streamable HTTP, not the older SSE)')
  const program: SpawnOptions = {
    command: expandVariables(command ?? throwValueError(['command'], 'is required')).trim(),
    args: args.map(expandVariables),
    env: expandRecord(serverEntry.env),
    cwd: cwd ? expandVariables(cwd) : undefined,
  }
  return { address: { transport, ...program }, variables }
}
