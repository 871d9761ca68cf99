import { createInlineDetections } from '../../core/detections/inline-detections.ts'
import type { ToolPolicy } from '../../core/goals/goal.ts'
import { getUnattendedWriteTools, needsApproval } from '../../core/goals/policy.ts'
import { QUEUE_TASK, type GoalTool } from '../../core/goals/tools.ts'
import type { ChatModel } from '../../core/llm/chat.ts'
import { getInteractivePriority } from '../../core/llm/run-model.ts'
import type { Domain } from '../../core/questions/domains.ts'
import { selectAnsweringDomain } from '../../core/questions/escalation.ts'
import type { Manuals } from '../../core/questions/manuals.ts'
import { QUESTION_FORMAT, type Answer, type QuestionResult, type QuestionRun } from '../../core/questions/question.ts'
import { routeQuestion, type RouterDecision } from '../../core/questions/router.ts'
import type { RunQuery } from '../../core/runs/run-store.ts'
import { toRunStub, type EndedRun, type JournalEntry, type Outputs, type RunStub } from '../../core/runs/run.ts'
import type { Principal } from '../../core/runs/users.ts'
import type { Environment } from '../../core/settings/environment.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import type { Logger } from '../../core/util/logger.ts'
import type { RunDetail } from '../../core/views/run-views.ts'
import type { AgentPlan, RunMachineInput, RunMachineOutput } from '../../machines/run.ts'
import { callAgent, DEFAULT_TIMEOUT_SECONDS, type AgentOutput } from '../agents/agent-call.ts'
import type { Providers, RunScope } from '../agents/agent-context.ts'
import { ModelAccess } from '../agents/model-access.ts'
import type { AttemptResult, RunExecution, RunWork } from '../engine/run-execution.ts'
import type { RunHandler } from '../engine/run-handler.ts'
import type { Toolbox } from '../goals/tools/toolbox.ts'
import type { RunReads } from '../store/run-reads.ts'
import type { DomainRegistry } from './domain-registry.ts'
import { callTool, createManualSearchTool, WRITE_STARTED_STATE, type ToolProvider } from './domain-tools.ts'

export interface QuestionHandlerOptions {
  settings: Settings
  /** Holds the variables that the configuration names, such as a domain's flag. */
  environment: Environment
  registry: DomainRegistry
  /** Present in LLM mode. */
  model?: ChatModel
  providers: Providers
  logger: Logger
  runs: RunReads
  toolbox: Toolbox
  manuals: Manuals
  toResult(run: EndedRun<QuestionRun>, outputs: Outputs): Promise<QuestionResult>
}

/** The `RunHandler` of questions: runs in which the agent of one domain answers a query. */
export class QuestionHandler implements RunHandler<QuestionRun, readonly JournalEntry[]> {
  readonly kind = 'question'
  readonly format = QUESTION_FORMAT
  readonly queueNames = [this.kind]
  readonly concurrency: number
  readonly #options: QuestionHandlerOptions
  readonly #searchManuals: GoalTool

  constructor(options: QuestionHandlerOptions) {
    this.concurrency = options.settings.GOAL_CONCURRENCY
    this.#options = options
    this.#searchManuals = createManualSearchTool('search_manuals', options.manuals)
  }

  loadState(run: QuestionRun): Promise<JournalEntry[]> {
    return this.#options.runs.getJournal(run)
  }

  createWork(execution: RunExecution<QuestionRun>, journal: readonly JournalEntry[]): QuestionWork {
    return new QuestionWork(execution, journal, this.#createToolProvider(execution), this.#options)
  }

  toStub(run: QuestionRun): RunStub {
    return toRunStub(run)
  }

  async getResult(run: EndedRun<QuestionRun>): Promise<QuestionResult> {
    return this.#options.toResult(run, await this.#options.runs.getOutputs(run))
  }

  getDetails({ input }: QuestionRun): Partial<RunDetail> {
    return { query: input.question.query }
  }

  /** A caller lists their own questions and the anonymous ones; an admin lists all. */
  getListedOwners(principal: Principal | undefined): RunQuery['owners'] {
    if (principal?.role === 'admin') return undefined
    return principal ? [principal.username, undefined] : [undefined]
  }

  /** A question cannot pause for approval, so it has the tools that need none. An anonymous one has no writing tools. */
  #createToolProvider({ run, config }: RunExecution<QuestionRun>): ToolProvider {
    const { owner = '' } = run.input
    const { settings, toolbox } = this.#options
    const { REQUIRE_CONFIRMATION: confirmation, AUTONOMOUS_TOOLS } = settings
    const allowedWriteTools = owner ? getUnattendedWriteTools(confirmation, AUTONOMOUS_TOOLS) : []
    const policy: ToolPolicy = { agentType: 'autonomous', memory: 'stateful', confirmation, allowedWriteTools }
    return async (name, signal) => {
      if (name === this.#searchManuals.name) return [this.#searchManuals]
      const tools = await toolbox.createRunTools(owner, policy, config).listToolsAfterReconnect(name, signal)
      return tools.filter((tool) => tool.name !== QUEUE_TASK && !needsApproval(tool, policy))
    }
  }
}

/** One attempt of a question: it routes the question to a domain, and calls that domain's agent. */
class QuestionWork implements RunWork<QuestionRun> {
  readonly machineInput: RunMachineInput
  readonly startOverride: 'cancel' | undefined
  readonly #execution: RunExecution<QuestionRun>
  readonly #options: QuestionHandlerOptions
  readonly #scope: RunScope
  readonly #modelAccess: ModelAccess | undefined
  readonly #warnings = new Set<string>()
  #decision: RouterDecision | null = null
  #domain: Domain | undefined
  #output: AgentOutput | undefined

