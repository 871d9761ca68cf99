// The composition root, with serve.ts: this file builds the store, the engine and the run handlers.
import { EventEmitter } from 'node:events'
import type { AgentSource } from '../core/agents/agent.ts'
import { toRunResult, type BatchRun } from '../core/batches/batch-run.ts'
import type { ChatModel, ModelCall } from '../core/llm/chat.ts'
import type { Environment } from '../core/settings/environment.ts'
import { readSettings, type Settings } from '../core/settings/settings.ts'
import { getOwnValue } from '../core/util/json.ts'
import { Shutdown } from '../core/util/lifecycle.ts'
import type { Logger } from '../core/util/logger.ts'
import { builtinAgents } from '../plugins/builtin/index.ts'
import { modelProviders } from './agents/model-access.ts'
import { BatchHandler } from './batches/batch-handler.ts'
import { Batches } from './batches/batches.ts'
import { OutputFiles } from './batches/output-files.ts'
import { StorageClient } from './batches/storage-client.ts'
import { StorageHttp } from './batches/storage-http.ts'
import { createDatabase, type Database } from './cluster/database.ts'
import { LiveConfig } from './config/live-config.ts'
import type { ConfigOptions } from './config/load-config.ts'
import { Engine } from './engine/engine.ts'
import { MaintenanceScheduler } from './engine/maintenance.ts'
import type { RunCompletion } from './engine/run-execution.ts'
import { disableAllocationSitePretenuring } from './engine/v8-flags.ts'
import { Goals } from './goals/goals.ts'
import type { ToolSources } from './goals/tools/tool-sources.ts'
import type { Addresses, Host, HostOptions } from './host.ts'
import { IncidentService } from './incidents/incidents.ts'
import { OutboxService } from './incidents/outbox.ts'
import { Plugins } from './plugins/plugins.ts'
import { createPluginProviders } from './plugins/providers.ts'
import { publishReloadStatus } from './plugins/reload-status.ts'
import { createManuals } from './questions/manuals.ts'
import { Questions } from './questions/questions.ts'
import type { ServeOptions } from './serve.ts'

/** What a host has before it opens its store. */
interface HostSetup {
  settings: Settings
  environment: Environment
  configOptions: ConfigOptions
  database: Database
  plugins: Plugins
  logger: Logger
  shutdown: Shutdown
}

/** Reads the settings, and prepares to load the configuration. The caller must run `shutdown`. */
export async function prepareHost(options: HostOptions): Promise<HostSetup> {
  const { settings: environment = process.env, modules = {} } = options
  const settings = readSettings(environment)
  const logger = options.logger ?? (await import('./config/logger.ts')).createLogger(settings)
  const shutdown = new Shutdown()
  const database = shutdown.add('store', createDatabase(settings))
  const pluginDatabase = options.pluginsFrom ? shutdown.add('store', createDatabase(options.pluginsFrom)) : database
  const plugins = shutdown.add('services', new Plugins(pluginDatabase.plugins, settings.USE_CASE_CONFIGS_DIR, logger))
  const moduleAgents: AgentSource = { load: async ({ module }) => getOwnValue(modules, module) }
  const configOptions = { settings, environment, plugins, sources: [moduleAgents, builtinAgents, plugins] }
  return { settings, environment, configOptions, database, plugins, logger, shutdown }
}

