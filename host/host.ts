import type { Agent } from '../core/agents/agent.ts'
import type { RunResult } from '../core/batches/batch-run.ts'
import type { RunRequest } from '../core/batches/batch.ts'
import type { DomainSpec, DomainView } from '../core/questions/domains.ts'
import type { QuestionResult } from '../core/questions/question.ts'
import type { RouterDecision } from '../core/questions/router.ts'
import type { RunProgress, RunStub } from '../core/runs/run.ts'
import type { Environment } from '../core/settings/environment.ts'
import type { Settings } from '../core/settings/settings.ts'
import type { Logger } from '../core/util/logger.ts'

export interface HostOptions {
  /** Replaces `process.env`. To keep its variables, spread it into this object. */
  settings?: Environment
  /** Agents that run in this process, unsandboxed, by the `module` that `agent_registry` names them with. */
  modules?: Readonly<Record<string, Agent>>
  /** The settings of another host, whose installed plugins this one is to use. */
  pluginsFrom?: { DATA_DIR: string; DATABASE_URL?: string }
  /** A pino logger, or one like it. By default JSON lines go to standard error. */
  logger?: Logger
}

export interface Host {
  readonly settings: Settings
  /** Resolves once the run is on disk. */
  submit(request: RunRequest): Promise<RunStub>
  /** Submits a run and waits for its result. */
  run(request: RunRequest): Promise<RunResult>
  status(runId: string): Promise<RunProgress>
  /** Waits for the run to end. */
  result(runId: string): Promise<RunResult>
  retry(runId: string): Promise<RunStub>
  cancel(runId: string): Promise<RunStub>
  /** Calls the listener each time that a run's end is on disk. Returns a function that removes it. */
  onRunEnded(listener: (result: RunResult) => unknown): () => void
  /** Adds a domain, or overrides the one with the same id. */
  registerAgent(spec: DomainSpec): void
  /** Undoes the last `registerAgent` of this domain or, if there was none, removes the domain. */
  unregisterAgent(domain: string): void
  domains(): Promise<DomainView[]>
  route(query: string): Promise<RouterDecision>
  ask(query: string): Promise<QuestionResult>
  /** Starts the HTTP server and MQTT. If that fails, the host is closed. */
  listen(): Promise<Addresses>
  /** Gives executing runs 5 seconds to end. The rest resume at the next start. */
  close(): Promise<void>
}

export interface Addresses {
  /** The base URL of the REST API. */
  url: string
  /** The URL of the broker, unless `MQTT_DISABLED` is set. */
  mqtt?: string
}
