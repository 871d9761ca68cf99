import type { Model } from '../../core/agents/capabilities.ts'
import { RESULT_AGENTS } from '../../core/batches/batch-run.ts'
import { createAgentModel } from '../../core/llm/agent-model.ts'
import type { ChatModel } from '../../core/llm/chat.ts'
import { getPromptSection } from '../../core/llm/prompt-file.ts'
import { RunModel } from '../../core/llm/run-model.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { AndonError } from '../../core/util/errors.ts'
import type { RunExecution } from '../engine/run-execution.ts'
import type { AgentCall, Providers, RunScope } from './agent-context.ts'

const NO_MODEL: Model = {
  available: false,
  complete: (): Promise<never> =>
    Promise.reject(new AndonError('ModelUnavailable', 'There is no model; set LLM_MODE=llm')),
}

interface ModelAccessOptions {
  model: ChatModel
  settings: Settings
  /** Receives `agent.waits` while an agent waits for a model slot, which pauses the agent's timeout. */
  execution: Pick<RunExecution, 'send'>
  /** Orders the run's requests among those of other runs, and starts its time budget. */
  arrivedAt: number
}

/** The model as one run's router and agents see it, with the run's time budget. */
export class ModelAccess {
  readonly model: RunModel
  /** Has a new time budget in a resumed run, since a custom agent has no fallback rules for an expired one. */
  readonly #customAgentModel: RunModel
  readonly #execution: ModelAccessOptions['execution']
  readonly #agentModels = new WeakMap<AgentCall, Model>()

  constructor(scope: RunScope, { model, settings, execution, arrivedAt }: ModelAccessOptions) {
    const { run, config, outputs } = scope
    const journal = scope.appendJournalEntry.bind(scope)
    const modelOptions = { model, settings, prompts: config.prompts, journal, warn: scope.warn.bind(scope) }
    const isResumed = run.attempt > 0 || run.decision !== null || outputs.size > 0
    this.model = new RunModel({ ...modelOptions, arrivedAt })
    this.#customAgentModel = isResumed ? new RunModel({ ...modelOptions, arrivedAt: Date.now() }) : this.model
    this.#execution = execution
    // Outputs carry over to the next attempt, but warnings do not, so these are added again.
    for (const agent of RESULT_AGENTS) {
      if (outputs.get(agent)?.mode === 'fallback')
        scope.warn(`${agent} got no answer from the model in an earlier try.`)
    }
  }

  /** Returns the same `Model` for each read of `context.llm` in one call, since it tracks the agent's token budget. */
  getAgentModel(call: AgentCall): Model {
    return this.#agentModels.getOrInsertComputed(call, ({ entry: { name }, abort: { signal } }) => {
      let waitCount = 0
      const onWait = (waiting: boolean): void =>
        this.#execution.send({ type: 'agent.waits', agent: name, waiting: (waitCount += waiting ? 1 : -1) > 0 })
      const model = RESULT_AGENTS.includes(name) ? this.model : this.#customAgentModel
      return createAgentModel(model, { purpose: name, signal, onWait })
    })
  }
}

export const modelProviders: Pick<Providers, 'llm' | 'prompt'> = {
  llm: (call) => call.scope.modelAccess?.getAgentModel(call) ?? NO_MODEL,
  prompt: ({ scope }, section) => getPromptSection(scope.config.prompts, section),
}
