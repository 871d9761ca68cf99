import { setTimeout as sleep } from 'node:timers/promises'
import type { CompletionEffects } from '../../core/incidents/outbox.ts'
import type { Checkpoint, StoredOutput } from '../../core/runs/run-store.ts'
import type { Decision, EndedRun, JournalEntry, Run } from '../../core/runs/run.ts'
import { getErrorMessage } from '../../core/util/errors.ts'
import type { Logger } from '../../core/util/logger.ts'
import type { RunStore } from '../store/run-store.ts'

const FLUSH_DELAY_MS = 10
const WRITE_RETRY_DELAY_MS = 500

export interface CheckpointWriterOptions {
  runs: Pick<RunStore, 'checkpoint'>
  logger: Logger
  /** Called when the store rejects a checkpoint, because another host claimed the run or its row changed. */
  onRunLost(runId: string): void
}

/**
 * Buffers a run's progress and stores it. A run that ends within `FLUSH_DELAY_MS` takes one write; a slower one has each
 * output on disk within that delay. A write that fails, as on a full disk, is retried until `close`.
 */
export class CheckpointWriter {
  /** Stored with the next checkpoint. */
  decision: Decision | null
  readonly #options: CheckpointWriterOptions
  #storedRun: Run
  #journal: JournalEntry[] = []
  #outputs: StoredOutput[] = []
  #end: Pick<Checkpoint, 'ended' | 'effects'> | undefined
  #timer: NodeJS.Timeout | undefined
  #lastWrite: Promise<boolean> | undefined
  #isClosed = false

  constructor(run: Run, options: CheckpointWriterOptions) {
    this.#options = options
    this.#storedRun = run
    this.decision = run.decision
  }

  addOutput(agent: string, json: string): void {
    this.#outputs.push([agent, json])
  }

  /** Returns false, and drops the entry, after `end` or `close`: the row may then belong to the next attempt. */
  appendJournalEntry(entry: JournalEntry): boolean {
    if (this.#end || this.#isClosed) return false
    this.#journal.push(entry)
    this.#timer ??= setTimeout(() => void this.flush(), FLUSH_DELAY_MS)
    return true
  }

  /** Resolves to true once all buffered progress is on disk, which also proves that this host still held the run. */
  flush(): Promise<boolean> {
    clearTimeout(this.#timer)
    this.#timer = undefined
    // No write may follow one that was abandoned: an end without the earlier outputs would be a wrong result.
    this.#lastWrite = this.#lastWrite?.then((isStored) => isStored && this.#write()) ?? this.#write()
    return this.#lastWrite
  }

  /** Resolves to false if the host stopped, or lost the run, before the end was stored. */
  end(ended: EndedRun, effects?: CompletionEffects): Promise<boolean> {
    // One write takes both this entry and the end, so the journal and the row cannot disagree.
    this.#journal.push({ at: ended.finishedAt, state: ended.status })
    this.#end = { ended, effects }
    return this.flush()
  }

  /** Makes one last attempt to store the buffered progress. */
  async close(): Promise<void> {
    this.#isClosed = true
    await this.flush()
  }

  async #write(): Promise<boolean> {
    if (this.#journal.length === 0) return true
    const checkpoint = { journal: this.#journal, outputs: this.#outputs, decision: this.decision, ...this.#end }
    this.#journal = []
    this.#outputs = []
    const run = this.#storedRun
    for (let attempt = 0; ; attempt++) {
      try {
        const isStored = await this.#options.runs.checkpoint(run, checkpoint)
        const checkpointCount = (run.checkpointCount ?? 0) + 1
        if (isStored) this.#storedRun = checkpoint.ended ?? { ...run, status: 'running', checkpointCount }
        else this.#options.onRunLost(run.id)
        return isStored
      } catch (error) {
        if (attempt === 0) this.#options.logger.error({ run_id: run.id }, getErrorMessage(error))
        if (this.#isClosed) return false
        await sleep(WRITE_RETRY_DELAY_MS)
      }
    }
  }
}
