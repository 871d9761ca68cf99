import { isDeepStrictEqual } from 'node:util'
import { summarizeResult } from './events.ts'

/** Records the events that were sent, and Andon's acknowledgements and results. */
export class Ledger {
  readonly kinds: Record<string, number> = {}
  /** Payloads by sequence number. */
  readonly unacknowledged = new Map<number, string>()
  readonly repeated = new Set<string>()
  readonly incorrect = new Map<string, string>()
  /** The number of results that were redelivered with the same `message_id`, which at-least-once delivery allows. */
  redelivered = 0
  readonly #expected = new Map<string, { device: string; violated?: string[] }>()
  readonly #summarySeverities = new Map<string, string>()
  readonly #messageIds = new Map<string, string>()

  recordEvent(sequenceNumber: number, { kind, payload, runId, expected, summarySeverity }) {
    this.kinds[kind] = (this.kinds[kind] ?? 0) + 1
    this.unacknowledged.set(sequenceNumber, payload)
    if (runId) this.#expected.set(runId, expected)
    if (summarySeverity) this.#summarySeverities.set(runId, summarySeverity)
  }

  recordResult(result) {
    const { run_id, message_id } = result
    const firstMessageId = this.#messageIds.get(run_id)
    if (firstMessageId === undefined) this.#messageIds.set(run_id, message_id)
    else if (firstMessageId === message_id) this.redelivered++
    else this.repeated.add(run_id)
    const expected = this.#expected.get(run_id)
    const allowed = [expected, { ...expected, severity: this.#summarySeverities.get(run_id) ?? expected?.severity }]
    if (!allowed.some((candidate) => isDeepStrictEqual(summarizeResult(result), candidate)))
      this.incorrect.set(run_id, JSON.stringify({ result, expected }))
  }

  get runCount() {
    return this.#expected.size
  }

  get resultCount() {
    return this.#messageIds.size
  }

  get lostRunIds() {
    return [...this.#expected.keys()].filter((runId) => !this.#messageIds.has(runId))
  }

  /** The expected number of violations by `<device> <label>`. */
  get occurrences() {
    const counts: Record<string, number> = {}
    for (const { device, violated = [] } of this.#expected.values()) {
      for (const label of violated) counts[`${device} ${label}`] = (counts[`${device} ${label}`] ?? 0) + 1
    }
    return counts
  }
}
