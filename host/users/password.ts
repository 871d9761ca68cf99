import { randomBytes, scrypt, timingSafeEqual, type ScryptOptions } from 'node:crypto'
import { promisify } from 'node:util'
import pLimit from 'p-limit'

const COST = { N: 2 ** 15, r: 8, p: 3 }
const KEY_BYTES = 32

// scrypt occupies a thread of the libuv pool, which all file access shares.
const runSerially = pLimit(1)

function deriveKey(password: string, salt: string, cost: typeof COST): Promise<Buffer> {
  const options = { ...cost, maxmem: 256 * cost.N * cost.r }
  const scryptAsync = promisify<string, string, number, ScryptOptions, Buffer>(scrypt)
  return runSerially(() => scryptAsync(password.normalize('NFKC'), salt, KEY_BYTES, options))
}

function formatHash(salt: string, key: Buffer): string {
  return ['scrypt', COST.N, COST.r, COST.p, salt, key.toString('base64')].join('$')
}

export async function hashPassword(password: string): Promise<string> {
  const salt = randomBytes(16).toString('base64')
  return formatHash(salt, await deriveKey(password, salt, COST))
}

/** Takes equally long when `hash` is omitted, so that the response time does not reveal which users exist. */
export async function verifyPassword(password: string, hash?: string): Promise<boolean> {
  const [, N, r, p, salt, key] = (hash ?? formatHash('', randomBytes(KEY_BYTES))).split('$')
  const derived = await deriveKey(password, salt!, { N: Number(N), r: Number(r), p: Number(p) })
  return timingSafeEqual(derived, Buffer.from(key!, 'base64'))
}
