import { statSync } from 'node:fs'

/** Returns a string that changes when the file at `path` changes, or when its symbolic link gets a new target. */
export function readFileStamp(path: string): string {
  try {
    const { ino, size, mtimeMs, ctimeMs } = statSync(path)
    return `${ino}:${size}:${mtimeMs}:${ctimeMs}`
  } catch {
    return 'absent'
  }
}
