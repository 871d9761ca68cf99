/** Maps each user-visible error type to its HTTP status. */
export const ERROR_TYPES = {
  ConfigError: 500,
  InvalidInput: 422,
  NotFound: 404,
  Conflict: 409,
  Unauthorized: 401,
  Forbidden: 403,
  QueueFull: 429,
  TooManyLogins: 429,
  UploadTooLarge: 413,
  StoreUnavailable: 503,
  ShuttingDown: 503,
  StorageConnectionError: 502,
  StorageHTTPError: 502,
  StorageContractError: 502,
  TooManyDetections: 413,
  AgentTimeout: 504,
  AgentOutputError: 500,
  ModelUnavailable: 503,
  ModelRequestError: 502,
  ModelReplyError: 502,
  ModelBudgetExceeded: 429,
  PermissionDenied: 403,
  PluginError: 500,
  InstallError: 422,
  FetchError: 502,
  QuotaExceeded: 413,
  RunCancelled: 409,
} as const

export type ErrorType = keyof typeof ERROR_TYPES

export class AndonError extends Error {
  override readonly name: ErrorType
  /** True if the error is transient, so that a retry can succeed. */
  readonly retryable: boolean

  constructor(type: ErrorType, message: string, options: { retryable?: boolean; cause?: unknown } = {}) {
    super(message, 'cause' in options ? { cause: options.cause } : undefined)
    this.name = type
    this.retryable = options.retryable ?? false
  }
}

/** Reports all configuration issues in one error. */
export class ConfigError extends AndonError {
  readonly issues: readonly string[]

  constructor(issues: readonly string[]) {
    super('ConfigError', `The configuration is not valid:\n${issues.map((issue) => `  - ${issue}`).join('\n')}`)
    this.issues = issues
  }
}

/** The keys and indexes that lead to an invalid value. */
export type IssuePath = (string | number)[]

/** One entry of a 422 response, in the format that AQH's clients expect. */
export interface ValidationIssue {
  type: string
  loc: IssuePath
  msg: string
}

export function formatIssue({ loc, msg }: ValidationIssue): string {
  return loc.length > 0 ? `${loc.join('.')} ${msg}` : msg
}

export class InvalidInput extends AndonError {
  readonly issues: readonly ValidationIssue[]

  constructor(issues: readonly ValidationIssue[]) {
    super('InvalidInput', issues.map(formatIssue).join('; '))
    this.issues = issues
  }
}

export function createValueError(loc: IssuePath, msg: string): InvalidInput {
  return new InvalidInput([{ type: 'value_error', loc, msg }])
}

export interface SerializedError {
  type: string
  message: string
  retryable: boolean
}

export function getErrorMessage(error: unknown): string {
  // Node's error for a host name whose addresses all fail has an empty message.
  if (error instanceof AggregateError && error.message === '') return error.errors.map(getErrorMessage).join('; ')
  return error instanceof Error ? error.message : String(error)
}

export function serializeError(error: unknown): SerializedError {
  return {
    type: error instanceof Error ? error.name : 'Error',
    message: getErrorMessage(error),
    retryable: error instanceof AndonError && error.retryable,
  }
}

/** `Promise.all` that waits for every part, and joins their `ConfigError`s into one. */
export async function awaitAllConfigParts<const Parts extends readonly unknown[]>(
  parts: Parts,
): Promise<{ -readonly [Index in keyof Parts]: Awaited<Parts[Index]> }> {
  const issues = (await Promise.allSettled<readonly unknown[]>(parts)).flatMap((part) =>
    part.status === 'rejected' && part.reason instanceof ConfigError ? part.reason.issues : [],
  )
  if (issues.length > 0) throw new ConfigError(issues)
  return Promise.all(parts)
}
