import type { AgentsFile, ConfigProvider } from '../../core/config/config.ts'
import type { OutboxTarget, OutboxTransport } from '../../core/incidents/outbox.ts'
import { listWebhooks, resolveEndpoint, type WebhookEndpoint } from '../../core/incidents/webhooks.ts'
import type { Cluster, LeaderElection } from '../../core/runs/cluster.ts'
import type { Environment } from '../../core/settings/environment.ts'
import { waitForAbort } from '../../core/util/concurrency.ts'
import { AndonError } from '../../core/util/errors.ts'
import type { Closable } from '../../core/util/lifecycle.ts'
import type { Logger } from '../../core/util/logger.ts'
import { PeriodicTask } from '../../core/util/periodic-task.ts'
import type { Store } from '../store/index.ts'
import { OutboxSender, type DeliveryCounters } from './outbox-sender.ts'

const MAX_PENDING_MESSAGES = 100_000
const MAINTENANCE_INTERVAL_MS = 1000
/** Counting the pending messages reads every queue, so only every fifth maintenance execution does it. */
const EXECUTIONS_PER_TRIM = 5

interface OutboxServiceOptions {
  store: Store
  config: ConfigProvider
  election: LeaderElection
  cluster?: Cluster
  logger: Logger
}

const getRetryKey = (target: string): string => `retry ${target}`
const toIsoTime = (time: number): string => new Date(time).toISOString()

/** Delivers the stored messages to the configured webhooks, and through the transports passed to `start`. */
export class OutboxService {
  readonly #options: OutboxServiceOptions
  /** Empty while another host of the cluster delivers. */
  readonly #senders = new Map<string, OutboxSender>()
  readonly #countersByTarget = new Map<string, DeliveryCounters>()
  readonly #appliedRetryTimes = new Map<string, number | undefined>()
  readonly #environment: Environment
  readonly #maintenance: PeriodicTask
  /** The transports passed to `start`. Undefined before that call. */
  #fixedTransports: ReadonlyMap<string, OutboxTransport> | undefined
  #transports: ReadonlyMap<string, OutboxTransport> = new Map()
  #leadership: Closable | undefined
  #isLeader = false
  #file: AgentsFile | undefined
  #executionCount = 0

  /** Limits the queue lengths from now on, but sends nothing before `start`. */
  constructor(options: OutboxServiceOptions, environment: Environment) {
    this.#options = options
    this.#environment = environment
    const { logger } = options
    const taskOptions = { name: 'Outbox maintenance', intervalMs: MAINTENANCE_INTERVAL_MS, logger, ref: false }
    this.#maintenance = new PeriodicTask(taskOptions, () => this.#runMaintenance())
  }

  /** Makes the senders check for new messages. */
  wake(): void {
    for (const sender of this.#senders.values()) sender.wake()
  }

  async start(transports: ReadonlyMap<string, OutboxTransport> = new Map()): Promise<void> {
    this.#fixedTransports = transports
    // The first call can join an execution that began before the transports were set.
    await this.#maintenance.runNow()
    await this.#maintenance.runNow()
    this.#leadership = this.#options.election.runAsLeader('outbox', async (signal) => {
      this.#isLeader = true
      this.#startMissingSenders()
      await waitForAbort(signal)
      this.#isLeader = false
      const senders = [...this.#senders.values()]
      this.#senders.clear()
      await Promise.all(senders.map((sender) => sender.close()))
    })
  }

