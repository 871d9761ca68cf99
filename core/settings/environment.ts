import { readFileSync, statSync } from 'node:fs'
import { ConfigError, getErrorMessage } from '../util/errors.ts'

/** Environment variables, or the equivalent values from a library caller. */
export type Environment = Readonly<Record<string, string | number | boolean | undefined>>

/** Returns the variable `name` as a string, or undefined if it is unset or blank. */
export function getVariable(environment: Environment, name: string): string | undefined {
  const value = Object.hasOwn(environment, name) ? String(environment[name] ?? '') : ''
  return value.trim() === '' ? undefined : value
}

const MAX_SECRET_FILE_BYTES = 65_536

/** Removes the byte order mark and the outer line endings that editors and shells add. Spaces can be part of a password. */
export function normalizeSecret(text: string): string {
  return text.replace(/^[\uFEFF\r\n]+|(?<![\r\n])[\r\n]+$/g, '')
}

function readSecretFile(path: string): string {
  const stats = statSync(path)
  // A pipe can be read only once, and a secret is read again when the configuration is reloaded.
  if (!stats.isFile()) throw new Error('it is not a regular file')
  if (stats.size > MAX_SECRET_FILE_BYTES) throw new Error(`it is larger than ${MAX_SECRET_FILE_BYTES} bytes`)
  const text = new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path))
  if (text.trim() === '') throw new Error('it is empty')
  return text
}

/**
 * Returns the secret in the variable `name`, or in the file at `<name>_FILE`; undefined if neither is set.
 * Throws a `ConfigError`, which never contains a value, if both are set or the file is unusable.
 */
export function readSecret(environment: Environment, name: string): string | undefined {
  const value = getVariable(environment, name)
  const path = getVariable(environment, `${name}_FILE`)?.trim()
  if (path === undefined) return value && normalizeSecret(value)
  if (value !== undefined) throw new ConfigError([`${name} and ${name}_FILE are both set; unset one of them`])
  try {
    return normalizeSecret(readSecretFile(path))
  } catch (error) {
    // A system error's message contains the path, which can be a secret that was set in the wrong variable.
    const { syscall, code } = error as NodeJS.ErrnoException
    const reason = syscall ? code : getErrorMessage(error)
    throw new ConfigError([`${name}_FILE must be the path of a readable UTF-8 file with the secret (${reason})`])
  }
}
