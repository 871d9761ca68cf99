import { setTimeout as sleep } from 'node:timers/promises'
import type { ConfigProvider } from '../../../core/config/config.ts'
import { createTopicMatcher } from '../../../core/util/topics.ts'
import { Backlog, type Message } from '../backlog.ts'
import { Connection } from '../client/connection.ts'
import { readTlsFiles } from '../tls-files.ts'
import { createBatchEventReceiver, type BatchEventOptions } from './batch-events.ts'
import { RetryingWriter } from './retrying-writer.ts'

const IDLE_PERIOD_MS = 1000

/**
 * Connects with the client id of a stopped host, unsubscribes its session from the shared subscription `filter`, and
 * stores the events queued in it. Rejects unless the session was drained completely.
 */
export async function drainSession(
  options: BatchEventOptions & { config: ConfigProvider },
  filter: string,
  signal: AbortSignal,
): Promise<void> {
  const { settings, logger } = options
  const writer = new RetryingWriter(logger)
  const receive = createBatchEventReceiver(options, (await options.config.getCurrent()).labels, writer)
  const isEvent = createTopicMatcher(settings.MQTT_BATCH_TOPIC)
  let [receivedCount, storedCount] = [0, 0]
  const storeMessage = async (message: Message): Promise<void> => {
    if (!isEvent(message.topic)) return
    receivedCount += 1
    await receive(message)
    storedCount += 1
  }
  const backlog = new Backlog(storeMessage, settings.MQTT_MAX_PAYLOAD_BYTES)
  const connect = (version: 4 | 5): Connection =>
    new Connection({ settings, logger, backlog, filters: [] }, readTlsFiles(settings), { version, will: false })

  let connection = connect(5)
  if (!(await connection.accepted) && (await connection.closed).shouldDowngradeProtocol) connection = connect(4)
  let isDrained = false
  try {
    if (!(await connection.accepted)) throw new Error((await connection.closed).cause)
    await connection.unsubscribe(filter)
    while (!isDrained) {
      const previousStoredCount = storedCount
      await sleep(IDLE_PERIOD_MS, undefined, { signal })
      // MQTT does not signal an empty queue. The UNSUBACK follows every message that the broker has sent so far.
      await connection.unsubscribe(filter)
      isDrained = receivedCount === previousStoredCount
    }
    logger.info({ events: storedCount }, `Emptied the MQTT session that ${settings.MQTT_BATCH_CLIENT_ID} left`)
  } finally {
    await writer.close()
    await connection.close({ deleteSession: isDrained })
  }
}