  async listTargets(): Promise<OutboxTarget[]> {
    const queues = new Map((await this.#options.store.outbox.listQueues()).map((queue) => [queue.target, queue]))
    return Array.from(new Set([...this.#transports.keys(), ...queues.keys()]), (target) => {
      const [transport, queue] = [this.#transports.get(target), queues.get(target)]
      const pausedUntil = this.#senders.get(target)?.pausedUntil ?? 0
      const isDisabled = pausedUntil === Infinity
      return {
        target,
        destination: transport?.destination ?? null,
        state: !transport ? 'unconfigured' : isDisabled ? 'disabled' : queue?.lastError ? 'failing' : 'ok',
        pending: queue?.pending ?? 0,
        oldest_at: queue ? toIsoTime(queue.createdAt) : null,
        attempts: queue?.attempts ?? 0,
        last_error: queue?.lastError ?? null,
        next_attempt_at:
          transport && queue && !isDisabled ? toIsoTime(Math.max(queue.dueAt, pausedUntil, Date.now())) : null,
        ...this.#getCounters(target),
      }
    })
  }

  /** Makes all messages of `target` due immediately. */
  async retry(target: string): Promise<void> {
    if (!this.#transports.has(target))
      throw new AndonError('NotFound', `No receiver named ${target} is configured; GET /outbox lists them`)
    await (this.#senders.get(target)?.retryNow() ?? this.#options.store.metadata.setTimestamp(getRetryKey(target)))
  }

  /** Deletes the messages of `target`, and returns their count. */
  async discard(target: string): Promise<number> {
    const dropped = await this.#options.store.outbox.discard(target)
    this.#recordDropped(target, dropped, 'on request')
    if (dropped > 0 || this.#transports.has(target)) return dropped
    throw new AndonError('NotFound', `There is no receiver named ${target}; GET /outbox lists them`)
  }

  async close(): Promise<void> {
    await this.#maintenance.close()
    await this.#leadership?.close()
  }

  async #runMaintenance(): Promise<void> {
    const { config, store } = this.#options
    const { file } = await config.getCurrent()
    if (this.#fixedTransports && file !== this.#file) await this.#applyConfig(file)
    if (this.#options.cluster) await this.#applyRetryRequests()
    const queues = this.#executionCount++ % EXECUTIONS_PER_TRIM === 0 ? await store.outbox.listQueues() : []
    for (const { target, pending } of queues) {
      if (pending <= MAX_PENDING_MESSAGES) continue
      const droppedCount = await store.outbox.trim(target, MAX_PENDING_MESSAGES)
      this.#recordDropped(target, droppedCount, `of runs because more than ${MAX_PENDING_MESSAGES} were pending`)
    }
  }

  async #applyConfig(file: AgentsFile): Promise<void> {
    const transports = new Map(this.#fixedTransports)
    for (const { target, item } of listWebhooks(file)) {
      const { createWebhookTransport } = await import('./webhook-transport.ts')
      // A configuration with an invalid endpoint is never loaded, so the cast is safe.
      transports.set(target, createWebhookTransport(resolveEndpoint(item, this.#environment) as WebhookEndpoint))
    }
    this.#file = file
    this.#transports = transports

    const changes: Promise<void>[] = []
    for (const [target, sender] of this.#senders) {
      const transport = transports.get(target)
      if (transport) sender.transport = transport
      else this.#senders.delete(target)
      // The configuration change may have fixed a failing target.
      changes.push(transport ? sender.retryNow() : sender.close())
    }
    this.#startMissingSenders()
    await Promise.all(changes)
  }

  #startMissingSenders(): void {
    const { store, logger } = this.#options
    for (const [target, transport] of this.#isLeader ? this.#transports : []) {
      if (this.#senders.has(target)) continue
      const counters = this.#getCounters(target)
      this.#senders.set(target, new OutboxSender(target, transport, { store: store.outbox, logger, counters }))
    }
  }

  /** Applies the retry requests that other hosts have stored. */
  async #applyRetryRequests(): Promise<void> {
    for (const [target, sender] of this.#senders) {
      const requestedAt = await this.#options.store.metadata.getTimestamp(getRetryKey(target))
      if (requestedAt !== this.#appliedRetryTimes.get(target)) await sender.retryNow()
      this.#appliedRetryTimes.set(target, requestedAt)
    }
  }

  #recordDropped(target: string, droppedCount: number, cause: string): void {
    if (droppedCount === 0) return
    this.#getCounters(target).dropped += droppedCount
    this.#options.logger.warn({ target }, `Dropped ${droppedCount} undelivered messages ${cause}`)
  }

  #getCounters(target: string): DeliveryCounters {
    return this.#countersByTarget.getOrInsert(target, { delivered: 0, failures: 0, dropped: 0 })
  }
}
