import { createHash, randomUUID } from 'node:crypto'
import { readBatchMessage, type BatchMessage } from '../../../core/batches/batch-event.ts'
import type { ConfigProvider } from '../../../core/config/config.ts'
import type { Source } from '../../../core/detections/sources.ts'
import type { SystemOccurrence } from '../../../core/incidents/incidents.ts'
import type { RejectedMessage, RejectedMessagePage } from '../../../core/incidents/rejected-messages.ts'
import type { Settings } from '../../../core/settings/settings.ts'
import { AndonError, createValueError } from '../../../core/util/errors.ts'
import { createThrottledWarn, type Logger } from '../../../core/util/logger.ts'
import { truncateText } from '../../../core/util/text.ts'
import type { IncidentService } from '../../incidents/incidents.ts'
import type { Store } from '../../store/index.ts'
import type { Message } from '../backlog.ts'
import type { BatchEventOptions } from './batch-events.ts'
import { describeOversize, type RejectionWriter } from './rejection.ts'
import { parseSourceMessage } from './sources.ts'
import { TopicRouter, type Route } from './topic-router.ts'
import { createWindowEvent } from './windows.ts'

const MAX_REASON_LENGTH = 1000
const MAX_PAGE_BYTES = 16 * 1024 * 1024

/**
 * An external broker replays a retained message on every subscription. Its id derives from its content, so that it is
 * stored once and does not reopen a closed incident.
 */
function createMessageId({ topic, payload, retained }: Message, settings: Settings): string {
  const isReplay = retained && Boolean(settings.MQTT_HOST)
  const hash = createHash('sha256').update(isReplay ? `${topic}\0` : randomUUID())
  if (isReplay && payload) hash.update(payload)
  return `rejected-${hash.digest('hex').slice(0, 24)}`
}

/** Stores the MQTT messages that cannot be parsed, raises their incidents, and retries them on request. */
export class RejectedMessageService implements RejectionWriter {
  readonly #options: RejectedMessageOptions
  readonly #batches: BatchEventOptions['batches']
  readonly #warn: ReturnType<typeof createThrottledWarn>

  constructor(options: RejectedMessageOptions, batches: BatchEventOptions['batches']) {
    this.#options = options
    this.#batches = batches
    this.#warn = createThrottledWarn(options.logger)
  }

  prepareRejection(message: Message, topicFilter: string, reason: string): () => Promise<void> {
    const { settings, store, incidents } = this.#options
    const budgetBytes = settings.MQTT_REJECTED_MAX_BYTES
    const { topic, payload = null } = message
    const exceedsBudget = payload !== null && payload.length > budgetBytes
    const budgetNote = `; the payload was not stored because it exceeds MQTT_REJECTED_MAX_BYTES (${budgetBytes})`
    const rejected: RejectedMessage = {
      id: createMessageId(message, settings),
      topic,
      receivedAt: Date.now(),
      reason: truncateText(reason, MAX_REASON_LENGTH) + (exceedsBudget ? budgetNote : ''),
      payload: exceedsBudget ? null : payload,
    }
    const occurrence: SystemOccurrence = {
      device: topicFilter,
      label: 'message_rejected',
      priority: 'HIGH',
      action: 'REVIEW_REJECTED_MESSAGES',
      description: `An MQTT message was rejected: ${rejected.reason}. GET /rejected-messages lists it as ${rejected.id}.`,
    }
    this.#warn({ topic }, occurrence.description)
    return () =>
      incidents.commitChange((dispatch) => store.rejectedMessages.add(rejected, budgetBytes, occurrence, dispatch))
  }

  list(query: { before?: number; limit: number }): Promise<RejectedMessagePage> {
    return this.#options.store.rejectedMessages.list({ ...query, maxBytes: MAX_PAGE_BYTES })
  }

  /** Throws `NotFound` for an unknown `id`, and `Conflict` if the payload was too large to store. */
  async getPayload(id: string): Promise<Uint8Array> {
    return (await this.#findWithPayload(id)).payload
  }

  /**
   * Parses the message under the current configuration, starts its run and removes it. Resolves to the run's id, or to
   * null if the message holds no detection. Throws as `getPayload` does, or `InvalidInput` if it is rejected again.
   */
  async retry(id: string): Promise<string | null> {
    const { rejectedMessages } = this.#options.store
    const { topic, payload } = await this.#findWithPayload(id)
    const { events, unusable } = await this.#parseMessage(id, topic, payload)
    // Run ids are deterministic, so a concurrent retry, or one after a crash at this point, is a duplicate.
    const [first] = await Promise.all(events.map((event) => this.#batches.submitEvent(event)))
    if (unusable) {
      const reason = truncateText(unusable, MAX_REASON_LENGTH)
      await rejectedMessages.updateReason(id, reason)
      throw createValueError([], `The message was rejected again and remains stored: ${reason}`)
    }
    await rejectedMessages.remove(id)
    return first?.runId ?? null
  }

  async #findWithPayload(id: string): Promise<{ topic: string; payload: Buffer }> {
    const message = await this.#options.store.rejectedMessages.find(id)
    if (!message) throw new AndonError('NotFound', `No rejected message has the id ${id}; see GET /rejected-messages`)
    if (message.payload) return { topic: message.topic, payload: Buffer.from(message.payload) }
    const reason = `The payload of ${id} was too large to store; raise the limit and publish it again`
    throw new AndonError('Conflict', reason)
  }

  /** Routes and parses a message as the intake does. A source's message gives one event for each device. */
  async #parseMessage(id: string, topic: string, payload: Buffer): Promise<BatchMessage> {
    const { settings, config } = this.#options
    if (payload.length > settings.MQTT_MAX_PAYLOAD_BYTES) return { events: [], unusable: describeOversize(settings) }
    const { file, labels } = await config.getCurrent()
    const { sources = [] } = file
    const message: Message = { topic, payload, packetId: undefined, resend: false, retained: false }
    const parseWithSource = (source: Source): BatchMessage => {
      const groups = parseSourceMessage(source, topic, payload, labels)
      if ('unusable' in groups) return { events: [], ...groups }
      const groupsByDevice = Map.groupBy(groups, ({ device }) => device)
      const events = Array.from(groupsByDevice, ([device, deviceGroups], index) => {
        const rows = deviceGroups.flatMap((group) => group.rows)
        return createWindowEvent({ id: index === 0 ? id : `${id}-${index}`, device }, rows)
      })
      return { events }
    }

    let result: BatchMessage = { events: [], unusable: 'its topic matches neither a source nor MQTT_BATCH_TOPIC' }
    const router = new TopicRouter([])
    router.setRoutes([
      ...sources.map((source): Route => [source.topic, () => void (result = parseWithSource(source))]),
      [settings.MQTT_BATCH_TOPIC, () => void (result = readBatchMessage(payload, labels))],
    ])
    await router.receive(message)
    return result
  }
}

interface RejectedMessageOptions {
  settings: Settings
  config: ConfigProvider
  store: Pick<Store, 'rejectedMessages'>
  incidents: IncidentService
  logger: Logger
}
