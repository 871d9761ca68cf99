import { once } from 'node:events'
import type { ServerResponse } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import type { FastifyReply } from 'fastify'
import { AndonError, getErrorMessage } from '../../../core/util/errors.ts'
import type { Logger } from '../../../core/util/logger.ts'
import type { EventRange, JournalEvent, TailQuery, Viewer } from '../../../core/views/run-views.ts'
import type { JournalQueries } from '../../store/journal-queries.ts'

const MAX_STREAMS = 64
const HEARTBEAT_MS = 10_000
const DRAIN_TIMEOUT_MS = 10_000

/** Yields the text to send. It must yield regularly, if only an empty string, and return when `signal` aborts. */
export type StreamSource = (signal: AbortSignal) => AsyncIterable<string>

/** The open Server-Sent Events responses. */
export class EventStreams {
  readonly #logger: Logger
  readonly #openStreams = new Set<AbortController>()

  constructor(logger: Logger) {
    this.#logger = logger
  }

  async send(reply: FastifyReply, source: StreamSource): Promise<void> {
    if (this.#openStreams.size >= MAX_STREAMS) {
      throw new AndonError('QueueFull', `${MAX_STREAMS} event streams are open; close one`, { retryable: true })
    }
    const response = reply.hijack().raw
    if (response.destroyed) return
    const abort = new AbortController()
    this.#openStreams.add(abort)
    response.on('close', () => abort.abort())
    response.writeHead(200, {
      'content-type': 'text/event-stream; charset=utf-8',
      'cache-control': 'no-store',
      'x-content-type-options': 'nosniff',
      // Disables response buffering in nginx.
      'x-accel-buffering': 'no',
    })
    try {
      await writeStream(response, source, abort.signal)
      response.end()
    } catch (error) {
      if (!abort.signal.aborted) this.#logger.warn(`An event stream was dropped: ${getErrorMessage(error)}`)
      response.destroy()
    } finally {
      this.#openStreams.delete(abort)
    }
  }

  close(): void {
    for (const stream of this.#openStreams) stream.abort()
  }
}

async function writeStream(response: ServerResponse, source: StreamSource, signal: AbortSignal): Promise<void> {
  let lastWriteAt = performance.now()
  for await (const text of source(signal)) {
    if (text === '' && performance.now() - lastWriteAt < HEARTBEAT_MS) continue
    lastWriteAt = performance.now()
    if (response.write(text || ':\n\n')) continue
    const timeoutError = new Error(`its client did not keep up for ${DRAIN_TIMEOUT_MS / 1000} s`)
    const timer = setTimeout(() => response.emit('error', timeoutError), DRAIN_TIMEOUT_MS)
    await once(response, 'drain', { signal }).finally(() => clearTimeout(timer))
  }
}

const POLL_INTERVAL_MS = 100
const COALESCED_POLL_INTERVAL_MS = 250
const PAGE_SIZE = 200

async function listNewestVisibleEvent(
  journal: JournalQueries,
  range: EventRange,
  isVisible: Viewer,
): Promise<JournalEvent[]> {
  for (let { through } = range, limit = 1; ; limit = PAGE_SIZE) {
    const events = await journal.listNewestEvents({ ...range, through }, limit)
    const visibleEvent = events.find(({ owner }) => isVisible(owner))
    if (visibleEvent || events.length < limit) return visibleEvent ? [visibleEvent] : []
    through = events.at(-1)!.id - 1
  }
}

/**
 * Yields pages of the journal until `signal` aborts, and an empty page for a poll that finds nothing. A page is read
 * only after the previous one was consumed, so a slow client costs no memory.
 */
export async function* tailJournal(
  journal: JournalQueries,
  query: TailQuery,
  signal: AbortSignal,
): AsyncGenerator<JournalEvent[]> {
  const { runId, viewer: isVisible, coalesce } = query
  let { after } = query
  while (!signal.aborted) {
    const through = await journal.getLastId()
    const range = { runId, after, through }
    const events =
      through <= after
        ? []
        : await (coalesce ? listNewestVisibleEvent(journal, range, isVisible) : journal.listEvents(range, PAGE_SIZE))
    const hasMore = events.length === PAGE_SIZE
    after = hasMore ? events.at(-1)!.id : Math.max(after, through)
    yield events.filter(({ owner }) => isVisible(owner))
    if (!hasMore)
      await sleep(coalesce ? COALESCED_POLL_INTERVAL_MS : POLL_INTERVAL_MS, undefined, { signal }).catch(() => {})
  }
}
