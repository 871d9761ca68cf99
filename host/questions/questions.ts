import { randomUUID } from 'node:crypto'
import type { ConfigProvider } from '../../core/config/config.ts'
import type { Goal } from '../../core/goals/goal.ts'
import { getStricterConfirmation } from '../../core/goals/policy.ts'
import { getInteractivePriority, RunModel } from '../../core/llm/run-model.ts'
import { HELPDESK_DOMAIN, HELPDESK_MODULE, type Domain, type DomainView } from '../../core/questions/domains.ts'
import { shouldEscalate } from '../../core/questions/escalation.ts'
import {
  isQuestion,
  parseQuery,
  toQuestionResult,
  type Question,
  type QuestionResult,
  type QuestionRun,
} from '../../core/questions/question.ts'
import { routeQuestion, type RouterDecision } from '../../core/questions/router.ts'
import { createRun, isEnded, type EndedRun, type Outputs, type Run, type RunStub } from '../../core/runs/run.ts'
import { requireRunAccess, type Principal } from '../../core/runs/users.ts'
import { AndonError } from '../../core/util/errors.ts'
import { computeShortHash } from '../../core/util/text.ts'
import type { Engine } from '../engine/engine.ts'
import type { Goals } from '../goals/goals.ts'
import { createSession, toTitle } from '../goals/sessions.ts'
import type { IncidentService } from '../incidents/incidents.ts'
import type { RunStore } from '../store/run-store.ts'
import { DomainRegistry } from './domain-registry.ts'
import { createHelpdeskFollowUp, createHelpdeskRunTools, createHelpdeskTools } from './helpdesk.ts'
import { QuestionHandler, type QuestionHandlerOptions } from './question-handler.ts'

const MAX_ESCALATIONS = 20

export interface QuestionsOptions extends Omit<QuestionHandlerOptions, 'registry' | 'toolbox' | 'toResult'> {
  engine: Engine
  goals: Goals
  incidents: IncidentService
  runs: RunStore
  config: ConfigProvider
}

/** Starts questions, and escalates them to the helpdesk. */
export class Questions {
  readonly registry: DomainRegistry
  readonly handler: QuestionHandler
  readonly #options: QuestionsOptions

  constructor(options: QuestionsOptions) {
    const { goals, incidents, manuals, environment } = options
    const registry = (this.registry = new DomainRegistry(environment))
    const toResult = this.#toResult.bind(this)
    this.handler = new QuestionHandler({ ...options, registry, toolbox: goals.toolbox, toResult })
    this.#options = options
    const tools = createHelpdeskTools(incidents, manuals)
    goals.extensions.push({
      getTools: (run, config, defaultTools) =>
        run.input.goal.helpdesk && createHelpdeskRunTools(run, config, defaultTools, tools),
      getFollowUp: createHelpdeskFollowUp,
    })
  }

  async listDomains(): Promise<DomainView[]> {
    return this.registry.listViews(await this.#options.config.getCurrent())
  }

  /** Returns the router's decision for `query`, without creating a run. */
  async route(query: unknown, signal: AbortSignal = new AbortController().signal): Promise<RouterDecision> {
    const { model, settings, logger } = this.#options
    const config = await this.#options.config.getCurrent()
    const modelOptions = { settings, prompts: config.prompts, journal: () => {}, warn: () => {} }
    const runModel = model && new RunModel({ ...modelOptions, model, arrivedAt: getInteractivePriority(settings) })
    const domains = this.registry.listEnabled(config)
    const routerInput = { enabled: settings.ROUTER_ENABLED, domains, model: runModel, log: logger, signal }
    return routeQuestion(parseQuery(query), routerInput)
  }

  /** Creates a question run and waits for its result. With an `owner`, only that user and admins can see it. */
  async ask(query: unknown, owner?: string): Promise<QuestionResult> {
    const id = randomUUID()
    await this.#insert(id, { query: parseQuery(query) }, owner)
    const { run, outputs } = await this.#options.engine.waitForCompletion(id, isQuestion)
    return this.#toResult(run, outputs)
  }

  /** `escalate` is recomputed at each read, so that a result never offers an escalation that would be rejected. */
  async #toResult(run: EndedRun<QuestionRun>, outputs: Outputs): Promise<QuestionResult> {
    const [output = {}] = outputs.values()
    return toQuestionResult(run, output, typeof (await this.#findHelpdesk(run)) !== 'string')
  }

  /** Starts a helpdesk run for question `id`, or returns the user's unfinished one. */
  async escalate(principal: Principal, id: string, fileAnyway: boolean): Promise<RunStub> {
    const run = requireRunAccess(principal, await this.#options.engine.getRun(id))
    if (!isQuestion(run) || !isEnded(run))
      throw new AndonError('Conflict', 'Only an answered question can be escalated')
    const helpdesk = await this.#findHelpdesk(run)
    if (typeof helpdesk === 'string') throw new AndonError('Conflict', helpdesk)

    const { username } = principal
    for (let attempt = 0; attempt < MAX_ESCALATIONS; attempt++) {
      const runId = `helpdesk-${computeShortHash(`${run.input.key} ${attempt} ${username}`, 24)}`
      const started = await this.#startHelpdesk(runId, helpdesk, run, username, fileAnyway)
      const helpdeskRun = started ?? (await this.#options.runs.find(runId))
      if (helpdeskRun && !isEnded(helpdeskRun)) return this.#options.engine.toStub(helpdeskRun)
    }
    throw new AndonError('Conflict', `This question was escalated ${MAX_ESCALATIONS} times; ask it again`)
  }

  /** Stores and enqueues a question. Resolves to undefined if `id` is already in use. */
  async #insert(id: string, question: Question, owner?: string): Promise<Run | undefined> {
    const { engine, runs } = this.#options
    const identity = { id, kind: 'question', source: 'http', fingerprint: 'question' }
    engine.requireCapacity(identity)
    const run = await runs.insert(createRun(identity, { key: randomUUID(), owner, question }))
    if (run) await engine.executor.enqueue(run)
    return run
  }

  /** Returns the helpdesk domain, or the reason why the question cannot be escalated. */
  async #findHelpdesk({ input, outcome }: EndedRun<QuestionRun>): Promise<Domain | string> {
    const { config, environment } = this.#options
    const domains = this.registry.listEnabled(await config.getCurrent())
    const helpdesk = domains.find(({ domain }) => domain === HELPDESK_DOMAIN)
    if (!helpdesk) return 'The helpdesk is disabled; GET /agents/domains lists the domains'
    if (input.question.domain) return 'This question is an escalation itself'
    return shouldEscalate(outcome.answer, environment) ? helpdesk : 'This question was answered, so it is not escalated'
  }

  #startHelpdesk(
    id: string,
    { module, domain, tools }: Domain,
    questionRun: QuestionRun,
    owner: string,
    fileAnyway: boolean,
  ): Promise<Run | undefined> {
    const { query } = questionRun.input.question
    if (module !== HELPDESK_MODULE) return this.#insert(id, { query, domain }, owner)
    // At least `writes`, so that a ticket is always approved by a person.
    const confirmation = getStricterConfirmation(this.#options.settings.REQUIRE_CONFIRMATION, 'writes')
    const helpdesk = { tools, fileAnyway }
    const goal: Goal = { query, agentType: 'analysis', memory: 'stateful', confirmation, helpdesk }
    return this.#options.goals.insert(id, 'http', goal, { ...createSession(owner), title: toTitle(query) })
  }
}
