import type { EventEmitter } from 'node:events'
import { computeRoute, normalizeRoute, type Routing } from '../../core/agents/route.ts'
import { RESULT_AGENTS, type BatchInput, type BatchRun } from '../../core/batches/batch-run.ts'
import { computeCompletionEffects } from '../../core/batches/completion-effects.ts'
import { LlmRouter } from '../../core/batches/llm-router.ts'
import type { Config } from '../../core/config/config.ts'
import type { Detection, Detections, DetectionStorage, Summary } from '../../core/detections/detections.ts'
import { createInlineDetections } from '../../core/detections/inline-detections.ts'
import { createStoredDetections } from '../../core/detections/stored-detections.ts'
import type { ChatModel } from '../../core/llm/chat.ts'
import type { RunModel } from '../../core/llm/run-model.ts'
import { assessSeverity } from '../../core/rules/severity.ts'
import { evaluatePolicy, getVerdict, type Verdict, type Violation } from '../../core/rules/violations.ts'
import { getRetryDelayMs } from '../../core/runs/retry-schedule.ts'
import type { ClassCounts, Outputs } from '../../core/runs/run.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { getErrorMessage, serializeError } from '../../core/util/errors.ts'
import { stringifyJson, type JsonObject } from '../../core/util/json.ts'
import type { Logger } from '../../core/util/logger.ts'
import { getAgentGraph } from '../../core/views/run-views.ts'
import type { AgentPlan, RunMachineInput, RunMachineOutput } from '../../machines/run.ts'
import { callAgent, getTimeoutMs, type AgentOutput } from '../agents/agent-call.ts'
import type { Providers, RunScope } from '../agents/agent-context.ts'
import { ModelAccess } from '../agents/model-access.ts'
import type { AttemptResult, RunCompletion, RunExecution, RunWork } from '../engine/run-execution.ts'
import { cacheDetectionReads, toClassCounts } from './run-detections.ts'

const STORAGE_OUTAGE_ERRORS = ['StorageConnectionError', 'StorageHTTPError']

/** Listeners must not throw. */
export type BatchEvents = EventEmitter<{
  /** A batch run's end is on disk. A run that is retried ends again. */
  runEnded: [RunCompletion<BatchRun>]
  /** One call of an agent has ended. `state` is the state that its machine entered next. */
  agentEnded: [agent: string, state: string, durationMs: number]
}>

/** The inline detections of a run, and the outputs of its earlier attempts. */
export interface BatchState {
  rows?: readonly Detection[]
  outputs?: Outputs
}

export interface BatchWorkOptions {
  settings: Settings
  storage: DetectionStorage
  /** Present in LLM mode. */
  model?: ChatModel
  providers: Providers
  events: BatchEvents
  logger: Logger
}

interface AgentCallRecord {
  startedAt: number
  output?: AgentOutput
}

/** One attempt of a batch run: it routes by severity, calls the agents, and computes the verdict and the incidents. */
export class BatchWork implements RunWork<BatchRun>, RunScope {
  readonly run: BatchRun
  readonly batch: BatchInput
  readonly config: Config
  readonly detections: Detections
  readonly outputs: Map<string, JsonObject>
  readonly logger: Logger
  readonly modelAccess: ModelAccess | undefined
  readonly machineInput: RunMachineInput
  readonly startOverride: 'cancel' | undefined
  readonly #execution: RunExecution<BatchRun>
  readonly #options: BatchWorkOptions
  readonly #storageReads = new AbortController()
  /** The calls in flight. An output counts only once the agent's machine completes: it may arrive after a timeout. */
  readonly #calls = new Map<string, AgentCallRecord>()
  readonly #warnings: string[]
  readonly #isRetry: boolean
  #classCounts: ClassCounts | undefined
  #summary: Summary | undefined

