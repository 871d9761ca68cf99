import type { Settings } from '../../../core/settings/settings.ts'
import type { Message } from '../backlog.ts'

export interface RejectionWriter {
  /** Returns an idempotent write that stores `message` with an occurrence of the incident for `topicFilter`. */
  prepareRejection(message: Message, topicFilter: string, reason: string): () => Promise<void>
}

/**
 * Tells whether `message` only clears a retained message, which is not a rejection. An external broker resets the
 * RETAIN flag when it forwards a message, so there every empty payload qualifies.
 */
export function clearsRetainedMessage({ payload, retained }: Message, settings: Settings): boolean {
  return payload?.length === 0 && (retained || Boolean(settings.MQTT_HOST))
}

export function describeOversize({ MQTT_MAX_PAYLOAD_BYTES: maxBytes }: Settings): string {
  return `it is larger than MQTT_MAX_PAYLOAD_BYTES (${maxBytes})`
}
