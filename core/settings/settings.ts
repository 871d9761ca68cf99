import { join, resolve } from 'node:path'
import { ConfigError, getErrorMessage } from '../util/errors.ts'
import { LIMITS } from '../util/limits.ts'
import { resolvePackagePath } from '../util/package.ts'
import { isTopicFilter, TOPIC_FILTER_RULE } from '../util/topics.ts'
import { getVariable, readSecret, type Environment } from './environment.ts'
import { GOAL_SETTINGS, TOOL_SETTINGS } from './goal-settings.ts'
import { listModelConflicts, MODEL_SETTINGS } from './model-settings.ts'
import {
  choice,
  flag,
  httpUrl,
  integer,
  number,
  path,
  postgresUrl,
  secret,
  text,
  token,
  type SettingValues,
} from './setting-parsers.ts'

export const DEFAULTS_DIR = resolvePackagePath('defaults')

const DAY_SECONDS = 86_400

/** Every setting, by the name of its environment variable. `docs/settings.md` explains each. */
export const SETTINGS = {
  HOST: text('127.0.0.1'),
  PORT: integer(5002, 0, 65_535),
  TLS_CERT_FILE: path,
  TLS_KEY_FILE: path,
  API_TOKEN: token,
  API_AUTH: choice(['auto', 'on', 'off']),
  STATELY_INSPECT_URL: httpUrl(undefined),
  LOG_LEVEL: choice(['info', 'debug', 'warn', 'error', 'fatal', 'silent'], {
    notset: 'debug',
    trace: 'debug',
    warning: 'warn',
    critical: 'fatal',
  }),

  DATABASE_URL: postgresUrl,
  DATA_DIR: path,
  OUTPUT_DIR: path,
  USE_CASE_CONFIGS_DIR: path,
  USE_CASE_PROMPTS_DIR: path,
  AGENTS_CONFIG_PATH: path,
  FALLBACK_POLICY_PATH: path,

  LLM_MODE: choice(['fallback', 'llm']),
  ...MODEL_SETTINGS,
  ...GOAL_SETTINGS,
  ...TOOL_SETTINGS,
  ROUTER_ENABLED: flag(false),
  KB_RELEVANCE_FLOOR: number(0.5, 0, 1),
  AGENT_MODE: choice(['routing', 'sequential']),
  RUN_CONCURRENCY: integer(64, 1, 10_000),
  AGENT_CONCURRENCY: integer(16, 1, 1000),
  MAX_QUEUED_RUNS: integer(100_000, 1),
  RUN_RETENTION_SECONDS: number(DAY_SECONDS, -1e12, 1e12),
  MAX_RETAINED_RUNS: integer(100_000, 0),

  STORAGE_SERVICE_URL: httpUrl('http://127.0.0.1:5001'),
  STORAGE_CONNECT_TIMEOUT_SECONDS: number(3, 0.001, DAY_SECONDS),
  STORAGE_READ_TIMEOUT_SECONDS: number(10, 0.001, DAY_SECONDS),
  STORAGE_READ_MAX_ATTEMPTS: integer(3, 1, 100),
  STORAGE_RETRY_BACKOFF_SECONDS: number(0.25, 0, 3600),

  MQTT_DISABLED: flag(false),
  MQTT_HOST: text(undefined),
  MQTT_PORT: integer(1883, 0, 65_535),
  MQTT_BATCH_TOPIC: text('apm/batch-complete'),
  MQTT_BATCH_CLIENT_ID: text('agent-quality-handler-batch'),
  MQTT_QOS: integer(1, 0, 2),
  MQTT_KEEPALIVE: integer(60, 0, 65_535),
  MQTT_MAX_PAYLOAD_BYTES: integer(LIMITS.requestBodyBytes, 1, 268_435_455),
  MQTT_USERNAME: text(undefined),
  MQTT_PASSWORD: secret,
  MQTT_TLS: flag(false),
  MQTT_CA_FILE: path,
  MQTT_CERT_FILE: path,
  MQTT_KEY_FILE: path,
  MQTT_ACK: choice(['stored', 'terminal']),
  MQTT_PUBLISH: flag(true),
  MQTT_TOPIC_PREFIX: text('andon'),
  MQTT_REJECTED_MAX_BYTES: integer(268_435_456, 1, Number.MAX_SAFE_INTEGER),
}

/** The settings that `readSecret` reads, so each also has a `_FILE` variable. */
const SECRET_SETTINGS = new Set(['API_TOKEN', 'DATABASE_URL', 'LLM_API_KEY', 'MQTT_PASSWORD'])

type ParsedSettings = SettingValues<typeof SETTINGS>

/** The paths whose defaults follow from others. `FALLBACK_POLICY_PATH` stays unset, since its default file is optional. */
type PathName = 'DATA_DIR' | 'OUTPUT_DIR' | 'USE_CASE_CONFIGS_DIR' | 'USE_CASE_PROMPTS_DIR' | 'AGENTS_CONFIG_PATH'
type Paths = Readonly<Record<PathName, string>>

