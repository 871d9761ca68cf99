import type { Config } from '../../core/config/config.ts'
import type { GoalRun } from '../../core/goals/goal.ts'
import { GoalPrompt } from '../../core/goals/prompt.ts'
import type { ChatModel, ChatRequest } from '../../core/llm/chat.ts'
import { getInteractivePriority } from '../../core/llm/run-model.ts'
import { isWatched } from '../../core/runs/queue.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { AndonError } from '../../core/util/errors.ts'
import type { Store } from '../store/index.ts'
import type { GoalJournal } from './goal-journal.ts'
import type { RunTools } from './tools/toolbox.ts'

const MAX_HISTORY_RUNS = 20
const MAX_CALLS_PER_TURN = 64
const MAX_CONSECUTIVE_UNUSABLE_REPLIES = 3
/** A watcher goal's model request yields to interactive ones until it has waited this long. */
const WATCHER_DELAY_MS = 3_600_000

/** The dependencies of the model turns and tool calls of one attempt. */
export interface AttemptContext {
  run: GoalRun
  config: Config
  tools: RunTools
  store: Store
  settings: Settings
  /** Present in LLM mode. */
  model?: ChatModel
}

export function requireModel(model: ChatModel | undefined): ChatModel {
  if (model) return model
  const hint = 'set LLM_MODE=llm, LLM_BASE_URL and LLM_MODEL_NAME, and start Andon again'
  throw new AndonError('ModelUnavailable', `Goals need a model: ${hint}`)
}

/** Requests the model's reply for each turn of one goal. */
export class ModelTurns {
  readonly #journal: GoalJournal
  readonly #context: AttemptContext
  readonly #journalledTexts = new Set<string>()
  #prompt: GoalPrompt | undefined

  constructor(journal: GoalJournal, context: AttemptContext) {
    this.#journal = journal
    this.#context = context
  }

  async takeTurn(signal: AbortSignal): Promise<void> {
    const { transcript } = this.#journal
    const { tools } = this.#context
    try {
      if (!tools.shouldBypassModel?.(transcript)) return await this.#requestReply(signal)
    } catch (error) {
      if (signal.aborted || !tools.createFallbackTurn) throw error
    }
    this.#journal.append('model.reply', tools.createFallbackTurn!(transcript))
  }

  async #requestReply(signal: AbortSignal): Promise<void> {
    const journal = this.#journal
    const { run, settings, tools: runTools } = this.#context
    const model = requireModel(this.#context.model)
    const [prompt, tools] = await Promise.all([this.#prompt ?? this.#loadPrompt(model), runTools.listTools()])
    const request = prompt.buildRequest(journal.transcript, tools, await runTools.getInstructions(tools))
    signal.throwIfAborted()
    this.#journalRequest(request)
    try {
      const { content, toolCalls } = await model.chat(request, {
        purpose: 'goal',
        arrivedAt: getInteractivePriority(settings) + (isWatched(run) ? WATCHER_DELAY_MS : 0),
        signal,
        onCall: (call) => journal.append('model.call', call),
      })
      signal.throwIfAborted()
      if (toolCalls.length > MAX_CALLS_PER_TURN) {
        throw new AndonError('ModelReplyError', `The model's reply has more than ${MAX_CALLS_PER_TURN} tool calls`)
      }
      journal.append('model.reply', { content, tool_calls: journal.transcript.assignUniqueIds(toolCalls) })
    } catch (error) {
      if (!(error instanceof AndonError && error.name === 'ModelReplyError')) throw error
      journal.append('model.unusable', { message: error.message })
      if (journal.transcript.consecutiveUnusableReplies >= MAX_CONSECUTIVE_UNUSABLE_REPLIES) throw error
    }
  }

  async #loadPrompt(model: ChatModel): Promise<GoalPrompt> {
    const { run, config, store } = this.#context
    const { sessions, runs } = store.goals
    const { sessionId } = run.input
    const [session, files, newestFirst] = await Promise.all([
      sessions.find(sessionId),
      sessions.listFiles(sessionId),
      runs.list({ sessionId }, { limit: MAX_HISTORY_RUNS }),
    ])
    const snapshot = { context: session?.context ?? null, files, runs: newestFirst.toReversed() }
    return (this.#prompt = new GoalPrompt(run, config.prompts, snapshot, model.getPromptTokenBudget()))
  }

  /** Journals only new messages: replies and results are already there, and full prompts would grow quadratically. */
  #journalRequest({ messages, tools = [] }: ChatRequest): void {
    const isNew = (text: string): boolean =>
      !this.#journalledTexts.has(text) && Boolean(this.#journalledTexts.add(text))
    const names = tools.map(({ name }) => name)
    this.#journal.append('model.request', {
      message_count: messages.length,
      new_messages: messages.filter(({ role, content }) => (role === 'system' || role === 'user') && isNew(content)),
      tools: isNew(names.join()) ? names : undefined,
    })
  }
}