  constructor(execution: RunExecution<BatchRun>, { rows, outputs }: BatchState, options: BatchWorkOptions) {
    const { run, config } = execution
    const { settings, storage, logger, model } = options
    this.run = run
    this.batch = run.input
    this.config = config
    this.logger = logger
    this.outputs = new Map(outputs)
    this.#execution = execution
    this.#options = options
    this.#isRetry = this.outputs.size > 0
    this.#classCounts = run.decision?.classCounts
    this.#warnings = [...(run.input.warnings ?? []), ...config.warnings]
    const source = run.input.inline
      ? createInlineDetections(rows ?? [], config.labels)
      : createStoredDetections(storage, run.input, config.labels, this.#storageReads)
    this.detections = cacheDetectionReads(source, (summary) => this.#recordSummary(summary))
    this.modelAccess = model && new ModelAccess(this, { model, settings, execution, arrivedAt: run.createdAt })
    this.machineInput = {
      initialError: run.input.initialError,
      route: () => this.#planAgents(),
      onStateEntered: (agent, state, detail) => this.#onStateEntered(agent, state, detail),
    }
    // An interrupted tool call is not repeated without its caller's knowledge.
    this.startOverride = run.input.singleAgent && run.status === 'running' ? 'cancel' : undefined
    this.appendJournalEntry(undefined, 'run.graph', getAgentGraph(config.registry))
  }

  warn(message: string): void {
    if (!this.#warnings.includes(message)) this.#warnings.push(message)
  }

  appendJournalEntry(agent: string | undefined, state: string, detail?: JsonObject): void {
    this.#execution.appendJournalEntry(agent, state, detail)
  }

  finish({ routing, errors, retryable }: RunMachineOutput): AttemptResult<BatchRun> {
    const { run, config, outputs } = this
    this.#completePolicyEvidence()
    if (errors.length > 0) this.#storageReads.abort()
    // A batch that storage could not deliver has no verdict, so it is retried until storage recovers.
    const isUnlimited = errors.some(({ type }) => STORAGE_OUTAGE_ERRORS.includes(type))
    const shouldRetry = errors.length > 0 && retryable && !run.input.singleAgent
    const routedAgents = new Set(run.input.initialError ? [] : (routing?.route ?? config.registry.keys()))
    const extraAgents = [...config.registry.keys()].filter(
      (name) => !RESULT_AGENTS.includes(name) && (routedAgents.has(name) || outputs.has(name)),
    )
    return {
      outputs,
      retryDelayMs: shouldRetry ? getRetryDelayMs(run.attempt, isUnlimited) : undefined,
      outcome: {
        useCaseId: config.shared.use_case_id,
        verdict: this.#getVerdict(routedAgents),
        routing,
        extraAgents,
        errors,
        warnings: this.#warnings,
        classCounts: this.#classCounts,
        retryable,
      },
      getEffects: (ended) => {
        const effects = computeCompletionEffects(ended, outputs, config, this.#options.settings)
        effects.isRetry = this.#isRetry
        return effects
      },
    }
  }

  onStopped(completion: RunCompletion<BatchRun> | undefined): void {
    if (completion) this.#options.events.emit('runEnded', completion)
    else this.#storageReads.abort()
  }

  #recordSummary(summary: Summary): void {
    this.#classCounts = toClassCounts(summary)
    this.#summary = summary
  }

  #recordDecision(routing: Routing): Routing {
    this.#execution.checkpoints.decision = { routing, configDigest: this.config.digest, classCounts: this.#classCounts }
    return routing
  }

  async #planAgents(): Promise<AgentPlan> {
    const { AGENT_MODE, AGENT_CONCURRENCY } = this.#options.settings
    const { run, config } = this
    const plan: AgentPlan = {
      registry: config.registry,
      completedAgents: this.outputs,
      concurrency: AGENT_MODE === 'sequential' ? 1 : AGENT_CONCURRENCY,
      getTimeoutMs: ({ name }) => getTimeoutMs(config.registry.get(name)!),
      callAgent: (agent, abort) => this.#callAgent(agent, abort),
    }
    if (run.input.singleAgent) return { ...plan, routing: await this.#routeToAgent(run.input.singleAgent) }
    if (AGENT_MODE === 'sequential') return plan
    if (run.decision?.configDigest === config.digest) return { ...plan, routing: run.decision.routing }
    try {
      const assessment = await assessSeverity(this.detections, config.shared)
      if (this.modelAccess) plan.llmRouting = await this.#createLlmRouter(this.modelAccess.model, assessment)
      else
        plan.routing = this.#recordDecision({
          ...assessment,
          route: computeRoute(assessment.severity, config.registry),
        })
    } catch (error) {
      // Without a severity, running too many agents is safer than running too few.
      plan.routerError = serializeError(error)
      const reason = `The router failed: ${plan.routerError.message}`
      plan.routing = { severity: 'HIGH', reason, route: computeRoute('HIGH', config.registry) }
    }
    return plan
  }

