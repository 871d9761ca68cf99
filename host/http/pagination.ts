import type { FastifyReply } from 'fastify'
import { LIMITS } from '../../core/util/limits.ts'

export interface PageQuery {
  limit: number
  cursor?: number
}

export const pageProperties = {
  limit: { type: 'integer', minimum: 1, maximum: LIMITS.page, default: LIMITS.page },
  cursor: { type: 'integer', minimum: 0, description: 'The `X-Next-Cursor` header of a response, to get older runs' },
} as const

/** Sets the `X-Next-Cursor` header, unless `next` is undefined. */
export function setNextCursor(reply: FastifyReply, next: number | undefined): void {
  if (next !== undefined) reply.header('x-next-cursor', next)
}
