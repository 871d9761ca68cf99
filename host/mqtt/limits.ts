const MIB = 1024 * 1024

export const MQTT_LIMITS = {
  /** Total size of the received messages that await acknowledgement. At this limit, reading pauses. */
  backlogBytes: 128 * MIB,
  /** Memory overhead of one queued message, in addition to its payload. */
  bytesPerMessage: 1024,
  /** Unsent bytes of one connection, and queued bytes of one offline session. */
  unsentBytes: 32 * MIB,
  /** Queued bytes of all offline sessions. Above it, the largest session is removed. */
  totalOfflineBytes: 256 * MIB,
  /** Unacknowledged messages of one connected persistent subscriber, beyond those stored when it connected. */
  unacknowledgedBytes: 128 * MIB,
  /** Unacknowledged messages of all connected persistent subscribers. Past it, the largest session is disconnected. */
  totalUnacknowledgedBytes: 256 * MIB,
  retainedBytes: 128 * MIB,
  connections: 4096,
  /** The body of any packet other than PUBLISH. */
  controlPacketBytes: MIB,
  /** Persistent sessions in the store. Further ones are kept in memory only. */
  durableSessions: 10_000,
  /** Unacknowledged messages in the store for one session, as many as there are packet ids. */
  durableMessagesPerSession: 0xffff,
  /** A window closes early when it reaches `windowRows` or `windowBytes`. */
  windowRows: 100_000,
  windowBytes: 16 * MIB,
  /** At this limit, the oldest window closes early. */
  openWindows: 10_000,
  /** Closed windows that are loaded into memory concurrently to be submitted as runs. */
  concurrentWindows: 8,
  /** Stored keys of detector messages and tracked objects. Far more than a sender can leave unacknowledged. */
  deduplicationKeys: 200_000,
} as const
