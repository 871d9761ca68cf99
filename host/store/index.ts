import { mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { ApprovalStore } from './approval-store.ts'
import type { Driver } from './driver.ts'
import { GoalRunStore } from './goal-run-store.ts'
import { IncidentStore } from './incident-store.ts'
import { JournalQueries } from './journal-queries.ts'
import { McpServerStore, MetadataStore, PreferenceStore, StateStore } from './key-value-stores.ts'
import { MIGRATIONS } from './migrations/index.ts'
import { MqttSessionStore } from './mqtt-session-store.ts'
import { OutboxStore } from './outbox-store.ts'
import { RejectedMessageStore } from './rejected-message-store.ts'
import { RunCodec } from './run-row.ts'
import { RunStore } from './run-store.ts'
import { SessionStore } from './session-store.ts'
import { SqliteDriver } from './sqlite/driver.ts'
import { UserStore } from './user-store.ts'
import { WatcherStore } from './watcher-store.ts'
import { WindowStore } from './window-store.ts'

export const getSqlitePath = (dataDirectory: string): string => join(dataDirectory, 'andon.db')
export const getLockPath = (dataDirectory: string): string => join(dataDirectory, 'andon.lock')

export async function openSqlite(dataDirectory: string): Promise<Driver> {
  mkdirSync(dataDirectory, { recursive: true })
  return SqliteDriver.open({
    path: getSqlitePath(dataDirectory),
    lockPath: getLockPath(dataDirectory),
    migrations: MIGRATIONS,
  })
}

export async function openPostgres(url: string): Promise<Driver> {
  return (await import('./postgres/driver.ts')).PostgresDriver.open(url, MIGRATIONS)
}

/** Creates the stores over `driver`. `shared` means that other hosts write to the same database. */
// oxlint-disable-next-line typescript/explicit-function-return-type -- `Store` is inferred from this function
export async function createStore(driver: Driver, { shared }: { shared: boolean }) {
  const codec = new RunCodec()
  return {
    runs: await RunStore.open(driver, codec, shared),
    journal: new JournalQueries(driver, codec),
    goals: {
      runs: new GoalRunStore(driver, codec),
      sessions: new SessionStore(driver),
      approvals: new ApprovalStore(driver),
      preferences: new PreferenceStore(driver),
    },
    incidents: new IncidentStore(driver),
    mcpServers: new McpServerStore(driver),
    metadata: new MetadataStore(driver),
    mqttSessions: new MqttSessionStore(driver),
    outbox: new OutboxStore(driver),
    rejectedMessages: new RejectedMessageStore(driver),
    state: new StateStore(driver),
    users: new UserStore(driver),
    watchers: new WatcherStore(driver),
    windows: new WindowStore(driver),
    getLastWriteError: () => driver.getLastWriteError(),
    close: () => driver.close(),
  }
}

export type Store = Awaited<ReturnType<typeof createStore>>
export type GoalStore = Store['goals']
