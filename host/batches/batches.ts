import { randomUUID } from 'node:crypto'
import type { BatchEvent } from '../../core/batches/batch-event.ts'
import {
  isBatchRun,
  toBatchStub,
  toRunResult,
  type BatchInput,
  type BatchRun,
  type RunResult,
} from '../../core/batches/batch-run.ts'
import { readRunRequest, type Batch } from '../../core/batches/batch.ts'
import { computeFingerprint, deriveRunId, isSameBatch, shouldReplaceRun } from '../../core/batches/fingerprint.ts'
import type { ConfigProvider } from '../../core/config/config.ts'
import { createRun, type NewRun, type Run, type RunStub } from '../../core/runs/run.ts'
import { KeyedLock } from '../../core/util/concurrency.ts'
import type { Logger } from '../../core/util/logger.ts'
import type { Engine } from '../engine/engine.ts'
import type { RunStore } from '../store/run-store.ts'
import type { BatchState } from './batch-work.ts'
import { withRowSlices } from './row-slices.ts'

export interface EventSubmission {
  runId: string
  outcome: 'accepted' | 'duplicate' | 'requeued' | 'replaced' | 'renamed'
}

const HTTP_BATCH = { kind: 'batch', source: 'http' }

const PREFIX_LENGTH = 3
const IDS_PER_PREFIX = 64

let idPrefix = ''
let idCount = 0

/**
 * Returns a UUID that shares its prefix with the preceding ids, so that a commit writes one page of the id index, not
 * one per run. UUIDv7 would too, but its first eight digits, to which programs often shorten an id, stay the same for a
 * minute.
 */
export function createRunId(): string {
  const id = randomUUID()
  if (idCount++ % IDS_PER_PREFIX === 0) idPrefix = id.slice(0, PREFIX_LENGTH)
  return idPrefix + id.slice(PREFIX_LENGTH)
}

function createBatchRun(
  identity: Pick<Run, 'id' | 'source' | 'fingerprint'>,
  { minId, maxId, device, metadata, rows, singleAgent }: Batch,
  { initialError, warnings }: Pick<BatchInput, 'initialError' | 'warnings'> = {},
): NewRun<BatchRun> {
  const inline = rows && true
  const input = { key: randomUUID(), minId, maxId, device, metadata, singleAgent, inline, initialError, warnings }
  return createRun({ kind: 'batch', ...identity }, input)
}

/** Admits batches from requests and events. Each submission resolves once its run is on disk. */
export class Batches {
  readonly #engine: Engine
  readonly #runs: RunStore
  readonly #config: ConfigProvider
  readonly #logger: Logger
  readonly #runIdLock = new KeyedLock()
  #pendingInsertCount = 0

  constructor(engine: Engine, runs: RunStore, config: ConfigProvider, logger: Logger) {
    this.#engine = engine
    this.#runs = runs
    this.#config = config
    this.#logger = logger
  }

  /** Validates `request` as the body of `POST /agents/run`. Throws `InvalidInput`. */
  async readRequest(request: unknown): Promise<Batch> {
    return readRunRequest(request, (await this.#config.getCurrent()).labels)
  }

  /** Stores a batch under a new id. */
  async submit(batch: Batch): Promise<RunStub> {
    this.#engine.requireCapacity(HTTP_BATCH, this.#pendingInsertCount)
    this.#pendingInsertCount += 1
    const insertion = withRowSlices(batch.rows, (slices) =>
      this.#runs.insert(createBatchRun({ id: createRunId(), source: 'http', fingerprint: '' }, batch), slices),
    )
    const run = (await insertion.finally(() => (this.#pendingInsertCount -= 1)))!
    await this.#enqueue(run, batch)
    return toBatchStub(run)
  }

  /** Stores a batch under its producer's id, unless it is a duplicate. Events are stored in the order of the calls. */
  async submitEvent(event: BatchEvent): Promise<EventSubmission> {
    this.#engine.requireOpen()
    return this.#runIdLock.runExclusive(event.runId, () =>
      this.#insertOrDeduplicate(event.runId, event, computeFingerprint(event)),
    )
  }

  /** Resolves at once if the run has ended or is unknown. */
  async waitForEnd(id: string): Promise<void> {
    await this.#engine.executor.waitForNextCompletion(id)
  }

  async waitForResult(id: string): Promise<RunResult> {
    const { run, outputs } = await this.#engine.waitForCompletion(id, isBatchRun)
    return toRunResult(run, outputs)
  }

  #enqueue(run: Run, { rows }: Batch): Promise<void> {
    return this.#engine.executor.enqueue(run, { state: { rows } satisfies BatchState, rowCount: rows?.length ?? 0 })
  }

  async #insertOrDeduplicate(runId: string, event: BatchEvent, fingerprint: string): Promise<EventSubmission> {
    const { executor } = this.#engine
    const { batch, initialError } = event
    const isRenamed = runId !== event.runId
    const warnings = isRenamed
      ? [
          `The run id ${JSON.stringify(event.runId)} was used before for another device or range, so this batch runs as ${JSON.stringify(runId)}`,
        ]
      : undefined
    const candidate = createBatchRun({ id: runId, source: 'mqtt', fingerprint }, batch, { initialError, warnings })
    const startRun = async (run: Run, outcome: EventSubmission['outcome']): Promise<EventSubmission> => {
      // A run with an initial error does no work, so it bypasses the queue and its producer learns of the error at once.
      await (initialError ? executor.execute(runId) : this.#enqueue(run, batch))
      if (warnings) this.#logger.warn({ run_id: runId }, warnings[0]!)
      return { runId, outcome }
    }

    const inserted = await withRowSlices(batch.rows, (slices) => this.#runs.insert(candidate, slices))
    if (inserted) return startRun(inserted, isRenamed ? 'renamed' : 'accepted')

    const existing = await this.#runs.find(runId)
    const existingFingerprint = existing?.fingerprint ?? (await this.#runs.findTombstone(runId))
    if (existingFingerprint === undefined) return this.#insertOrDeduplicate(runId, event, fingerprint)
    if (shouldReplaceRun(fingerprint, existingFingerprint)) {
      if (existing?.finishedAt === null) await executor.execute(runId)
      this.#engine.requireOpen()
      const replaced = await withRowSlices(batch.rows, (slices) => this.#runs.replace(existing, candidate, slices))
      return replaced ? startRun(replaced, 'replaced') : this.#insertOrDeduplicate(runId, event, fingerprint)
    }
    if (!isRenamed && !isSameBatch(fingerprint, existingFingerprint)) {
      return this.#insertOrDeduplicate(deriveRunId(runId, fingerprint), event, fingerprint)
    }
    const requeued = !initialError && existing?.outcome?.retryable && (await this.#engine.requeue(existing, 0))
    return { runId, outcome: requeued ? 'requeued' : 'duplicate' }
  }
}
