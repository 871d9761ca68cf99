import type { LoadedAgent } from '../agents/agent.ts'
import { toOutputName, type Registry } from '../agents/registry.ts'
import { computeRoute, normalizeRoute, type PendingLlmRouting, type Routing } from '../agents/route.ts'
import type { Summary } from '../detections/detections.ts'
import type { RunModel } from '../llm/run-model.ts'
import { toPromptStatistics } from '../llm/statistics.ts'
import { toAgentToolName } from '../llm/tool-format.ts'
import type { AgentsConfig } from '../rules/rules-config.ts'
import { filterActionable, getHighestSeverity, type Assessment } from '../rules/severity.ts'
import { evaluatePolicy } from '../rules/violations.ts'
import { AndonError, getErrorMessage } from '../util/errors.ts'
import type { JsonObject } from '../util/json.ts'
import type { Logger } from '../util/logger.ts'
import { truncateText } from '../util/text.ts'
import { PLANNERS } from './planners.ts'
import { requestRouting, type RoutingInput } from './severity-prompt.ts'

const MAX_REASON_LENGTH = 1000
const MAX_JOURNALED_NAMES = 200

type Step = 'router' | 'planner'

export interface LlmRouterInput {
  model: RunModel
  config: { registry: Registry<LoadedAgent>; shared: AgentsConfig }
  summary: Summary
  assessment: Assessment
  log: Logger
  /** Called once the planner has succeeded. A run that resumes before then has no decision and asks the model again. */
  onDecision: (routing: Routing) => void
}

/**
 * Lets the model amend the rule-based routing of one batch. It cannot remove `requiredAgents`, or lower the severity of
 * a critical class. After an invalid reply the rules choose the route.
 */
export class LlmRouter implements PendingLlmRouting {
  readonly requiredAgents: readonly string[]
  routing: Routing
  readonly #ruleRouting: Routing
  readonly #hasCriticalClass: boolean
  readonly #statistics: JsonObject
  readonly #model: RunModel
  readonly #registry: Registry<LoadedAgent>
  readonly #log: Logger
  readonly #onDecision: (routing: Routing) => void

  constructor({ model, config: { registry, shared }, summary, assessment, log, onDecision }: LlmRouterInput) {
    const { policy } = shared
    const { severity, reason } = assessment
    const needsTicket = severity !== 'LOW' || evaluatePolicy(summary, shared).violations.length > 0
    const requiredNames = [...registry.values()].flatMap(({ name, required }) =>
      required || (needsTicket && name === 'ticketing') ? name : [],
    )
    this.requiredAgents = normalizeRoute(requiredNames, registry)
    this.#registry = registry
    const route = this.#addRequiredAgents(computeRoute(severity, registry))
    this.#ruleRouting = { severity, reason, route, rule_severity: severity }
    this.routing = this.#ruleRouting
    const actionable = filterActionable(summary.by_class, policy)
    this.#hasCriticalClass = actionable.some(({ label }) => policy.critical_classes.includes(label))
    this.#statistics = toPromptStatistics(summary, policy)
    this.#model = model
    this.#log = log
    this.#onDecision = onDecision
  }

  route(signal: AbortSignal): Promise<boolean> {
    const { severity: ruleSeverity, reason: ruleReason } = this.#ruleRouting
    return this.#runStep('router', signal, { rule_severity: ruleSeverity }, async (input) => {
      const reply = await requestRouting(input)
      const severity = this.#hasCriticalClass ? getHighestSeverity([reply.severity, ruleSeverity]) : reply.severity
      const modelReason = truncateText(reply.reason, MAX_REASON_LENGTH)
      const reason =
        severity === reply.severity ? modelReason : `${ruleReason} (the model said ${reply.severity}: ${modelReason})`
      const detail = { severity_asked: reply.severity, severity, reason: modelReason }
      return { ...this.#ruleRouting, severity, reason, route: this.#acceptRoute('router', reply.route, detail) }
    })
  }

  async plan(signal: AbortSignal): Promise<boolean> {
    const { severity, route } = this.routing
    const isPlanned = await this.#runStep('planner', signal, { severity }, async (input) => {
      const asked = await PLANNERS[this.#model.settings.LLM_PLANNER](input, route)
      return { ...this.routing, route: this.#acceptRoute('planner', asked, {}) }
    })
    if (isPlanned) this.#onDecision(this.routing)
    return isPlanned
  }

  async #runStep(
    step: Step,
    signal: AbortSignal,
    promptData: JsonObject,
    decide: (input: RoutingInput) => Promise<Routing>,
  ): Promise<boolean> {
    const model = this.#model
    const caller = { purpose: step, signal, onCall: (call: JsonObject) => model.journal(undefined, 'model.call', call) }
    try {
      this.routing = await decide({
        model,
        caller,
        registry: this.#registry,
        data: { ...this.#statistics, ...promptData },
      })
      return true
    } catch (error) {
      signal.throwIfAborted()
      const severity = getHighestSeverity([this.routing.severity, this.#ruleRouting.severity])
      const route = this.#addRequiredAgents(computeRoute(severity, this.#registry))
      this.routing = { ...this.routing, route }
      model.warn(`The ${step} gave no usable answer, so the rules chose the route. ${getErrorMessage(error)}`)
      model.journal(undefined, 'model.route', { by: step, asked: null, taken: route, error: getErrorMessage(error) })
      return false
    }
  }

  #addRequiredAgents(names: readonly string[]): string[] {
    return normalizeRoute([...names, ...this.requiredAgents], this.#registry)
  }

  #acceptRoute(step: Step, names: readonly string[], detail: JsonObject): string[] {
    const resolvedNames = this.#resolveAgentNames(names)
    if (names.length > 0 && resolvedNames.length === 0) {
      throw new AndonError('ModelReplyError', "The model's reply names no registered agent")
    }
    const taken = this.#addRequiredAgents(resolvedNames)
    const asked = names.slice(0, MAX_JOURNALED_NAMES).map((name) => truncateText(name, 80))
    const changed = taken.length !== names.length || taken.some((name, index) => name !== names[index])
    if (changed) this.#log.info({ asked, taken }, `The ${step}'s route was normalised`)
    const entry = { by: step, asked, taken, changed, floor: this.requiredAgents, ...detail }
    this.#model.journal(undefined, 'model.route', entry)
    return taken
  }

  /** Accepts the spellings that models use, such as `Policy`, `ticket` and `run_policy_agent`. Each names one agent. */
  #resolveAgentNames(names: readonly string[]): string[] {
    const spellings = new Map(
      [...this.#registry.keys()].flatMap((name) =>
        [name, toOutputName(name), toAgentToolName(name)].map((spelling) => [spelling.toLowerCase(), name] as const),
      ),
    )
    return names.flatMap((name) => (this.#registry.has(name) ? name : (spellings.get(name.trim().toLowerCase()) ?? [])))
  }
}
