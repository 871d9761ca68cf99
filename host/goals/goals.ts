import { randomUUID } from 'node:crypto'
import { EventEmitter } from 'node:events'
import type { Readable } from 'node:stream'
import type { Config, ConfigProvider } from '../../core/config/config.ts'
import { isGoalRun, toGoalResult, toGoalStub, type Goal, type GoalResult, type GoalRun } from '../../core/goals/goal.ts'
import { getStricterConfirmation, getUnattendedWriteTools } from '../../core/goals/policy.ts'
import type { GoalRequest } from '../../core/goals/request.ts'
import type { Session, SessionFile } from '../../core/goals/store.ts'
import type { ToolSource } from '../../core/goals/tools.ts'
import type { ChatModel } from '../../core/llm/chat.ts'
import { isWatched, WATCHER_SOURCE } from '../../core/runs/queue.ts'
import { createRun, createRunNotFoundError, type RunStub } from '../../core/runs/run.ts'
import { canAccess, type Principal } from '../../core/runs/users.ts'
import type { Settings } from '../../core/settings/settings.ts'
import type { Logger } from '../../core/util/logger.ts'
import { computeShortHash } from '../../core/util/text.ts'
import type { Batches } from '../batches/batches.ts'
import type { Engine } from '../engine/engine.ts'
import type { MaintenanceTasks } from '../engine/run-handler.ts'
import type { Store } from '../store/index.ts'
import { Approvals } from './approvals.ts'
import { GoalHandler } from './goal-handler.ts'
import type { GoalEvents } from './goal-journal.ts'
import { createRetentionTask } from './goal-retention.ts'
import { LogFileWriter } from './log-file-writer.ts'
import { requireModel } from './model-turns.ts'
import { SessionFileStore } from './session-files.ts'
import { createSession, Sessions, toTitle } from './sessions.ts'
import type { CallContext } from './tool-calls.ts'
import { createBuiltInTools } from './tools/builtin-tools.ts'
import { Toolbox, type RunTools } from './tools/toolbox.ts'

/** A goal that a watcher starts. It is unattended, and its file is untrusted. */
interface WatchedGoal {
  /** The run id. Each id starts at most one run. */
  id: string
  owner: string
  query: string
  title: string
  /** The file to copy into the goal's session. */
  file: { name: string; content: () => Readable }
  allowedWriteTools: readonly string[]
}

export interface GoalsOptions {
  engine: Engine
  batches: Batches
  store: Store
  config: ConfigProvider
  settings: Settings
  /** Present in LLM mode. */
  model?: ChatModel
  toolSources: readonly ToolSource[]
  logger: Logger
}

/** Specialises some goals, as the helpdesk does. A method returns undefined for a goal that it does not apply to. */
export interface GoalExtension {
  /** Returns the tools that replace `defaultTools`. */
  getTools(run: GoalRun, config: Config, defaultTools: RunTools): RunTools | undefined
  /** Returns the goal to start instead of `goal`, which follows `previous` in its session. */
  getFollowUp(previous: GoalRun, goal: Goal): Goal | undefined
}

/** Starts goals and the tasks that they queue, and builds the components that those runs use. */
export class Goals {
  readonly events: GoalEvents = new EventEmitter()
  readonly extensions: GoalExtension[] = []
  readonly handlers: readonly GoalHandler[]
  readonly files: SessionFileStore
  readonly sessions: Sessions
  readonly approvals: Approvals
  readonly toolbox: Toolbox
  readonly #options: GoalsOptions
  readonly #logFiles: LogFileWriter

