// PostgreSQL's text cannot hold U+0000, so U+0001 escapes it and itself. JSON holds neither, and passes unchanged.
/* oxlint-disable no-control-regex */
import type { SqlValue } from '../driver.ts'

const ESCAPES: Record<string, string> = { '\0': '\x01\x01', '\x01': '\x01\x02' }

/** Converts `value` to PostgreSQL's text input format. */
export function encodeValue(value: SqlValue): string | null {
  if (typeof value === 'string') return value.replace(/[\0\x01\p{Cs}]/gu, (match) => ESCAPES[match] ?? '\uFFFD')
  if (typeof value === 'number') return String(value)
  return value ? `\\x${Buffer.from(value).toString('hex')}` : null
}

export function decodeRows<Row>(rows: Record<string, unknown>[]): Row[] {
  for (const row of rows) {
    for (const column in row) {
      const value = row[column]
      if (typeof value !== 'string' || !value.includes('\x01')) continue
      row[column] = value.replace(/\x01[\x01\x02]/g, (pair) => (pair === ESCAPES['\0'] ? '\0' : '\x01'))
    }
  }
  return rows as Row[]
}

/** Replaces each `?` outside a string literal with `$1`, `$2` and so on. */
export function numberPlaceholders(sql: string): string {
  let count = 0
  return sql.replace(/'[^']*'|\?/g, (match) => (match === '?' ? `$${++count}` : match))
}
