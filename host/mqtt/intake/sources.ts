import { createHash } from 'node:crypto'
import type { UnusableEvent } from '../../../core/batches/batch-event.ts'
import type { LabelIndex } from '../../../core/detections/labels.ts'
import { readDetectorMessage, type DeviceRows, type Source } from '../../../core/detections/sources.ts'
import type { WindowPart } from '../../../core/detections/windows.ts'
import type { Settings } from '../../../core/settings/settings.ts'
import { getErrorMessage } from '../../../core/util/errors.ts'
import type { Message, Receiver } from '../backlog.ts'
import { clearsRetainedMessage, describeOversize, type RejectionWriter } from './rejection.ts'
import type { RetryingWriter } from './retrying-writer.ts'
import type { WindowAggregator } from './windows.ts'

export interface SourceOptions {
  settings: Settings
  rejectedMessages: RejectionWriter
  writer: RetryingWriter
  windows: WindowAggregator
  /** Called with the outcome of each message. */
  countDetectorMessage(this: void, outcome: string): void
}

const computeKey = (name: string, content: Buffer | string): string =>
  createHash('sha256').update(`${name}\0`).update(content).digest('base64').slice(0, 22)

/** Equal payloads alone are not duplicates, because a detector can report the same detection twice. */
function identifyParts(message: Message, groups: readonly DeviceRows[]): Pick<WindowPart, 'receipt' | 'track'>[] {
  const { topic, payload, packetId, resend } = message
  const messageKey = packetId === undefined ? undefined : computeKey(`${packetId} ${topic}`, payload!)
  return groups.map(({ trackKey, rows }, index) => {
    if (trackKey !== undefined)
      return { track: { key: computeKey(`object ${topic}`, trackKey), confidence: rows[0]!.confidence } }
    return messageKey === undefined ? {} : { receipt: { key: messageKey + (index || ''), resend } }
  })
}

/** Parses a message of `source`, or returns the reason for its rejection. */
export function parseSourceMessage(
  source: Source,
  topic: string,
  payload: Uint8Array,
  labels: LabelIndex,
): DeviceRows[] | UnusableEvent {
  try {
    return readDetectorMessage(payload, { device: source.device, topic }, labels)
  } catch (error) {
    return { unusable: `it is not a valid detector message: ${getErrorMessage(error)}` }
  }
}

/** Creates the receiver that adds the messages of `source` to windows. */
export function createSourceReceiver(source: Source, labels: LabelIndex, options: SourceOptions): Receiver {
  const { settings, rejectedMessages, writer, windows, countDetectorMessage } = options
  return async (message) => {
    // An external broker sets the RETAIN flag only on messages that it replays to a new subscription.
    if (message.retained && settings.MQTT_HOST) return countDetectorMessage('duplicate')
    if (clearsRetainedMessage(message, settings)) return countDetectorMessage('empty')
    const { topic, payload } = message
    const groups = payload
      ? parseSourceMessage(source, topic, payload, labels)
      : { unusable: describeOversize(settings) }
    if ('unusable' in groups) {
      await writer.write(rejectedMessages.prepareRejection(message, source.topic, groups.unusable))
      return countDetectorMessage('unusable')
    }
    if (groups.length === 0) return countDetectorMessage('empty')
    const writes = identifyParts(message, groups).map((identity, index) =>
      writer.write(() =>
        windows.add(groups[index]!, source.window_seconds, identity).catch((error: unknown) => {
          // PostgreSQL may have committed the write before the connection failed, so the retry counts as a resend.
          if (identity.receipt && settings.DATABASE_URL) identity.receipt.resend = true
          throw error
        }),
      ),
    )
    countDetectorMessage((await Promise.all(writes)).includes(true) ? 'accepted' : 'duplicate')
  }
}
