import { getErrorMessage } from '../../core/util/errors.ts'
import { stringifyJson } from '../../core/util/json.ts'
import type { Logger } from '../../core/util/logger.ts'

const MAX_JOURNAL_LINES = 100
const MAX_LINE_LENGTH = 1000

function formatFields(fields: object): string {
  const fieldEntries = Object.entries(fields instanceof Error ? { err: fields } : fields)
  const entries = fieldEntries.map(([key, value]) => [key, value instanceof Error ? value.message : value])
  try {
    return entries.length > 0 ? stringifyJson(Object.fromEntries(entries)) : ''
  } catch (error) {
    return `(fields left out: ${getErrorMessage(error)})`
  }
}

/** Creates the log of one agent call. The first `MAX_JOURNAL_LINES` lines above `debug` go to `appendToJournal` too. */
export function createAgentLog(
  logger: Logger,
  appendToJournal: (line: { level: string; text: string }) => void,
): Omit<Logger, 'child'> {
  let lineCount = 0
  const createMethod = (level: 'debug' | 'info' | 'warn' | 'error') => (first: string | object, message?: string) => {
    logger[level](first as object, message!)
    if (level === 'debug' || ++lineCount > MAX_JOURNAL_LINES + 1) return
    if (lineCount > MAX_JOURNAL_LINES)
      return appendToJournal({ level: 'warn', text: "Further lines are only in the host's log" })
    const parts = typeof first === 'object' && first !== null ? [message, formatFields(first)] : [String(first)]
    appendToJournal({ level, text: parts.filter(Boolean).join(' ').slice(0, MAX_LINE_LENGTH) })
  }
  return {
    debug: createMethod('debug'),
    info: createMethod('info'),
    warn: createMethod('warn'),
    error: createMethod('error'),
  }
}
