import { isAlias, isMap, isScalar, isSeq, visit, type Document, type Scalar } from 'yaml'
import { getOwnValue, isJsonObject } from '../util/json.ts'
import { LIMITS } from '../util/limits.ts'

/** The keywords of a JSON Schema that describe a document's structure. */
export interface SchemaShape {
  readonly type?: unknown
  readonly properties?: Readonly<Record<string, SchemaShape>>
  readonly additionalProperties?: SchemaShape | boolean
  readonly items?: SchemaShape
  /** Accepts any value, but reads a YAML scalar as the text that was typed. */
  readonly keepsSource?: boolean
  readonly [keyword: string]: unknown
}

export function getPropertySchema(schema: SchemaShape, key: string): SchemaShape | undefined {
  const { properties, additionalProperties } = schema
  return getOwnValue(properties, key) ?? (typeof additionalProperties === 'object' ? additionalProperties : undefined)
}

/** Returns the dotted paths in `value` that `schema` does not define. */
export function listUnusedKeys(value: unknown, schema: SchemaShape, path: string = ''): string[] {
  const { properties, additionalProperties, items } = schema
  if (Array.isArray(value))
    return items ? value.flatMap((item, index) => listUnusedKeys(item, items, `${path}${index}.`)) : []
  if (!isJsonObject(value) || !(properties ?? additionalProperties)) return []
  return Object.entries(value).flatMap(([key, item]) => {
    const propertySchema = getPropertySchema(schema, key)
    return propertySchema ? listUnusedKeys(item, propertySchema, `${path}${key}.`) : [path + key]
  })
}

function keepSource(scalar: Scalar): void {
  if (typeof scalar.value !== 'symbol' && scalar.source) scalar.value = scalar.source
}

/**
 * Restores the typed characters of scalars that YAML 1.1 would convert, such as `010` (8), `1.10` (1.1) and `no`
 * (false): in every key, wherever `schema` expects a string, and for octal and sexagesimal numbers anywhere.
 */
export function keepIdentifiersAsText(document: Document, schema: SchemaShape): void {
  visit(document, {
    Scalar(key, scalar) {
      if (key === 'key' || scalar.format === 'OCT' || scalar.format === 'TIME') keepSource(scalar)
    },
  })

  const visitedSchemas = new Map<unknown, Set<SchemaShape>>()
  function visitNode(node: unknown, nodeSchema: SchemaShape | undefined, depth: number, isItem = false): void {
    if (!nodeSchema || depth > LIMITS.jsonDepth) return
    if (isScalar(node)) {
      const isText = nodeSchema.type === 'string' || nodeSchema.keepsSource
      // A null value of a key means that the key is absent.
      if (isText && (node.value !== null || isItem)) keepSource(node)
      return
    }
    const schemas = visitedSchemas.getOrInsertComputed(node, () => new Set())
    if (schemas.has(nodeSchema)) return
    schemas.add(nodeSchema)
    if (isAlias(node)) visitNode(node.resolve(document), nodeSchema, depth + 1, isItem)
    if (isSeq(node)) for (const item of node.items) visitNode(item, nodeSchema.items, depth + 1, true)
    if (!isMap(node)) return
    for (const { key, value } of node.items) {
      const name = isScalar(key) ? key.value : undefined
      if (typeof name === 'string') visitNode(value, getPropertySchema(nodeSchema, name), depth + 1)
      // The merge key `<<` is a symbol, and its value is a mapping or a list of them.
      else for (const merged of isSeq(value) ? value.items : [value]) visitNode(merged, nodeSchema, depth + 1)
    }
  }
  visitNode(document.contents, schema, 0)
}
