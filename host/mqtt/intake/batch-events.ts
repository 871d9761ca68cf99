import { readBatchMessage, type BatchEvent } from '../../../core/batches/batch-event.ts'
import type { LabelIndex } from '../../../core/detections/labels.ts'
import type { Settings } from '../../../core/settings/settings.ts'
import type { Logger } from '../../../core/util/logger.ts'
import type { Message, Receiver } from '../backlog.ts'
import { clearsRetainedMessage, describeOversize, type RejectionWriter } from './rejection.ts'
import type { RetryingWriter } from './retrying-writer.ts'

export interface BatchEventOptions {
  settings: Settings
  batches: {
    submitEvent(event: BatchEvent): Promise<{ runId: string; outcome: string }>
    waitForEnd(runId: string): Promise<unknown>
  }
  rejectedMessages: RejectionWriter
  logger: Logger
  /** Called with the outcome of each message. */
  countEvent(this: void, outcome: string): void
}

/** Creates the receiver that submits the messages on MQTT_BATCH_TOPIC as runs. */
export function createBatchEventReceiver(
  options: BatchEventOptions,
  labels: LabelIndex,
  writer: RetryingWriter,
): Receiver {
  const { settings, batches, rejectedMessages, logger, countEvent } = options

  async function submitEvent(event: BatchEvent, { topic, packetId }: Message): Promise<void> {
    const { runId, outcome } = await writer.write(() => batches.submitEvent(event))
    const isInvalid = event.initialError?.type === 'InvalidInput' && outcome !== 'duplicate'
    if (isInvalid) logger.warn({ topic, run_id: runId }, event.initialError!.message)
    countEvent(isInvalid ? 'invalid' : outcome)
    if (packetId !== undefined && settings.MQTT_ACK === 'terminal') await batches.waitForEnd(runId)
  }

  async function rejectMessage(message: Message, reason: string): Promise<void> {
    await writer.write(rejectedMessages.prepareRejection(message, settings.MQTT_BATCH_TOPIC, reason))
    countEvent('unusable')
  }

  return async (message) => {
    if (clearsRetainedMessage(message, settings)) return countEvent('unusable')
    if (!message.payload) return rejectMessage(message, describeOversize(settings))
    const { events, unusable } = readBatchMessage(message.payload, labels)
    const writes = events.map((event) => submitEvent(event, message))
    if (unusable) writes.push(rejectMessage(message, unusable))
    await Promise.all(writes)
  }
}
