// Simulated events and their expected results under docs/rules.md. This oracle uses none of Andon's code.
import { createRandom } from './random.ts'

export const THRESHOLDS = { Rupture: 0.605, Deformation: 0.70001, Obstacle: 0.80001 }
export const MAX_PAYLOAD_BYTES = 16_384
const STORED_ROW_COUNT = 5000

const createRow = (random) => ({
  label: random.pick(Object.keys(THRESHOLDS)),
  confidence: random.nextInteger(5, 99) / 100,
})

export function createStoredRows(seed: number) {
  const random = createRandom(seed, 'rows')
  return Array.from({ length: STORED_ROW_COUNT }, (_, index) => ({ id: index + 1, ...createRow(random) }))
}

function computeSeverity(rows, count) {
  const critical = rows.filter(({ label }) => label === 'Rupture')
  if (critical.some(({ confidence }) => confidence >= 0.8) || count > 50) return 'CRITICAL'
  if (critical.length > 0 || count > 20) return 'HIGH'
  return count > 5 || rows.some(({ confidence }) => confidence >= 0.6) ? 'MEDIUM' : 'LOW'
}

function computeExpectedResult(device, rows) {
  const violated = Object.keys(THRESHOLDS).filter((label) =>
    rows.some((row) => row.label === label && row.confidence >= THRESHOLDS[label]),
  )
  const confidentCount = rows.filter(({ confidence }) => confidence >= 0.5).length
  const priority = violated.length > 0 ? 'HIGH' : confidentCount > 10 ? 'MEDIUM' : 'LOW'
  return {
    status: 'completed',
    device,
    severity: computeSeverity(rows, confidentCount),
    priority,
    violated: violated.toSorted(),
    verdict: violated.length > 0 ? 'fail' : 'pass',
  }
}

/** Converts a message on `andon/results` to the shape of an expected result. */
export function summarizeResult({ status, device, severity, ticket, error, verdict }) {
  if (status === 'error') return { status, device, error: error.split(':')[0] }
  const violated = ticket.violations?.map(({ label }) => label).toSorted()
  return { status, device, severity, priority: ticket.priority, violated, verdict }
}

/**
 * Creates event `index` as `{kind, payload, runId?, expected?}`. The payload starts with `sequenceNumber`, which Andon
 * ignores.
 */
export function createEvent(seed: number, storedRows, index: number, sequenceNumber: number = index) {
  const random = createRandom(seed, 'event', index)
  const [runId, device] = [`batch-${index}`, `cam-${random.nextInteger(1, 4)}`]
  const serialize = (fields) =>
    JSON.stringify({ n: sequenceNumber, run_id: runId, status: 'completed', device, ...fields })
  const createValidEvent = (fields, rows) => ({
    kind: 'valid',
    runId,
    payload: serialize(fields),
    expected: computeExpectedResult(device, rows),
    // If storage fails between the summary and the rows, the severity is computed from the summary's counts.
    summarySeverity: fields.detections ? undefined : computeSeverity(rows, rows.length),
  })
  const createFailingEvent = (kind, fields, error) => ({
    kind,
    runId,
    payload: serialize(fields),
    expected: { status: 'error', device, error },
  })

  const percent = random.nextInteger(1, 100)
  if (percent <= 10 && index > 0) {
    // The original is either recent and probably still running, or old and probably pruned.
    const originalIndex = random.nextInteger(random.pick([0, Math.max(0, index - 20)]), index - 1)
    return { ...createEvent(seed, storedRows, originalIndex, sequenceNumber), kind: 'duplicate' }
  }
  if (percent <= 13) {
    const tooLarge = { start_id: 0, end_id: 0, padding: 'x'.repeat(MAX_PAYLOAD_BYTES) }
    return {
      kind: 'unusable',
      payload: random.pick([serialize({}).slice(0, -5), serialize({ run_id: null }), serialize(tooLarge)]),
    }
  }
  if (percent <= 17) {
    const fields = random.pick([{}, { start_id: 9, end_id: 3 }, { detections: [{ label: 'Rupture', confidence: 93 }] }])
    return createFailingEvent('invalid', fields, 'The batch event is not valid')
  }
  if (percent <= 19)
    return createFailingEvent('upstream error', { status: 'error', error: `Jam ${index}` }, `Jam ${index}`)
  const count = random.nextInteger(0, random.pick([2, 8, 60]))
  const start = random.nextInteger(0, STORED_ROW_COUNT - count)
  const rows = storedRows.slice(start, start + count)
  return createValidEvent(percent <= 45 ? { start_id: start, end_id: start + count } : { detections: rows }, rows)
}

export const parseSequenceNumber = (payload: Buffer) => Number(/\d+/.exec(payload.toString('latin1', 0, 20))![0])
