import { Lexer, Parser } from 'yaml'
import { LIMITS } from './limits.ts'

/**
 * Returns the offset at which the YAML in `text` is nested too deeply, or undefined. Call it before parsing: the parser
 * recurses, and V8 aborts the process on a stack overflow inside a regular expression.
 */
export function findExcessiveNesting(text: string): number | undefined {
  const parser = new Parser()
  for (const lexeme of new Lexer().lex(text)) {
    Array.from(parser.next(lexeme))
    // The stack also holds the document and the current value. The exact limit is checked on the parsed value.
    if (parser.stack.length > 2 * LIMITS.jsonDepth) return parser.offset
  }
  return undefined
}
