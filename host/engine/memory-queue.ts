import type { Queue } from '../../core/runs/queue.ts'

/** The queue of a single host. It needs no durability: at start-up it is filled from the store. */
export class MemoryQueue implements Queue {
  readonly #jobs = new Set<string>()
  // A new iterator would step over every deleted entry again. This one never reaches its end, so it sees later additions.
  readonly #iterator = this.#jobs.values()
  #work: ((runId: string) => Promise<void>) | undefined
  #freeSlotCount = 0
  #pauseCount = 0

  get waitingCount(): number {
    return this.#jobs.size
  }

  async add(runId: string): Promise<void> {
    this.#jobs.add(runId)
    this.#dispatch()
  }

  async remove(runId: string): Promise<void> {
    this.#jobs.delete(runId)
  }

  consume(work: (runId: string) => Promise<void>, concurrency: number): void {
    this.#work = work
    this.#freeSlotCount = concurrency
    this.#dispatch()
  }

  pauseUntil(promise: Promise<unknown>): void {
    this.#pauseCount += 1
    void promise.then(() => {
      this.#pauseCount -= 1
      return this.#dispatch()
    })
  }

  async close(): Promise<void> {
    this.#work = undefined
  }

  #dispatch(): void {
    while (this.#work && this.#pauseCount === 0 && this.#freeSlotCount > 0 && this.#jobs.size > 0) {
      const runId = this.#iterator.next().value!
      this.#jobs.delete(runId)
      this.#freeSlotCount -= 1
      void this.#work(runId).then(this.#releaseSlot)
    }
  }

  readonly #releaseSlot = (): void => {
    this.#freeSlotCount += 1
    this.#dispatch()
  }
}
