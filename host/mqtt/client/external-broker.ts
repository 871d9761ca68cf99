import { setTimeout as sleep } from 'node:timers/promises'
import { computeBackoffMs, type RetryPolicy } from '../../../core/util/backoff.ts'
import { getErrorMessage } from '../../../core/util/errors.ts'
import type { ComponentHealth } from '../../../core/util/lifecycle.ts'
import { formatBrokerUrl, type Broker, type BrokerOptions } from '../broker-interface.ts'
import { readTlsFiles, type TlsFiles } from '../tls-files.ts'
import { Connection, type CloseReason, type ConnectOptions } from './connection.ts'

/** The maximum delay is short, because a broker queues few messages for a disconnected client. */
const RECONNECT_POLICY: RetryPolicy = { initialDelayMs: 100, maxDelayMs: 2000 }
const TAKEOVER_POLICY: RetryPolicy = { ...RECONNECT_POLICY, maxDelayMs: 30_000 }
/** Exceeds every reconnect delay, so that a connection does not count as stable while a conflicting client waits. */
const STABLE_CONNECTION_MS = 45_000
const CONFLICT_DROP_COUNT = 3
const START_TIMEOUT_MS = 2000

class ExternalBrokerClient implements Broker {
  readonly address: string
  readonly #options: BrokerOptions
  readonly #tls: TlsFiles | undefined
  readonly #closeController = new AbortController()
  #health: ComponentHealth = { state: 'down', detail: 'connecting' }
  #connection: Connection | undefined
  #filters: readonly string[]
  #onFiltersChange = (): void => {}
  #onHealthChange = (): void => {}

  constructor(options: BrokerOptions) {
    const { settings } = options
    this.#options = options
    this.#filters = options.filters
    this.#tls = readTlsFiles(settings)
    this.address = formatBrokerUrl(settings.MQTT_HOST!, settings.MQTT_PORT, this.#tls !== undefined)
  }

  /** Waits briefly for the first attempt, because a broker queues nothing before the first SUBSCRIBE. */
  start(): Promise<void> {
    void this.#runReconnectLoop()
    return new Promise((resolve) => {
      this.#onHealthChange = resolve
      setTimeout(resolve, START_TIMEOUT_MS).unref()
    })
  }

  getHealth(): ComponentHealth {
    return this.#health
  }

  subscribeTo(filters: readonly string[]): void {
    this.#filters = filters
    this.#onFiltersChange()
  }

  async publish(topic: string, text: string): Promise<void> {
    if (!this.#connection?.isOpen) throw new Error('there is no connection to the broker')
    await this.#connection.publish(topic, text)
  }

  async close(): Promise<void> {
    this.#closeController.abort()
    await this.#connection?.close()
  }

  async #runReconnectLoop(): Promise<void> {
    const { signal } = this.#closeController
    const will = this.#options.settings.MQTT_PUBLISH
    let failureCount = 0
    let dropCount = 0
    while (!signal.aborted) {
      let reason = await this.#runConnection({ version: 5, will })
      if (reason.willRejected && !signal.aborted) reason = await this.#runConnection({ version: 5, will: false })
      // Every reconnection tries MQTT 5 first, so a transient failure never causes a permanent downgrade to 3.1.1.
      if (reason.shouldDowngradeProtocol && !signal.aborted) reason = await this.#runConnection({ version: 4, will })
      if (signal.aborted) return

      const { cause, takenOver, durationMs } = reason
      failureCount = durationMs === undefined ? failureCount + 1 : 0
      // With a client id conflict the broker accepts every connection, so a failed attempt resets `dropCount`.
      dropCount = durationMs !== undefined && durationMs < STABLE_CONNECTION_MS ? dropCount + 1 : 0
      const hasClientIdConflict = takenOver || dropCount >= CONFLICT_DROP_COUNT
      const { MQTT_BATCH_CLIENT_ID: id } = this.#options.settings
      const hint = `; another process is probably using the client id "${id}", so give each its own MQTT_BATCH_CLIENT_ID`
      this.#setHealth('down', `No connection to ${this.address}: ${cause}${hasClientIdConflict ? hint : ''}`)

      // An unstable link also raises `dropCount`, and a long delay would then overflow the broker's queue. So only an
      // explicit session takeover lengthens the delay.
      const delayMs = computeBackoffMs(takenOver ? TAKEOVER_POLICY : RECONNECT_POLICY, failureCount + dropCount)
      await sleep(delayMs, undefined, { signal }).catch(() => {})
      await this.#options.backlog.waitForCapacity()
    }
  }

  async #runConnection(connectOptions: ConnectOptions): Promise<CloseReason & { durationMs?: number }> {
    const connection = (this.#connection = new Connection(this.#options, this.#tls, connectOptions))
    if (!(await connection.accepted)) return connection.closed
    const connectedAt = performance.now()
    void this.#syncSubscriptions(connection, connectOptions.version)
    connection.setStatus('online').catch((error: unknown) => {
      if (connection.isOpen) this.#options.logger.warn(`The broker refuses Andon's status: ${getErrorMessage(error)}`)
    })
    return { ...(await connection.closed), durationMs: performance.now() - connectedAt }
  }

  /** Subscribes on every connection, in case the broker has lost the session. */
  async #syncSubscriptions(connection: Connection, version: 4 | 5): Promise<void> {
    const granted = new Set(this.#options.staleFilters?.filter((filter) => !this.#filters.includes(filter)))
    while (connection.isOpen) {
      const changed = new Promise<void>((resolve) => (this.#onFiltersChange = resolve))
      const requested = new Set(this.#filters)
      for (const filter of granted) {
        if (!requested.has(filter) && granted.delete(filter)) connection.unsubscribe(filter).catch(() => {})
      }
      const missing = [...requested].filter((filter) => !granted.has(filter))
      const errorMessages = await Promise.all(missing.map((filter) => this.#subscribe(connection, filter, granted)))
      const errorMessage = errorMessages.find(Boolean)
      if (!connection.isOpen) return
      if (errorMessage) this.#setHealth('down', errorMessage)
      else this.#setHealth('ok', `Connected to ${this.address} with MQTT ${version === 5 ? '5' : '3.1.1'}`)
      await (errorMessage ? sleep(RECONNECT_POLICY.maxDelayMs, undefined, { ref: false }) : changed)
    }
  }

  /** Subscribes to `filter` and adds it to `granted`. Returns an error message if the subscription fails. */
  async #subscribe(connection: Connection, filter: string, granted: Set<string>): Promise<string | undefined> {
    const { settings, logger } = this.#options
    try {
      const qos = await connection.subscribe(filter, settings.MQTT_QOS as 0 | 1 | 2)
      if (qos === 0 && settings.MQTT_QOS > 0)
        logger.warn(`The broker grants only QoS 0 on ${filter}, which can lose messages`)
      granted.add(filter)
      return undefined
    } catch (error) {
      return `The broker refuses ${filter}; check its access rules (${getErrorMessage(error)})`
    }
  }

  #setHealth(state: 'ok' | 'down', detail: string): void {
    if (detail !== this.#health.detail) this.#options.logger[state === 'ok' ? 'info' : 'warn'](detail)
    this.#health = { state, detail }
    this.#onHealthChange()
  }
}

/** Resolves even if the broker is unreachable: the client keeps reconnecting, and its health gives the cause. */
export async function connectToExternalBroker(options: BrokerOptions): Promise<Broker> {
  const broker = new ExternalBrokerClient(options)
  await broker.start()
  return broker
}
