import { isMap, isNode, LineCounter, parseDocument, visit, type Document, type Tags, type YAMLError } from 'yaml'
import { ConfigError, formatIssue, getErrorMessage, type IssuePath, type ValidationIssue } from '../util/errors.ts'
import { exceedsDepth, isJsonObject } from '../util/json.ts'
import { LIMITS } from '../util/limits.ts'
import type { Validator } from '../util/schema.ts'
import { findExcessiveNesting } from '../util/yaml-depth.ts'
import { keepIdentifiersAsText, type SchemaShape } from './schema-traversal.ts'

// PyYAML, which users' files were written for, reads `y` and `n` as text. Dates stay text so that values stay JSON.
function toPyYamlTags(tags: Tags): Tags {
  return tags.flatMap((tag): Tags => {
    if (typeof tag === 'string') return [tag]
    if (tag.tag.endsWith(':timestamp')) return []
    if (!tag.tag.endsWith(':bool') || tag.collection || !tag.test) return [tag]
    return [{ ...tag, test: new RegExp(`(?=..)${tag.test.source}`) }]
  })
}

const DIALECTS = {
  yaml: { version: '1.1', customTags: toPyYamlTags },
  json: { schema: 'json' },
} as const

const MAX_SYNTAX_ERRORS = 20

/** Replaces lone CRs and no-break spaces (pasted from web pages), which the parser reads as part of a key. */
function normalizeWhitespace(text: string): string {
  return text.replace(/\r(?!\n)/g, '\n').replace(/(?:^|[:,-])[ \u00a0]+/gm, (gap) => gap.replaceAll('\u00a0', ' '))
}

/** Returns a message for the JSON errors that the YAML parser accepts or describes in YAML terms. */
function findJsonError(text: string, { contents, errors }: Document): string | undefined {
  // An empty file is more often a failed save than a request for the defaults.
  if (contents === null) return 'it is empty; for the defaults, write {}'
  return errors.length > 0 && /(?:^|\s)\/[/*]/.test(text) ? 'JSON cannot have comments; remove them' : undefined
}

/** YAML reads a bare `{{name}}` as a mapping whose key is a mapping, so a webhook would send `{}` in its place. */
function findUnquotedPlaceholders(document: Document): Pick<YAMLError, 'pos' | 'message'>[] {
  const message = 'put the text with {{placeholders}} in quotes'
  const errors: Pick<YAMLError, 'pos' | 'message'>[] = []
  visit(document, {
    Pair(_, { key }) {
      if (isMap(key) && key.range) errors.push({ pos: [key.range[0], key.range[1]], message })
    },
  })
  return errors
}

/** Deletes the keys without a value, as in `policy:`, and returns their paths. */
function deleteNullKeys(value: unknown, path: IssuePath = []): IssuePath[] {
  if (Array.isArray(value)) return value.flatMap((item, index) => deleteNullKeys(item, [...path, index]))
  if (!isJsonObject(value)) return []
  return Object.entries(value).flatMap(([key, item]) => {
    if (item !== null) return deleteNullKeys(item, [...path, key])
    delete value[key]
    return [[...path, key]]
  })
}

/** A parsed configuration file that maps issues to positions in its text. JSON is parsed as YAML. */
export class ConfigDocument {
  /** The paths of the keys whose value is null, which `read` treats as absent. */
  nullPaths: IssuePath[] = []
  readonly #path: string
  readonly #lines = new LineCounter()
  readonly #document: Document
  readonly #errorMessage: string | undefined

  constructor(path: string, text: string, dialect: keyof typeof DIALECTS) {
    this.#path = path
    const options = { lineCounter: this.#lines, prettyErrors: false, uniqueKeys: false, logLevel: 'error' } as const
    const source = normalizeWhitespace(text)
    const deepOffset = findExcessiveNesting(source)
    this.#document = parseDocument(source.slice(0, deepOffset), { ...DIALECTS[dialect], ...options })
    // A syntax error can look like deep nesting, and is then the cause to report.
    const hasEarlierError = this.#document.errors.some(({ pos }) => pos[0] < source.lastIndexOf('\n', deepOffset))
    if (deepOffset !== undefined && !hasEarlierError)
      this.#errorMessage = `it nests deeper than ${LIMITS.jsonDepth} levels`
    else if (dialect === 'json') this.#errorMessage = findJsonError(text, this.#document)
  }

  /** Returns the validated value, with defaults. Throws a `ConfigError` that lists every issue. */
  read(validate: Validator, schema: SchemaShape = {}): unknown {
    if (this.#errorMessage) throw new ConfigError([`${this.#path}: ${this.#errorMessage}`])
    const errors = [...this.#document.errors, ...findUnquotedPlaceholders(this.#document)].slice(0, MAX_SYNTAX_ERRORS)
    if (errors.length > 0)
      throw new ConfigError(errors.map(({ pos, message }) => `${this.#formatPosition(pos[0])}: ${message}`))
    let value: unknown
    try {
      keepIdentifiersAsText(this.#document, schema)
      value = this.#document.toJS({ maxAliasCount: 10_000 }) ?? {}
      if (exceedsDepth(value)) throw new Error('it nests too deeply, or contains itself')
    } catch (error) {
      throw new ConfigError([`${this.#path}: ${getErrorMessage(error)}`])
    }
    this.nullPaths = deleteNullKeys(value)
    const issues = validate(value)
    if (issues.length > 0) throw new ConfigError(issues.map((issue) => this.describeIssue(issue)))
    return value
  }

  /** Tells whether the file gives a value at `path`, as opposed to the schema's default. */
  has(path: IssuePath): boolean {
    return (this.#document.getIn(path) ?? undefined) !== undefined
  }

  /** Formats `issue` as `file:line:column: message`. */
  describeIssue(issue: ValidationIssue): string {
    return `${this.#formatPosition(this.#findOffset(issue.loc))}: ${formatIssue(issue)}`
  }

  /** Returns the offset of the value at `loc` or, if it is absent, of its nearest ancestor. */
  #findOffset(loc: IssuePath): number {
    const node = this.#document.getIn(loc, true)
    if (isNode(node) && node.range) return node.range[0]
    return loc.length > 0 ? this.#findOffset(loc.slice(0, -1)) : 0
  }

  #formatPosition(offset: number): string {
    const { line, col } = this.#lines.linePos(offset)
    return `${this.#path}:${Math.max(line, 1)}:${col}`
  }
}
