import { KnownSecrets } from '../sandbox/secrets.ts'
import type { ServerConfig } from './config.ts'

const SECRET_NAME = /key|token|secret|pass|pwd|auth|credential|cookie|login|(^|[_-])(pat|dsn|sig)$/i
const FILE_NAME = /[_-](file|path|dir)$/i
const TOKEN_PATTERN = /^(?=.*\d)(?=.*[a-z])\w[\w+=.~-]{19,}$/i

export interface ServerSecrets {
  /** Masks logs and errors. It includes every value of `env` and `headers`. */
  all: KnownSecrets
  /** Masks tool results. It omits values such as NODE_ENV's "production", whose masking would corrupt file contents. */
  likely: KnownSecrets
}

function listNamedValues({ address, variables }: ServerConfig): [name: string, value: string][] {
  const configured = Object.entries((address.transport === 'http' ? address.headers : address.env) ?? {})
  const query = address.transport === 'http' ? new URL(address.url).searchParams : []
  return [...configured, ...query, ...variables.filter(([name]) => !/_(ROOT|DIR)$/.test(name))]
}

export function collectSecrets(config: ServerConfig): ServerSecrets {
  const { address } = config
  const named = listNamedValues(config)
  const args = address.transport === 'stdio' ? address.args : []
  const likely = [
    ...named
      .filter(([name, value]) => (SECRET_NAME.test(name) && !FILE_NAME.test(name)) || TOKEN_PATTERN.test(value))
      .flatMap(([, value]) => [value, value.replace(/^(Bearer|Basic|Token) +/i, '')]),
    ...[...named.map(([, value]) => value), ...args].flatMap((text) => /\/\/[^/:]*:([^/]+)@/.exec(text)?.[1] ?? []),
  ]
  return { likely: new KnownSecrets(likely), all: new KnownSecrets([...likely, ...named.map(([, value]) => value)]) }
}
