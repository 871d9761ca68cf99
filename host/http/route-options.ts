import type { FastifySchema, RouteShorthandOptions } from 'fastify'
import type { Access } from './access.ts'

/** `query` holds the schema of each query parameter. */
type RouteDetails = FastifySchema & { bodyLimit?: number; query?: object }

/** Returns the options of a route: who may call it, and its schemas for validation and the API's description. */
export function describeRoute(
  access: Access,
  summary: string,
  { bodyLimit = access === 'user' ? 1024 * 1024 : undefined, query, ...schema }: RouteDetails = {},
): Pick<RouteShorthandOptions, 'config' | 'schema' | 'bodyLimit'> {
  if (query) schema.querystring = { type: 'object', properties: query }
  return { config: { access }, bodyLimit, schema: { summary, ...schema } }
}

export function withDescription<Schema extends object>(description: string, schema: Schema): Schema {
  return { ...schema, description }
}

export const describeError = (description: string): object => ({
  description,
  type: 'object',
  properties: { detail: {} },
})

export const createParamsSchema = (...names: string[]): object => ({
  type: 'object',
  properties: Object.fromEntries(names.map((name) => [name, { type: 'string' }])),
})

export const createBodySchema = (required: object, optional: object = {}): object => ({
  type: 'object',
  required: Object.keys(required),
  properties: { ...required, ...optional },
})
