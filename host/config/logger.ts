import { destination, pino, stdTimeFunctions } from 'pino'
import type { Settings } from '../../core/settings/settings.ts'
import type { Logger } from '../../core/util/logger.ts'

const MAX_BUFFERED_BYTES = 8 * 1024 * 1024

/** Logs JSON lines to standard error. A full disk or a stalled reader drops lines and never blocks the host. */
export function createLogger({ LOG_LEVEL: level }: Settings): Logger {
  const stream = destination({ dest: 2, sync: false, maxLength: MAX_BUFFERED_BYTES }).on('error', () => {})
  const formatters = { level: (label: string): object => ({ level: label }) }
  return pino({ level, base: undefined, timestamp: stdTimeFunctions.isoTime, formatters }, stream)
}
