import { EventEmitter } from 'node:events'
import type { ConfigProvider } from '../../core/config/config.ts'
import type { Incident } from '../../core/incidents/incidents.ts'
import type { Dispatch } from '../../core/incidents/outbox.ts'
import { listSubscribers } from '../../core/incidents/webhooks.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { AndonError } from '../../core/util/errors.ts'
import type { IncidentStore } from '../store/incident-store.ts'

/** Changes incidents outside a run's end, and queues the messages for webhooks and MQTT in the same transaction. */
export class IncidentService {
  /** `changed` follows each change made here. Listeners must not throw. */
  readonly events = new EventEmitter<{ changed: [] }>()
  readonly store: IncidentStore
  readonly #config: ConfigProvider
  readonly #settings: Settings

  constructor(store: IncidentStore, config: ConfigProvider, settings: Settings) {
    this.store = store
    this.#config = config
    this.#settings = settings
  }

  async getIncident(id: string): Promise<Incident> {
    const incident = await this.store.find(id)
    if (!incident) throw new AndonError('NotFound', 'Incident not found')
    return incident
  }

  /** Acknowledges or closes an incident. A second call changes nothing, and the first `by` is kept. */
  async setStatus(id: string, status: 'acknowledged' | 'closed', by: string): Promise<Incident> {
    await this.commitChange((dispatch) => this.store.advanceStatus(id, status, by, dispatch))
    const incident = await this.getIncident(id)
    if (incident.status !== status) throw new AndonError('Conflict', 'The incident is closed')
    return incident
  }

  /** Calls `write` with the current subscribers, for a store write that opens or changes incidents. */
  async commitChange(write: (dispatch: Dispatch) => Promise<void>): Promise<void> {
    await write({ subscribers: listSubscribers(await this.#config.getCurrent(), this.#settings), at: Date.now() })
    this.events.emit('changed')
  }
}
