const MIB = 1024 * 1024

/** The fixed limits. The configurable ones are in `SETTINGS`. */
export const LIMITS = {
  detectionsPerRun: 500_000,
  /** The size of a storage response or a detections file. */
  detectionsBytes: 256 * MIB,
  requestBodyBytes: 64 * MIB,
  agentOutputBytes: 16 * MIB,
  configFileBytes: MIB,
  jsonDepth: 64,
  /** The number of entries in a listing, a history document or an output file. */
  page: 1000,
} as const

export function formatMebibytes(bytes: number): string {
  return `${bytes / MIB} MiB`
}
