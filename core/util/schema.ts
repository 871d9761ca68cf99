import { createContext, Script } from 'node:vm'
import { Ajv, type ErrorObject, type Options, type ValidateFunction } from 'ajv'
import { getErrorMessage, InvalidInput, type IssuePath, type ValidationIssue } from './errors.ts'
import { stringifyJson, type JsonObject } from './json.ts'

/** Returns the issues of `value`, and fills in the schema's defaults in place. */
export type Validator = (value: unknown) => ValidationIssue[]

const MAX_ISSUES = 20
// Ajv's optimiser would add to the time that start-up spends on compiling.
const AJV_OPTIONS: Options = {
  allErrors: true,
  useDefaults: true,
  strict: false,
  validateSchema: false,
  meta: false,
  code: { optimize: false },
}
const defaultAjv = new Ajv(AJV_OPTIONS)
const coercingAjv = new Ajv({ ...AJV_OPTIONS, coerceTypes: true })

const TYPE_NAMES: Record<string, string> = {
  string: 'text',
  integer: 'an integer',
  number: 'a number',
  boolean: 'true or false',
  array: 'a list',
  object: 'an object',
}

function toIssue({ instancePath, keyword, params, message }: ErrorObject): ValidationIssue {
  const loc = instancePath
    .split('/')
    .slice(1)
    .map((key) => (/^\d{1,9}$/.test(key) ? Number(key) : key.replaceAll('~1', '/').replaceAll('~0', '~')))
  switch (keyword) {
    case 'required':
      return { type: 'missing', loc: [...loc, String(params.missingProperty)], msg: 'is required' }
    case 'additionalProperties':
      return { type: 'extra_forbidden', loc: [...loc, String(params.additionalProperty)], msg: 'is not a known key' }
    case 'enum':
      return { type: keyword, loc, msg: `must be one of ${JSON.stringify(params.allowedValues).slice(1, -1)}` }
    case 'type': {
      const types = String(params.type).split(',')
      return { type: keyword, loc, msg: `must be ${types.map((type) => TYPE_NAMES[type] ?? type).join(' or ')}` }
    }
    default:
      return { type: keyword, loc, msg: message ?? 'is not valid' }
  }
}

function listIssues(validate: ValidateFunction, value: unknown): ValidationIssue[] {
  if (validate(value)) return []
  // An `if` error only repeats that its branch failed.
  const errors = (validate.errors ?? []).filter(({ keyword }) => keyword !== 'if')
  return errors.slice(0, MAX_ISSUES).map(toIssue)
}

/**
 * Returns a validator that compiles `schema` on first use, to keep start-up short. With `coerce`, `"5"` is read as 5.
 * @example
 * const validate = createValidator({ type: 'object', required: ['name'] })
 * validate({}) // [{ type: 'missing', loc: ['name'], msg: 'is required' }]
 */
export function createValidator(schema: object, { coerce = false }: { coerce?: boolean } = {}): Validator {
  let validate: ValidateFunction | undefined
  return (value) => {
    validate ??= (coerce ? coercingAjv : defaultAjv).compile(schema)
    return listIssues(validate, value)
  }
}

/** Compiles `schema` immediately in its own Ajv instance. A shared instance would retain the schema and its `$id`. */
export function createIsolatedValidator(schema: object): Validator {
  const validate = new Ajv({ ...AJV_OPTIONS, logger: false }).compile(schema)
  return (value) => listIssues(validate, value)
}

export function prefixIssuePaths(prefix: IssuePath, issues: readonly ValidationIssue[]): ValidationIssue[] {
  return issues.map((issue) => ({ ...issue, loc: [...prefix, ...issue.loc] }))
}

const MAX_SCHEMA_LENGTH = 64 * 1024
const COMPILE_TIMEOUT_MS = 2000
const VALIDATE_TIMEOUT_MS = 500

// Without these keywords, validation takes at most (schema length × value length) steps.
const UNBOUNDED_KEYWORDS = /"(?:pattern|patternProperties|uniqueItems|\$\w*ref)":/i
const MAX_STEPS_WITHOUT_TIMEOUT = 1_000_000

const taskScript = new Script('task()')
let vmContext: { task?: () => unknown } | undefined

/** Returns a function that checks, after a timeout, whether the process got little CPU time or was interrupted late. */
function createStallDetector(timeoutMs: number): () => boolean {
  const [startedAt, cpuBefore] = [performance.now(), process.cpuUsage()]
  return () => {
    const { user, system } = process.cpuUsage(cpuBefore)
    return performance.now() - startedAt > timeoutMs * 1.25 || (user + system) / 1000 < timeoutMs / 2
  }
}

/** Only `vm` can interrupt synchronous code, such as a regular expression that backtracks for ever. */
function runWithTimeout<Value>(timeoutMs: number, task: () => Value, canRetry: boolean = true): Value {
  vmContext ??= createContext({})
  vmContext.task = task
  const hasStalled = createStallDetector(timeoutMs)
  try {
    return taskScript.runInContext(vmContext, { timeout: timeoutMs }) as Value
  } catch (error) {
    const timedOut = (error as NodeJS.ErrnoException).code === 'ERR_SCRIPT_EXECUTION_TIMEOUT'
    if (timedOut && canRetry && hasStalled()) return runWithTimeout(timeoutMs, task, false)
    throw new InvalidInput([{ type: 'schema', loc: ['schema'], msg: `cannot be used: ${getErrorMessage(error)}` }])
  } finally {
    vmContext.task = undefined
  }
}

const validatorCache = new WeakMap<JsonObject, Validator>()

/**
 * Returns a validator for a `schema` from a plugin, an operator or an MCP server. This function and the validator throw
 * `InvalidInput` if the schema is invalid, too long or too slow.
 */
export function compileUntrustedSchema(schema: JsonObject): Validator {
  return validatorCache.getOrInsertComputed(schema, createTimeLimitedValidator)
}

function createTimeLimitedValidator(schema: JsonObject): Validator {
  let text = ''
  const validateDirectly = runWithTimeout(COMPILE_TIMEOUT_MS, () => {
    text = JSON.stringify(schema)
    if (text.length > MAX_SCHEMA_LENGTH) throw new Error(`it has over ${MAX_SCHEMA_LENGTH} characters`)
    // With `$async`, Ajv would return a promise instead of a boolean.
    return createIsolatedValidator({ ...schema, $async: false })
  })
  // A timeout starts a thread, which costs far more than a typical validation.
  const maxLengthWithoutTimeout = UNBOUNDED_KEYWORDS.test(text) ? 0 : MAX_STEPS_WITHOUT_TIMEOUT / text.length
  return (value) =>
    stringifyJson([value]).length <= maxLengthWithoutTimeout
      ? validateDirectly(value)
      : runWithTimeout(VALIDATE_TIMEOUT_MS, () => validateDirectly(value))
}