export type Settings = ParsedSettings & Paths

export function isLoopback(host: string): boolean {
  return /^(localhost|127(\.\d{1,3}){3}|\[?::1]?)$/i.test(host)
}

function resolvePaths(settings: ParsedSettings): Paths {
  const dataDir =
    settings.DATA_DIR ?? (settings.OUTPUT_DIR ? join(settings.OUTPUT_DIR, '.andon') : resolve('andon-data'))
  const configsDir = settings.USE_CASE_CONFIGS_DIR ?? join(DEFAULTS_DIR, 'config')
  return {
    DATA_DIR: dataDir,
    OUTPUT_DIR: settings.OUTPUT_DIR ?? join(dataDir, 'output'),
    USE_CASE_CONFIGS_DIR: configsDir,
    USE_CASE_PROMPTS_DIR: settings.USE_CASE_PROMPTS_DIR ?? join(DEFAULTS_DIR, 'prompts'),
    AGENTS_CONFIG_PATH: settings.AGENTS_CONFIG_PATH ?? join(configsDir, 'agents.yaml'),
  }
}

/** Returns an error message for each invalid combination of `settings`. */
function listConflicts(settings: ParsedSettings): string[] {
  if (settings.MQTT_DISABLED) return []
  const { MQTT_HOST, MQTT_USERNAME, MQTT_PASSWORD, MQTT_TOPIC_PREFIX } = settings
  const isBrokerOpen = !MQTT_HOST && !isLoopback(settings.HOST) && !(MQTT_USERNAME && MQTT_PASSWORD)
  const lacksSharedBroker = settings.DATABASE_URL && !MQTT_HOST
  return [
    isBrokerOpen &&
      `MQTT_USERNAME and MQTT_PASSWORD are needed, because the embedded broker would listen on ${settings.HOST}; or set MQTT_HOST, or MQTT_DISABLED=true`,
    lacksSharedBroker &&
      'DATABASE_URL needs MQTT_HOST or MQTT_DISABLED=true, because each host would embed a broker of its own, and its subscribers would miss what the others publish',
    // An IPv6 address has at least two colons.
    /[/@[\s]|^[^:]*:[^:]*$/.test(MQTT_HOST ?? '') &&
      'MQTT_HOST must be only a host name or an address; the rest belongs in MQTT_PORT, MQTT_TLS, MQTT_USERNAME and MQTT_PASSWORD',
    MQTT_PASSWORD && !MQTT_USERNAME && 'MQTT_PASSWORD needs MQTT_USERNAME',
    !settings.MQTT_CERT_FILE !== !settings.MQTT_KEY_FILE && 'MQTT_CERT_FILE and MQTT_KEY_FILE must be set together',
    !isTopicFilter(settings.MQTT_BATCH_TOPIC) && `MQTT_BATCH_TOPIC ${TOPIC_FILTER_RULE}`,
    /^\$|[+#\0]/.test(MQTT_TOPIC_PREFIX) && 'MQTT_TOPIC_PREFIX must not contain "+" or "#", nor start with "$"',
  ].flatMap((message) => message || [])
}

/** Puts `password` into a `databaseUrl` that has none. The driver would read `PGPASSWORD` without normalizing it. */
function addDatabasePassword(databaseUrl: string, password: string | undefined): string {
  const url = URL.parse(databaseUrl)
  if (!password || !url?.host || url.password || url.searchParams.has('password')) return databaseUrl
  url.password = encodeURIComponent(password)
  return url.href
}

/** Throws a `ConfigError` that lists every issue. */
export function readSettings(environment: Environment): Settings {
  const issues: string[] = []
  const collectSecret = (name: string): string | undefined => {
    try {
      return readSecret(environment, name)
    } catch (error) {
      issues.push(...(error as ConfigError).issues)
      return undefined
    }
  }
  const entries = Object.entries(SETTINGS).map(([name, parse]) => {
    const isSecret = SECRET_SETTINGS.has(name)
    const rawValue = isSecret ? collectSecret(name) : getVariable(environment, name)
    try {
      return [name, parse(rawValue)]
    } catch (error) {
      // A URL can hold a password.
      const received = isSecret || name.endsWith('_URL') ? '' : `, not ${JSON.stringify(rawValue)}`
      issues.push(`${name} must be ${getErrorMessage(error)}${received}`)
      return [name, parse(undefined)]
    }
  })
  const settings = Object.fromEntries(entries) as ParsedSettings
  const DATABASE_URL = settings.DATABASE_URL && addDatabasePassword(settings.DATABASE_URL, collectSecret('PGPASSWORD'))
  if (!settings.TLS_CERT_FILE !== !settings.TLS_KEY_FILE)
    issues.push('TLS_CERT_FILE and TLS_KEY_FILE must be set together')
  issues.push(...listConflicts(settings), ...(settings.LLM_MODE === 'llm' ? listModelConflicts(settings) : []))
  if (issues.length > 0) throw new ConfigError(issues)
  return { ...settings, DATABASE_URL, ...resolvePaths(settings) }
}
