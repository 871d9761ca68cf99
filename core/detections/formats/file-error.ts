import { createValueError, type InvalidInput } from '../../util/errors.ts'

/** An error at one line of a file. `readDetectionsFile` adds the file's name. */
export class LineError extends Error {
  readonly line: number

  constructor(line: number, message: string) {
    super(message)
    this.line = line
  }
}

export function createFileError(msg: string): InvalidInput {
  return createValueError([], msg)
}

const MAX_QUOTED_LENGTH = 60

/** Quotes and truncates `text` for an error message. */
export function quoteValue(text: string): string {
  return JSON.stringify(text.length > MAX_QUOTED_LENGTH ? `${text.slice(0, MAX_QUOTED_LENGTH)}...` : text)
}

/** Scans `text` up to `offset`, so call it only to report an error. */
export function computeLineNumber(text: string, offset: number): number {
  const lineBreak = /\r\n?|\n/g
  let line = 1
  while (lineBreak.test(text) && lineBreak.lastIndex <= offset) line += 1
  return line
}
