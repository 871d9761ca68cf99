import { randomUUID } from 'node:crypto'
import { parse as parseLossless } from 'lossless-json'
import { LIMITS } from './limits.ts'

export type JsonObject = Record<string, unknown>

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

/** Returns the objects in `list`, or none if it is not an array. */
export const filterObjects = (list: unknown): JsonObject[] => (Array.isArray(list) ? list.filter(isJsonObject) : [])

/** Returns an own property of `record`, for a user-defined `key`, which can be `constructor` or `__proto__`. */
export function getOwnValue<T>(record: Readonly<Record<string, T>> | undefined, key: string): T | undefined {
  return record !== undefined && Object.hasOwn(record, key) ? record[key] : undefined
}

/** Returns a bigint for an integer outside the safe range, and otherwise a number. */
export function parseNumber(text: string): number | bigint {
  const value = Number(text)
  return Number.isSafeInteger(value) || !/^-?\d+$/.test(text) ? value : BigInt(text)
}

const LONG_INTEGER = /(?:^|[:,[\s-])\d{16}/

/** `JSON.parse` that keeps integers of any size exact, as bigints. */
export function parseJson(text: string): unknown {
  // The exact parser is several times slower than the native one, and most documents do not need it.
  if (!LONG_INTEGER.test(text)) return JSON.parse(text)
  return parseLossless(text, null, { parseNumber, onDuplicateKey: ({ newValue }) => newValue })
}

const BIGINT_MARKER = randomUUID()
const MARKED_BIGINT = new RegExp(`"${BIGINT_MARKER}(-?\\d+)"`, 'g')

/** `JSON.stringify` that writes bigints digit for digit. */
export function stringifyJson(value: unknown, indent?: number): string {
  try {
    return JSON.stringify(value, undefined, indent)
  } catch {
    const markBigint = (_key: string, item: unknown): unknown =>
      typeof item === 'bigint' ? BIGINT_MARKER + item : item
    return JSON.stringify(value, markBigint, indent).replace(MARKED_BIGINT, '$1')
  }
}

/** Checks whether `value` is nested deeper than `maxDepth`. Serialization overflows the stack sooner than parsing. */
export function exceedsDepth(value: unknown, maxDepth: number = LIMITS.jsonDepth): boolean {
  if (typeof value !== 'object' || value === null) return false
  if (maxDepth === 0) return true
  if (Array.isArray(value)) return value.some((item) => exceedsDepth(item, maxDepth - 1))
  for (const key in value) if (exceedsDepth((value as JsonObject)[key], maxDepth - 1)) return true
  return false
}
