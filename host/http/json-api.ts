import type { FastifyError, FastifyInstance, FastifyReply, FastifySchemaCompiler, FastifyServerOptions } from 'fastify'
import { AndonError, ERROR_TYPES, getErrorMessage, InvalidInput } from '../../core/util/errors.ts'
import { stringifyJson } from '../../core/util/json.ts'
import { formatMebibytes } from '../../core/util/limits.ts'
import type { Logger } from '../../core/util/logger.ts'
import { createValidator, prefixIssuePaths } from '../../core/util/schema.ts'
import { decodeLargeJson } from '../batches/large-json.ts'

const PART_NAMES: Record<string, string> = { querystring: 'query', params: 'path', headers: 'header' }

function sendError(error: FastifyError, reply: FastifyReply, logger: Logger): FastifyReply {
  if (error instanceof InvalidInput) return reply.code(422).send({ detail: error.issues })
  if (error instanceof AndonError) {
    if (error.name === 'Unauthorized') reply.header('www-authenticate', 'Bearer')
    if (error.retryable) reply.header('retry-after', 5)
    return reply.code(ERROR_TYPES[error.name]).send({ detail: error.message })
  }
  if (error.code === 'FST_ERR_CTP_BODY_TOO_LARGE') {
    const limit = formatMebibytes(reply.request.routeOptions.bodyLimit)
    // Fastify would close the connection, and a client that is still sending would get a reset instead of this
    // response.
    reply.removeHeader('connection')
    return reply.code(413).send({ detail: `The body is larger than ${limit}; send less at a time` })
  }
  if (error.statusCode && error.statusCode < 500) return reply.code(error.statusCode).send({ detail: error.message })
  logger.error({ err: error, route: reply.request.routeOptions.url }, 'A request failed')
  return reply.code(500).send({ detail: 'Internal error; the log has the cause' })
}

export async function parseBody(body: Buffer): Promise<unknown> {
  try {
    return body.length === 0 ? undefined : await decodeLargeJson(body)
  } catch (error) {
    const msg = `is not usable JSON: ${getErrorMessage(error)}`
    throw new InvalidInput([{ type: 'json_invalid', loc: ['body'], msg }])
  }
}

const compileValidator: FastifySchemaCompiler<object> = ({ schema, httpPart = 'body' }) => {
  const validate = createValidator(schema, { coerce: httpPart !== 'body' })
  return (value) => {
    const issues = validate(value)
    if (issues.length === 0) return true
    return { error: new InvalidInput(prefixIssuePaths([PART_NAMES[httpPart] ?? httpPart], issues)) }
  }
}

/** Validates without coercing bodies. Passing this to Fastify's constructor keeps it from loading its own compilers. */
export const compilersFactory = {
  buildValidator: () => compileValidator,
  // Response schemas only document: compiling them would slow start-up and drop the keys that they do not name.
  buildSerializer: () => () => (value: unknown) => stringifyJson(value),
} as unknown as NonNullable<FastifyServerOptions['schemaController']>['compilersFactory']

/** Parses and serialises JSON with exact integers, and formats errors as `{detail}`. */
export function registerJsonHandlers(app: FastifyInstance, logger: Logger): void {
  // The content type is ignored, because `curl -d` labels JSON as a form.
  app.removeAllContentTypeParsers()
  app.addContentTypeParser('*', { parseAs: 'buffer' }, async (_request: unknown, body: Buffer) => parseBody(body))
  app.setReplySerializer((value) => stringifyJson(value))
  app.setErrorHandler((error: FastifyError, _request, reply) => sendError(error, reply, logger))
  app.setNotFoundHandler((_request, reply) => reply.code(404).send({ detail: 'Not Found' }))
}
