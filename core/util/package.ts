import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

const MANIFEST_URL = new URL(import.meta.resolve('andon/package.json'))

export const VERSION = (JSON.parse(readFileSync(MANIFEST_URL, 'utf8')) as { version: string }).version

/**
 * Resolves `relativePath` against the root of the package. The result is the same from the source, from `dist` and from
 * the bundled command, so use it for assets and for the entry points of workers and child processes.
 */
export const resolvePackagePath = (relativePath: string): string => fileURLToPath(new URL(relativePath, MANIFEST_URL))
