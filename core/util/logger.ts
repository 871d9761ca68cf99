interface LogMethod {
  (message: string): void
  (fields: object, message: string): void
}

/** The part of pino that Andon uses. */
export interface Logger {
  debug: LogMethod
  info: LogMethod
  warn: LogMethod
  error: LogMethod
  child(fields: Record<string, unknown>): Logger
}

const WARN_INTERVAL_MS = 10_000

/** Logs at most one warning per `WARN_INTERVAL_MS`, for errors that can recur with every message. */
export function createThrottledWarn(logger: Logger): (fields: object, message: string) => void {
  let warnedAt = -Infinity
  return (fields, message) => {
    if (performance.now() - warnedAt < WARN_INTERVAL_MS) return
    warnedAt = performance.now()
    logger.warn(fields, message)
  }
}
