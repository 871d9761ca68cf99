import { stringifyJson } from '../util/json.ts'
import { computeShortHash } from '../util/text.ts'
import type { BatchEvent } from './batch-event.ts'
import type { Batch } from './batch.ts'

function serializeExtent({ minId, maxId, rows }: Batch): string | undefined {
  if (minId !== null && maxId !== null) return `${minId}-${maxId}`
  return rows && stringifyJson(rows)
}

export const INITIAL_ERROR_PREFIX = '!'
/** Prefixed to the fingerprint of a run that is pruned in `error` without a ticket. */
export const NO_TICKET_PREFIX = '*'

/**
 * Distinguishes events that share a run id, also after the run was pruned. The format is `<device hash>/<range or rows
 * hash>`, truncated at an unknown part, and prefixed if the event has an `initialError`. No field of an invalid event
 * is used.
 */
export function computeFingerprint({ batch, initialError }: Pick<BatchEvent, 'batch' | 'initialError'>): string {
  if (initialError?.type === 'InvalidInput') return INITIAL_ERROR_PREFIX
  const extent = serializeExtent(batch)
  return `${initialError ? INITIAL_ERROR_PREFIX : ''}${computeShortHash(batch.device)}/${extent === undefined ? '' : computeShortHash(extent)}`
}

const stripPrefixes = (fingerprint: string): string =>
  fingerprint.replace(INITIAL_ERROR_PREFIX, '').replace(NO_TICKET_PREFIX, '')

/** Compares two fingerprints. An unknown part matches any value. */
export function isSameBatch(a: string, b: string): boolean {
  return stripPrefixes(a).startsWith(stripPrefixes(b)) || stripPrefixes(b).startsWith(stripPrefixes(a))
}

/** Whether a valid event replaces an invalid one of the same device, or a pruned run of its batch that had no ticket. */
export function shouldReplaceRun(incoming: string, stored: string): boolean {
  if (incoming.startsWith(INITIAL_ERROR_PREFIX)) return false
  if (stored.startsWith(NO_TICKET_PREFIX)) return isSameBatch(incoming, stored)
  return stored.startsWith(INITIAL_ERROR_PREFIX) && incoming.startsWith(stripPrefixes(stored).split('/')[0]!)
}

/** Returns a new id for a batch whose producer already used `runId` for another batch. */
export function deriveRunId(runId: string, fingerprint: string): string {
  return `${runId}~${computeShortHash(stripPrefixes(fingerprint), 8)}`
}