  constructor(
    execution: RunExecution<QuestionRun>,
    journal: readonly JournalEntry[],
    tools: ToolProvider,
    options: QuestionHandlerOptions,
  ) {
    const { run, config } = execution
    const { model, settings, logger } = options
    const appendJournalEntry = execution.appendJournalEntry.bind(execution)
    const scope: RunScope = {
      run,
      query: run.input.question.query,
      config,
      logger,
      appendJournalEntry,
      detections: createInlineDetections([]),
      outputs: new Map(),
      warn: (warning) => void this.#warnings.add(warning),
      callTool: (call, request) => callTool(call, request, tools, () => execution.checkpoints.flush()),
    }
    const arrivedAt = getInteractivePriority(settings)
    this.#execution = execution
    this.#options = options
    this.#modelAccess = model && new ModelAccess(scope, { model, settings, execution, arrivedAt })
    this.#scope = { ...scope, modelAccess: this.#modelAccess }
    this.machineInput = { route: ({ signal }) => this.#route(signal), onStateEntered: appendJournalEntry }
    // An attempt that was interrupted after it began to write is repeated only on request.
    const lastEntry = journal.findLast(({ state }) => state === 'queued' || state === WRITE_STARTED_STATE)
    this.startOverride = lastEntry?.state === WRITE_STARTED_STATE ? 'cancel' : undefined
  }

  finish({ errors }: RunMachineOutput): AttemptResult<QuestionRun> {
    const output = errors.length > 0 ? undefined : this.#output!
    const { answer: text = null, sources, kb_resolved }: JsonObject = output?.value ?? { kb_resolved: false }
    const answer: Answer = {
      answer: text as string | null,
      sources: Array.isArray(sources) ? sources : [],
      kb_resolved: typeof kb_resolved === 'boolean' ? kb_resolved : null,
      router_decision: this.#decision,
      answered_by: this.#domain?.domain ?? null,
    }
    // The output is stored only with the run's end, so an interrupted attempt leaves none.
    if (output) this.#execution.checkpoints.addOutput(this.#domain!.name, output.json)
    const outputs = new Map(output && [[this.#domain!.name, output.value]])
    return { outcome: { errors, warnings: [...this.#warnings], retryable: false, answer }, outputs }
  }

  async #route(signal: AbortSignal): Promise<AgentPlan> {
    const { run, config } = this.#execution
    const { settings, environment, registry, logger } = this.#options
    const { query, domain: requestedDomain } = run.input.question
    const domains = registry.listEnabled(config)
    const log = logger.child({ run_id: run.id })
    const routerInput = { enabled: settings.ROUTER_ENABLED, domains, model: this.#modelAccess?.model, signal, log }
    const decision = requestedDomain
      ? { domain: requestedDomain, confidence: 1, reason: 'escalated' }
      : await routeQuestion(query, routerInput)
    signal.throwIfAborted()
    this.#decision = decision
    const domainId = requestedDomain ?? selectAnsweringDomain(decision, environment)
    const domain = (this.#domain = domains.find((entry) => entry.domain === domainId))
    if (!domain) throw new AndonError('Conflict', `The domain ${domainId} is disabled`)
    this.#scope.appendJournalEntry(undefined, 'question.routed', { ...decision, agent: domain.name })
    return {
      registry: new Map([[domain.name, domain]]),
      completedAgents: new Set(),
      concurrency: 1,
      getTimeoutMs: ({ timeoutSeconds = DEFAULT_TIMEOUT_SECONDS }) => timeoutSeconds * 1000,
      callAgent: (_name, abort) => this.#callAgent(domain, abort),
    }
  }

  async #callAgent(domain: Domain, abort: AbortController): Promise<void> {
    const agent = await domain.createAgent()
    let closing: Promise<unknown> | undefined
    const closeAgent = (): Promise<unknown> =>
      (closing ??= Promise.try(() => agent.close?.()).catch((error: unknown) =>
        this.#scope.warn(`The agent's close() failed: ${getErrorMessage(error)}`),
      ))
    // An agent that hangs is closed at its timeout.
    abort.signal.addEventListener('abort', () => void closeAgent())
    try {
      abort.signal.throwIfAborted()
      const output = await callAgent(this.#scope, { ...domain, agent }, abort, this.#options.providers)
      if (typeof output.value.answer === 'string') this.#output = output
      else throw new AndonError('AgentOutputError', `The agent "${domain.name}" must return a string "answer"`)
    } finally {
      await closeAgent()
    }
  }
}