/** Starts every component that runs need, and resumes the unfinished runs. */
export async function startComponents(setup: HostSetup, preloadServer: boolean): Promise<ServeOptions> {
  const { settings, environment, database, plugins, logger, shutdown } = setup
  const config = new LiveConfig(setup.configOptions, logger)
  await config.getCurrent()
  const storeOpening = database.openStore()
  // A failure to load is reported by `listen`, which imports the module again.
  if (preloadServer) import('./serve.ts').catch(() => {})
  const store = await storeOpening
  const { runs } = store
  const { createQueue, election, cluster } = shutdown.add('services', await database.startScheduling(logger))
  if (cluster) await (await import('./store/migrate.ts')).validateClusterDataDirectory(settings, store.metadata, logger)

  const modelEvents = new EventEmitter<{ call: [ModelCall] }>()
  let model: ChatModel | undefined
  let tools: ToolSources | undefined
  if (settings.LLM_MODE === 'llm') {
    const { ModelClient } = await import('./llm/client.ts')
    const { createToolSources } = await import('./goals/tools/tool-sources.ts')
    model = shutdown.add('services', new ModelClient(settings, logger, (call) => modelEvents.emit('call', call)))
    tools = shutdown.add('services', createToolSources({ settings, environment, logger, store: store.mcpServers }))
  }
  const storageHttp = shutdown.add('services', new StorageHttp(settings))
  const manuals = shutdown.add('services', createManuals(settings, logger))
  const providers = { ...modelProviders, ...shutdown.add('services', createPluginProviders(store.state, environment)) }
  const incidents = new IncidentService(store.incidents, config, settings)

  const engine = new Engine({ runs, config, logger, createQueue, cluster, maxQueuedRuns: settings.MAX_QUEUED_RUNS })
  const batches = new Batches(engine, runs, config, logger)
  const storage = new StorageClient(storageHttp)
  const onPruned = (): void => void engine.events.emit('historyChanged')
  const batchHandler = new BatchHandler({ runs, config, settings, storage, model, providers, logger, onPruned })
  const goals = new Goals({
    engine,
    batches,
    store,
    config,
    settings,
    model,
    toolSources: tools?.sources ?? [],
    logger,
  })
  const questions = new Questions({
    engine,
    goals,
    incidents,
    runs,
    manuals,
    config,
    settings,
    environment,
    model,
    providers,
    logger,
  })
  engine.register(batchHandler)
  for (const handler of goals.handlers) engine.register(handler)
  engine.register(questions.handler)

  const outputFiles = shutdown.add('services', new OutputFiles({ store, config, settings, logger }))
  await outputFiles.start()
  const outbox = shutdown.add('intake', new OutboxService({ store, config, election, cluster, logger }, environment))
  const wakeOutbox = (): void => outbox.wake()
  const markFilesStale = (): void => outputFiles.markStale()
  incidents.events.on('changed', wakeOutbox)
  batchHandler.events.on('runEnded', wakeOutbox).on('runEnded', markFilesStale)
  engine.events.on('journalGrew', wakeOutbox).on('journalGrew', markFilesStale).on('historyChanged', markFilesStale)
  // This waits for the first run because, once a V8 flag has changed, Node loads its own modules without the code cache.
  batchHandler.events.once('runEnded', disableAllocationSitePretenuring)
  shutdown.add('intake', publishReloadStatus(settings.DATA_DIR, plugins.store, config))

  const maintenance = shutdown.add('engine', new MaintenanceScheduler({ engine, store, election, cluster, logger }))
  shutdown.add('services', goals).start()
  await shutdown.add('engine', engine.executor).start()
  maintenance.start()
  const components = {
    store,
    config,
    election,
    cluster,
    engine,
    maintenance,
    batches,
    goals,
    questions,
    incidents,
    outbox,
  }
  return { ...setup, ...components, batchEvents: batchHandler.events, modelEvents, model, tools, storageHttp }
}

/**
 * Opens the store and resumes unfinished runs. Throws a `ConfigError` that lists what is wrong with the configuration.
 *
 * @example
 * const host = await createHost({ settings: { DATA_DIR: './data' } })
 * const { ticket } = await host.run({ detections: [{ label: 'Rupture', confidence: 0.93 }] })
 * await host.close()
 */
export function createHost(options: HostOptions = {}): Promise<Host> {
  return startHost(options, false)
}

/** Like `createHost`, but loads the HTTP and MQTT code while the store's thread starts. */
export function createServingHost(): Promise<Host> {
  return startHost({}, true)
}

async function startHost(options: HostOptions, preloadServer: boolean): Promise<Host> {
  const setup = await prepareHost(options)
  const { settings, logger, shutdown } = setup
  const closeAndThrow = async (error: unknown): Promise<never> => {
    await shutdown.run()
    throw error
  }
  const components = await startComponents(setup, preloadServer).catch(closeAndThrow)
  const { engine, batches, batchEvents, questions } = components
  const submit: Host['submit'] = async (request) => batches.submit(await batches.readRequest(request))
  let listening: Promise<Addresses> | undefined

  return {
    settings,
    submit,
    run: async (request) => batches.waitForResult((await submit(request)).run_id),
    status: async (runId) => engine.getProgress(await engine.getRun(runId)),
    result: (runId) => batches.waitForResult(runId),
    retry: (runId) => engine.retry(runId),
    cancel: (runId) => engine.cancel(runId),
    onRunEnded(listener) {
      const notify = ({ run, outputs }: RunCompletion<BatchRun>): void =>
        void Promise.try(() => listener(toRunResult(run, outputs))).catch((error: unknown) =>
          logger.error({ err: error }, 'An onRunEnded listener failed'),
        )
      batchEvents.on('runEnded', notify)
      return () => void batchEvents.off('runEnded', notify)
    },
    registerAgent: (spec) => questions.registry.register(spec),
    unregisterAgent: (domain) => questions.registry.unregister(domain),
    domains: () => questions.listDomains(),
    route: (query) => questions.route(query),
    ask: (query) => questions.ask(query),
    listen: () =>
      (listening ??= import('./serve.ts').then(({ startServers }) => startServers(components)).catch(closeAndThrow)),
    async close() {
      // Servers that are still starting would otherwise stay open.
      await listening?.catch(() => {})
      await shutdown.run()
    },
  }
}