  constructor(options: GoalsOptions) {
    const { engine, batches, store, settings, model, logger } = options
    const { events, extensions } = this
    const fileStore = (this.files = new SessionFileStore(settings.DATA_DIR))
    const approvals = (this.approvals = new Approvals(store, engine.executor, events))
    const { runs } = store
    const toolOptions = { engine, batches, runs, store, fileStore, queueTask: this.#queueTask.bind(this) }
    const sessions = (this.sessions = new Sessions(store.goals, engine, fileStore, settings.UPLOAD_QUOTA_BYTES))
    const logFiles = (this.#logFiles = new LogFileWriter({ runs, sessions, fileStore, logger }))
    this.toolbox = new Toolbox(options, (config) => createBuiltInTools(toolOptions, config))
    this.#options = options

    const getTools = (run: GoalRun, config: Config): RunTools =>
      extensions.reduce(
        (tools, extension) => extension.getTools(run, config, tools) ?? tools,
        this.toolbox.createRunTools(run.input.owner, run.input.goal, config),
      )
    const handlerOptions = { store, settings, model, logger, events, approvals, logFiles, getTools }
    const maintenanceTasks: MaintenanceTasks = {
      'Expiring approvals': () => approvals.expireOverdue(),
      'Pruning goals': createRetentionTask(options, sessions, fileStore),
    }
    this.handlers = [
      new GoalHandler('goal', settings.GOAL_CONCURRENCY, { ...handlerOptions, maintenanceTasks }),
      new GoalHandler('task', settings.TASK_MAX_WORKERS, handlerOptions),
    ]
  }

  /** Throws `ModelUnavailable` unless a model is configured. */
  requireModel(): void {
    requireModel(this.#options.model)
  }

  /** Resolves once the goal is on disk. */
  async submit(owner: string, request: GoalRequest): Promise<RunStub> {
    this.requireModel()
    const { settings, store } = this.#options
    const agentType = request.agent_type ?? (await store.goals.preferences.getAgentType(owner)) ?? 'analysis'
    const confirmation = getStricterConfirmation(settings.REQUIRE_CONFIRMATION, request.require_confirmation)
    const allowedWriteTools =
      agentType === 'autonomous' ? getUnattendedWriteTools(confirmation, settings.AUTONOMOUS_TOOLS) : undefined
    const memory = request.llm_mode ?? 'stateful'
    let goal: Goal = { query: request.query, agentType, memory, confirmation, allowedWriteTools }
    return this.sessions.withOwnSession(owner, request.session_id ?? undefined, async (session) => {
      const title = session.title ?? toTitle(goal.query)
      const [previous] = request.session_id
        ? await store.goals.runs.list({ sessionId: session.id }, { kind: 'goal', limit: 1 })
        : []
      if (previous) for (const extension of this.extensions) goal = extension.getFollowUp(previous, goal) ?? goal
      return toGoalStub((await this.insert(randomUUID(), 'http', goal, { ...session, title }))!)
    })
  }

  /** Resolves once the goal and its file are on disk, or to undefined if `request.id` was already started. */
  async startWatchedGoal(request: WatchedGoal): Promise<RunStub | undefined> {
    const { id, owner, query, title, file, allowedWriteTools } = request
    const { settings, store } = this.#options
    this.requireModel()
    const confirmation = settings.REQUIRE_CONFIRMATION
    const goal: Goal = { query, agentType: 'autonomous', memory: 'stateful', confirmation, allowedWriteTools }
    // The session id derives from the run id, so that a retry after a crash overwrites the leftover file.
    const session = { ...createSession(owner), id: computeShortHash(id, 32), title: toTitle(title), watched: true }
    return this.sessions.withLock(session.id, async () => {
      if ((await store.runs.find(id)) ?? (await store.runs.findTombstone(id))) return undefined
      const staged = [{ ...(await this.files.stageFile(file.name, file.content)), copied: true }]
      try {
        await this.files.commitStagedFiles(session.id, staged)
        const run = await this.insert(id, WATCHER_SOURCE, goal, session, staged)
        return run && toGoalStub(run)
      } catch (error) {
        // A committed file is kept, because another host may have started this run with it.
        await this.files.discardStagedFiles(staged)
        throw error
      }
    })
  }

  /** Stores and enqueues a goal or a task, with its session. Resolves to undefined if `id` is already in use. */
  async insert(
    id: string,
    source: string,
    goal: Goal,
    session: Session,
    files?: readonly SessionFile[],
  ): Promise<GoalRun | undefined> {
    const { engine, store } = this.#options
    const kind = goal.call ? 'task' : 'goal'
    // A tool call that is in progress at shutdown still stores its task, which runs at the next start.
    if (!goal.call || !engine.executor.isClosing) engine.requireCapacity({ kind, source })
    const input = { key: randomUUID(), owner: session.owner, sessionId: session.id, goal }
    // No event has this fingerprint, so a producer that uses the same id gets a separate run.
    const run = await store.goals.runs.insert(createRun({ id, kind, source, fingerprint: kind }, input), session, files)
    if (!run) return undefined
    this.events.emit('journalEntry', run, { at: run.createdAt, state: 'queued' })
    await engine.executor.enqueue(run)
    return run
  }

  /** Returns the task's id, which is the same if the call is repeated after a crash. */
  async #queueTask({ run, callId, effect, signal }: CallContext, description?: string): Promise<string> {
    const { tool, arguments: args } = effect
    const id = `task-${computeShortHash(`${run.input.key} ${callId}`, 24)}`
    const session = await this.#options.store.goals.sessions.find(run.input.sessionId)
    signal.throwIfAborted()
    const task: Goal = {
      ...run.input.goal,
      query: description ?? tool.name,
      // The call has passed the approval check. A tool that passed it as read-only must not write later.
      confirmation: 'never',
      allowedWriteTools: tool.readOnly ? [] : [tool.name],
      call: { name: tool.name, arguments: args },
    }
    await this.insert(id, isWatched(run) ? WATCHER_SOURCE : 'goal', task, session!)
    return id
  }

  async getAuthorizedRun(principal: Principal, id: string): Promise<GoalRun> {
    const run = await this.#options.engine.getRun(id)
    if (isGoalRun(run) && canAccess(principal, run.input.owner)) return run
    throw createRunNotFoundError()
  }

  /** Waits for a goal or a task to end. */
  async waitForResult(id: string): Promise<GoalResult> {
    return toGoalResult((await this.#options.engine.waitForCompletion(id, isGoalRun)).run)
  }

  start(): void {
    this.#logFiles.writeStartupLog(this.#options.settings)
  }

  close(): Promise<void> {
    return this.#logFiles.close()
  }
}
