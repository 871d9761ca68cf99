const MIB = 1024 * 1024

/** The resource limits of a plugin. */
export const PLUGIN_LIMITS = {
  heapBytes: 256 * MIB,
  residentBytes: 512 * MIB,
  stackBytes: 8 * MIB,
  /** The size of a result or of a request. The host parses it synchronously, so this bounds the event loop delay. */
  messageBytes: 4 * MIB,
  keptLogLines: 1000,
  logLines: 10_000,
  logLineLength: 8192,
  hostCalls: 10_000,
  /** The total size of the requests that are queued in the host. */
  openRequestBytes: 16 * MIB,
  parallelHostCalls: 8,
  timers: 100_000,
  startSeconds: 20,
  idleSeconds: 60,
  failedStartsPerMinute: 5,
  maxBackoffSeconds: 5,

  buildSeconds: 300,
  packageBytes: 256 * MIB,
  bundleBytes: 5 * MIB,
  manifestBytes: MIB / 16,

  stateBytes: 16 * MIB,
  stateValueBytes: MIB,
  stateKeyLength: 256,
  responseBytes: 4 * MIB,
  redirects: 5,
} as const
