import type { Activity, ActivitySpan, ActivityStep, RunEnd } from '../../../core/views/run-views.ts'
import type { JournalQueries } from '../../store/journal-queries.ts'

const STEP_COUNT = 60
const STEP_MS: Record<ActivitySpan, number> = { '5m': 5000, '1h': 60_000, '24h': 1_440_000 }
const PAGE_SIZE = 2000
const MAX_CLASSES = 32
const MAX_COUNTED_FAILURES = 100_000
// Latencies are counted in bins that grow by this factor, so a percentile is within 2.5% of the true one.
const BIN_GROWTH = Math.log(1.05)

class Bucket {
  completed = 0
  failed = 0
  readonly latencyBins = new Map<number, number>()
  readonly detected = new Map<string, number>()

  add({ createdAt, finishedAt, failed, detected }: RunEnd): void {
    if (failed) this.failed += 1
    else this.completed += 1
    const bin = Math.round(Math.log(Math.max(finishedAt - createdAt, 1)) / BIN_GROWTH)
    this.latencyBins.set(bin, (this.latencyBins.get(bin) ?? 0) + 1)
    for (const [label, count] of detected) {
      const key = this.detected.size < MAX_CLASSES || this.detected.has(label) ? label : ''
      this.detected.set(key, (this.detected.get(key) ?? 0) + count)
    }
  }

  toActivityStep(at: number): ActivityStep {
    const { completed, failed } = this
    const bins = [...this.latencyBins].toSorted(([a], [b]) => a - b)
    const computePercentile = (fraction: number): number | null => {
      let remainingCount = (completed + failed) * fraction
      const bin = bins.find(([, count]) => (remainingCount -= count) <= 0)
      return bin ? Math.round(Math.exp(bin[0] * BIN_GROWTH)) : null
    }
    const percentiles = { p50: computePercentile(0.5), p95: computePercentile(0.95) }
    return { at, completed, failed, ...percentiles, detected: [...this.detected] }
  }
}

/** A range of journal ids that is still unread. Without `end` it grows with the journal. */
interface JournalRange {
  after: number
  end?: number
  reading?: Promise<void>
}

/** The data of the console's charts. It reads new journal rows only when it is queried. */
export class ActivityLog {
  readonly #journal: JournalQueries
  readonly #series = new Map(Object.values(STEP_MS).map((stepMs) => [stepMs, new Map<number, Bucket>()]))
  /** A failed run can end again, and its detections must not count again. */
  readonly #countedFailures = new Set<number>()
  /** The journal is read as two ranges, so that the first chart after a start does not wait for older runs. */
  #ranges: { older: JournalRange; recent: JournalRange } | undefined

  constructor(journal: JournalQueries) {
    this.#journal = journal
  }

  async getActivity(span: ActivitySpan): Promise<Activity> {
    const { older, recent } = this.#ranges ?? (await this.#splitJournal())
    await this.#catchUp(recent)
    const olderRead = this.#catchUp(older)
    if (span === '5m') olderRead.catch(() => {})
    else await olderRead
    const stepMs = STEP_MS[span]
    const first = getFirstStepIndex(stepMs)
    const steps = Array.from({ length: STEP_COUNT }, (_, offset) =>
      (this.#series.get(stepMs)!.get(first + offset) ?? new Bucket()).toActivityStep((first + offset) * stepMs),
    )
    return { step_ms: stepMs, steps }
  }

  async #splitJournal(): Promise<{ older: JournalRange; recent: JournalRange }> {
    const lastId = await this.#journal.getLastId()
    const first = await this.#journal.findFirstEndId(getFirstStepIndex(STEP_MS['5m']) * STEP_MS['5m'])
    // Runs that wait for a retry can have ended a little earlier.
    const boundary = Math.max(0, (first ?? lastId) - PAGE_SIZE)
    return (this.#ranges ??= { older: { after: 0, end: boundary }, recent: { after: boundary } })
  }

  #catchUp(range: JournalRange): Promise<void> {
    return (range.reading ??= this.#read(range).finally(() => (range.reading = undefined)))
  }

  async #read(range: JournalRange): Promise<void> {
    const end = range.end ?? (await this.#journal.getLastId())
    while (range.after < end) {
      const next = (await this.#journal.findNextId(range.after)) ?? end
      const through = Math.min(next + PAGE_SIZE, end)
      this.#add(await this.#journal.listRunEnds(range.after, through))
      range.after = through
    }
  }

  #add(ends: RunEnd[]): void {
    if (this.#countedFailures.size > MAX_COUNTED_FAILURES) this.#countedFailures.clear()
    for (const end of ends) {
      if (this.#countedFailures.has(end.seq)) end.detected = []
      else if (end.failed && end.detected.length > 0) this.#countedFailures.add(end.seq)
    }
    for (const [stepMs, steps] of this.#series) {
      const first = getFirstStepIndex(stepMs)
      for (const index of steps.keys()) if (index < first) steps.delete(index)
      for (const end of ends) {
        const index = Math.floor(end.finishedAt / stepMs)
        if (index >= first) steps.getOrInsertComputed(index, () => new Bucket()).add(end)
      }
    }
  }
}

function getFirstStepIndex(stepMs: number): number {
  return Math.floor(Date.now() / stepMs) - STEP_COUNT + 1
}
