import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'

let root: string | undefined

/**
 * Removes `directory` when the process exits. ENOTEMPTY is ignored: an exiting child process may still create a file.
 */
export function removeAtExit(directory: string) {
  process.once('exit', () => {
    try {
      rmSync(directory, { recursive: true, force: true })
    } catch (error) {
      if (error.code !== 'ENOTEMPTY') throw error
    }
  })
}

/** Creates a directory with `files`. It is removed at process exit, after every teardown that may still use it. */
export function createTempDirectory(files: Record<string, string | Uint8Array> = {}) {
  if (!root) removeAtExit((root = mkdtempSync(join(tmpdir(), 'andon-test-'))))
  const directory = mkdtempSync(join(root, 'x'))
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, name)), { recursive: true })
    writeFileSync(join(directory, name), content)
  }
  return directory
}
