// The composition root, with create-host.ts: this file adds MQTT, the watched directories and HTTP.
import type { EventEmitter } from 'node:events'
import type { FastifyInstance } from 'fastify'
import type { ChatModel, ModelCall } from '../core/llm/chat.ts'
import type { Cluster, LeaderElection } from '../core/runs/cluster.ts'
import type { Settings } from '../core/settings/settings.ts'
import { toComponentHealth, type ComponentHealth, type Readiness, type Shutdown } from '../core/util/lifecycle.ts'
import type { Logger } from '../core/util/logger.ts'
import type { BatchEvents } from './batches/batch-work.ts'
import type { Batches } from './batches/batches.ts'
import type { StorageHttp } from './batches/storage-http.ts'
import type { LiveConfig } from './config/live-config.ts'
import type { Engine } from './engine/engine.ts'
import type { MaintenanceScheduler } from './engine/maintenance.ts'
import type { Goals } from './goals/goals.ts'
import type { ToolSources } from './goals/tools/tool-sources.ts'
import type { Addresses } from './host.ts'
import { addDeliveryMetrics, createMetrics, measureModelCalls } from './http/metrics/metrics.ts'
import { registerConsoleRoutes } from './http/routes/console.ts'
import { registerEventRoutes } from './http/routes/events.ts'
import { registerGoalRoutes } from './http/routes/goals.ts'
import { registerHealthRoutes } from './http/routes/health.ts'
import { registerIncidentRoutes } from './http/routes/incidents.ts'
import { registerToolRoutes } from './http/routes/mcp.ts'
import { registerOutboxRoutes } from './http/routes/outbox.ts'
import { registerOutputRoutes } from './http/routes/outputs.ts'
import { registerPluginRoutes } from './http/routes/plugins.ts'
import { registerQuestionRoutes } from './http/routes/questions.ts'
import { registerRejectedMessageRoutes } from './http/routes/rejected-messages.ts'
import { registerRunRoutes } from './http/routes/runs.ts'
import { registerConsoleFiles } from './http/routes/static-files.ts'
import { registerToolAdminRoutes } from './http/routes/tool-admin.ts'
import { registerUserRoutes } from './http/routes/users.ts'
import { registerWatcherRoutes } from './http/routes/watchers.ts'
import { startHttp } from './http/server.ts'
import type { IncidentService } from './incidents/incidents.ts'
import type { OutboxService } from './incidents/outbox.ts'
import type { Mqtt } from './mqtt/index.ts'
import { RejectedMessageService } from './mqtt/intake/rejected-messages.ts'
import { PluginAdmin } from './plugins/admin.ts'
import type { Plugins } from './plugins/plugins.ts'
import type { Questions } from './questions/questions.ts'
import type { Store } from './store/index.ts'
import { StoredAccounts } from './users/accounts.ts'
import { ensureAdminToken } from './users/admin-token.ts'

export interface ServeOptions {
  settings: Settings
  config: LiveConfig
  store: Store
  election: LeaderElection
  cluster?: Cluster
  engine: Engine
  maintenance: MaintenanceScheduler
  batches: Batches
  batchEvents: BatchEvents
  goals: Goals
  questions: Questions
  incidents: IncidentService
  outbox: OutboxService
  plugins: Plugins
  storageHttp: StorageHttp
  /** `model` and `tools` are present in LLM mode. */
  model?: ChatModel
  tools?: ToolSources
  modelEvents: EventEmitter<{ call: [ModelCall] }>
  logger: Logger
  shutdown: Shutdown
}

const OFF: ComponentHealth = { state: 'off' }

export async function startServers(options: ServeOptions): Promise<Addresses> {
  const { settings, config, store, engine, batches, goals, incidents, outbox, tools, logger, shutdown } = options
  const queue = engine.executor.queues.get('batch')!
  const metrics = createMetrics(store.runs, options.batchEvents)
  measureModelCalls(options.modelEvents, metrics.registry)
  const countDetectorMessage = addDeliveryMetrics(metrics.registry, outbox, store.incidents)
  const rejectedMessages = new RejectedMessageService({ settings, config, store, incidents, logger }, batches)
  let broker: Mqtt | undefined

  const getReadiness = (): Readiness => ({
    ready:
      !engine.executor.isClosing &&
      store.getLastWriteError() === undefined &&
      queue.waitingCount < settings.MAX_QUEUED_RUNS,
    store: toComponentHealth(store.getLastWriteError()),
    broker: broker?.getHealth() ?? (settings.MQTT_DISABLED ? OFF : { state: 'unknown' }),
    storage: options.storageHttp.getHealth(),
    model: options.model?.getHealth() ?? OFF,
    config: toComponentHealth(config.getReloadError()),
    maintenance: toComponentHealth(options.maintenance.getError()),
  })

  if (!settings.MQTT_DISABLED) {
    const { startMqtt } = await import('./mqtt/index.ts')
    const { election, cluster } = options
    const counters = { countEvent: metrics.countEvent, countDetectorMessage }
    const mqttOptions = { settings, config, store, windows: store.windows, queue, election, cluster, logger }
    broker = shutdown.add('intake', await startMqtt({ ...mqttOptions, ...counters, batches, rejectedMessages }))
  }
  await outbox.start(broker?.transports)
  const token = await ensureAdminToken(settings)

  const watcherModule = tools && (await import('./goals/watchers/watchers.ts'))
  const watchers =
    watcherModule && shutdown.add('intake', new watcherModule.Watchers({ settings, store, goals, logger }))
  await watchers?.start()
  // MCP servers can take long to start, and nothing else depends on them.
  void tools?.start()
  const requireLlmMode =
    <Component>(component: Component | undefined) =>
    (): Component => {
      goals.requireModel()
      return component!
    }

  const accounts = new StoredAccounts(store.users, settings)
  async function registerRoutes(app: FastifyInstance): Promise<void> {
    registerUserRoutes(app, accounts)
    registerRunRoutes(app, engine, batches, store.runs)
    await registerGoalRoutes(app, goals, store, settings)
    registerOutputRoutes(app, config, store.runs)
    registerHealthRoutes(app, store.runs, getReadiness, metrics.registry)
    registerToolRoutes(app, { engine, batches, runs: store.runs }, config, logger)
    registerQuestionRoutes(app, options.questions)
    registerIncidentRoutes(app, incidents)
    registerRejectedMessageRoutes(app, rejectedMessages)
    registerOutboxRoutes(app, outbox)
    registerPluginRoutes(app, new PluginAdmin(options.plugins, config))
    registerToolAdminRoutes(app, requireLlmMode(tools))
    registerWatcherRoutes(app, requireLlmMode(watchers))
    registerEventRoutes(app, store.journal, Boolean(settings.STATELY_INSPECT_URL), logger)
    registerConsoleRoutes(app, { settings, config, store, queue, engine, batches, getReadiness })
    await registerConsoleFiles(app)
  }
  const http = shutdown.add('answers', await startHttp({ settings, token, accounts, logger, registerRoutes }))
  return { url: http.url, mqtt: broker?.address }
}
