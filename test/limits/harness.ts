import { CLI_PATH } from '../support/cli.ts'

export const MIB = 2 ** 20

/** The `args` of `spawnHost` for a host with a 1 GiB heap limit. */
export const HEAP_LIMITED_ARGS = ['--max-old-space-size=1024', CLI_PATH, 'serve']

/** Options for a limit that takes seconds, or a gigabyte, to reach. */
export const slowTestOptions = { skip: process.env.ALL_LIMITS ? false : 'slow; set ALL_LIMITS=1', timeout: 240_000 }

/**
 * Tests an input of size `limit` and of `limit + 1`. `attempt(size, t)` returns true if the input was fully accepted.
 * Otherwise it returns or throws an error message, which must match `errorPattern`.
 */
export function testLimit(t, name: string, limit: number, errorPattern: RegExp, attempt, options = {}) {
  return t.test(`${name}: ${limit}`, { ...options }, async (t) => {
    const getOutcome = (size) =>
      Promise.resolve()
        .then(() => attempt(size, t))
        .catch((error) => error.message)
    t.equal(await getOutcome(limit), true, 'the limit is accepted')
    t.match(String(await getOutcome(limit + 1)), errorPattern, 'limit + 1 is rejected')
  })
}

export const createNestedJson = (levels: number) => `${'{"a":'.repeat(levels)}1${'}'.repeat(levels)}`
export const createRange = (count: number) => Array.from({ length: count }, (_, index) => index)
export const createSchema = (length: number) => ({ type: 'object', description: 'x'.repeat(length - 34) })
export const ROW = '{"label":"a","confidence":1}'
export const createRowsJson = (count: number) => `[${Array(count).fill(ROW).join()}]`
export const checkCompleted = (result) => result.status === 'completed' || (result.error ?? JSON.stringify(result))
export const checkAccepted = ({ status, text }) => status < 300 || `${status} ${text}`