  async #createLlmRouter(model: RunModel, assessment: Omit<Routing, 'route'>): Promise<LlmRouter> {
    const log = this.logger.child({ run_id: this.run.id })
    const summary = await this.detections.summary()
    const onDecision = (routing: Routing): void => void this.#recordDecision(routing)
    return new LlmRouter({ model, config: this.config, summary, assessment, log, onDecision })
  }

  /** Routes to `agent` and its dependencies only, even if the severity is unknown: the caller may use no other agent. */
  async #routeToAgent(agent: string): Promise<Routing> {
    const { registry, shared } = this.config
    const { severity, reason } = await assessSeverity(this.detections, shared).catch((error: unknown) => ({
      severity: 'HIGH' as const,
      reason: getErrorMessage(error),
    }))
    const routing = this.#recordDecision({ severity, reason, route: normalizeRoute([agent], registry) })
    // The row must be stored as `running` before an agent has any side effect.
    return (await this.#execution.checkpoints.flush()) ? routing : { ...routing, route: [] }
  }

  async #callAgent(agent: string, abort: AbortController): Promise<void> {
    const call: AgentCallRecord = { startedAt: performance.now() }
    this.#calls.set(agent, call)
    call.output = await callAgent(this, this.config.registry.get(agent)!, abort, this.#options.providers)
  }

  #onStateEntered(agent: string | undefined, state: string, detail?: JsonObject): void {
    this.appendJournalEntry(agent, state, detail)
    if (agent === undefined || state === 'running') return
    const call = this.#calls.get(agent)
    if (!call) return
    this.#calls.delete(agent)
    this.#options.events.emit('agentEnded', agent, state, performance.now() - call.startedAt)
    if (state === 'completed') this.#setOutput(agent, call.output!)
  }

  #setOutput(agent: string, { value, json }: AgentOutput): void {
    this.outputs.set(agent, value)
    this.#execution.checkpoints.addOutput(agent, json)
  }

  /** A route may omit the policy and the ticket if the rules find no violation, and the batch then passes. */
  #getVerdict(routedAgents: ReadonlySet<string>): Verdict {
    const verdict = getVerdict(this.outputs)
    if (verdict !== 'unknown' || !this.#summary || routedAgents.has('policy') || routedAgents.has('ticketing'))
      return verdict
    return evaluatePolicy(this.#summary, this.config.shared).violations.length === 0 ? 'pass' : 'unknown'
  }

  /** Copies the evidence that the ticket found into the stored policy output of an earlier attempt. */
  #completePolicyEvidence(): void {
    const policy = this.outputs.get('policy')
    if (!Array.isArray(policy?.violations) || policy.violations.every((entry: Violation | null) => entry?.detection))
      return
    const { violations } = this.outputs.get('ticketing') ?? {}
    if (!Array.isArray(violations) || violations.length !== policy.violations.length) return
    const value = {
      ...policy,
      violations: policy.violations.map((entry: Violation | null, index) => {
        const { label, detection } = (violations[index] ?? {}) as Partial<Violation>
        return detection && entry && entry.label === label ? { detection, ...entry } : entry
      }),
    }
    this.#setOutput('policy', { value, json: stringifyJson(value) })
  }
}
