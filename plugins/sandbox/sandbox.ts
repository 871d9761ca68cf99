import { setTimeout as sleep } from 'node:timers/promises'
import pLimit from 'p-limit'
import type { AgentContext } from '../../core/agents/agent.ts'
import { computeBackoffMs, type RetryPolicy } from '../../core/util/backoff.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import { PLUGIN_LIMITS } from './limits.ts'
import { CallEvictedError, SandboxProcess, type ProcessSetup } from './process.ts'
import type { Program } from './program.ts'
import { KnownSecrets } from './secrets.ts'

const MINUTE_MS = 60_000
const RESTART_POLICY: RetryPolicy = { initialDelayMs: 25, maxDelayMs: PLUGIN_LIMITS.maxBackoffSeconds * 1000 }
/** With this many processes, a call that blocks the thread no longer gets a process to itself. */
const MAX_PROCESSES = 4
const MAX_ISOLATED_CALLS = 3
const MAX_ISOLATED_ATTEMPTS = 2

export interface SandboxOptions {
  /** The plugin's name in error messages. */
  label: string
  program: Program
  /** Gives each call its own V8 context. */
  freshContext?: boolean
  /** The timeout that callers enforce through `context.signal`. A call may block other calls for a tenth of it. */
  timeoutSeconds?: number
  /** Called when a process starts or exits. */
  onProcessCountChange?(count: number): void
  /** Called with the cause when a process has to be replaced. */
  onFailure?(message: string): void
}

export interface SandboxHealth {
  /** `failing` while its last call has failed; `idle` without a process. */
  state: 'ok' | 'idle' | 'failing'
  processes: number
  calls: number
  failures: number
  restarts: number
  lastError: string | null
}

/**
 * Runs one plugin, and supervises its processes: normally one while there are calls, and none when it is idle.
 *
 * @example
 * const sandbox = new Sandbox({ label: 'drift', program })
 * const output = await sandbox.run(context)
 * await sandbox.close()
 */
export class Sandbox {
  readonly #options: SandboxOptions
  readonly #setup: ProcessSetup
  readonly #processes = new Set<SandboxProcess>()
  readonly #limitIsolatedCalls = pLimit(MAX_ISOLATED_CALLS)
  readonly #idleIsolatedProcesses: SandboxProcess[] = []
  readonly #counts = { calls: 0, failures: 0, restarts: 0, lastError: null as string | null }
  #sharedProcess: SandboxProcess | undefined
  #consecutiveFailures = 0
  #nextStartAt = 0
  #failedStarts = { since: -Infinity, count: 0, cause: '' }
  #failing = false
  #closed = false

  constructor(options: SandboxOptions) {
    const { label, program, freshContext = false, timeoutSeconds = 30 } = options
    this.#options = options
    this.#setup = {
      label,
      program,
      freshContext,
      busyThresholdMs: Math.max(timeoutSeconds * 100, 100),
      secrets: new KnownSecrets(),
      canSpawn: () => this.#processes.size < MAX_PROCESSES,
      onFailure: (cause, started) => this.#onFailure(cause, started),
    }
  }

  get health(): SandboxHealth {
    const processes = this.#processes.size
    return { state: this.#failing ? 'failing' : processes > 0 ? 'ok' : 'idle', processes, ...this.#counts }
  }

  /** Runs the plugin. `context` enforces the permissions and the timeout. */
  async run(context: AgentContext, agentConfig: JsonObject = context.agentConfig): Promise<JsonObject> {
    this.#counts.calls++
    try {
      const output = await this.#runShared(context, agentConfig)
      this.#consecutiveFailures = 0
      this.#failing = false
      return output
    } catch (error) {
      this.#failing = true
      this.#counts.failures++
      this.#counts.lastError = context.signal.aborted ? 'A call timed out or was cancelled' : getErrorMessage(error)
      throw error
    }
  }

  /** Rejects unless the plugin loads and exports `run`. */
  async verifyLoad(): Promise<void> {
    const child = this.#spawn()
    const errorMessage = await child.started
    child.kill()
    await child.ended
    if (errorMessage !== undefined) throw new AndonError('PluginError', errorMessage)
  }

  async close(): Promise<void> {
    this.#closed = true
    await Promise.all([...this.#processes].map((child) => (child.kill(), child.ended)))
  }

  async #runShared(context: AgentContext, agentConfig: JsonObject): Promise<JsonObject> {
    for (;;) {
      if (!this.#sharedProcess?.acceptsCalls) await this.#waitForBackoff(context.signal)
      context.signal.throwIfAborted()
      if (!this.#sharedProcess?.acceptsCalls) this.#sharedProcess = this.#spawn()
      try {
        return await this.#sharedProcess.call(context, agentConfig)
      } catch (error) {
        if (!(error instanceof CallEvictedError)) throw error
        if (error.needsIsolation)
          return await this.#limitIsolatedCalls(() => this.#runIsolated(context, agentConfig, MAX_ISOLATED_ATTEMPTS))
      }
    }
  }

  /** Runs a call alone in a process. The process is reused for queued isolated calls, and killed after the last one. */
  async #runIsolated(context: AgentContext, agentConfig: JsonObject, remainingAttempts: number): Promise<JsonObject> {
    let child = this.#idleIsolatedProcesses.pop()
    try {
      if (!child?.acceptsCalls) await this.#waitForBackoff(context.signal)
      context.signal.throwIfAborted()
      if (!child?.acceptsCalls) child = this.#spawn()
      return await child.call(context, agentConfig)
    } catch (error) {
      if (error instanceof CallEvictedError && remainingAttempts > 1)
        return await this.#runIsolated(context, agentConfig, remainingAttempts - 1)
      throw error
    } finally {
      if (child) this.#idleIsolatedProcesses.push(child)
      if (this.#limitIsolatedCalls.pendingCount === 0)
        for (const idle of this.#idleIsolatedProcesses.splice(0)) idle.kill()
    }
  }

  async #waitForBackoff(signal: AbortSignal): Promise<void> {
    const delayMs = this.#nextStartAt - performance.now()
    if (delayMs > 0) await sleep(delayMs, undefined, { signal })
  }

  #spawn(): SandboxProcess {
    if (this.#closed) throw new AndonError('ShuttingDown', 'Andon is shutting down')
    const createError = (cause: string): AndonError =>
      new AndonError('PluginError', `The plugin ${this.#options.label} ${cause}`)
    const { since, count, cause } = this.#failedStarts
    if (count >= PLUGIN_LIMITS.failedStartsPerMinute && performance.now() - since < MINUTE_MS) {
      const impact = 'is not started again in that minute'
      throw createError(`failed to start ${count} times within a minute, and ${impact}: it ${cause}`)
    }
    let child: SandboxProcess
    try {
      child = new SandboxProcess(this.#setup)
    } catch (error) {
      throw createError(`cannot run: ${getErrorMessage(error)}`)
    }
    this.#processes.add(child)
    this.#options.onProcessCountChange?.(this.#processes.size)
    void child.ended.then(() => {
      this.#processes.delete(child)
      this.#options.onProcessCountChange?.(this.#processes.size)
    })
    return child
  }

  #onFailure(cause: string, started: boolean): void {
    const now = performance.now()
    this.#counts.restarts++
    this.#counts.lastError = `The plugin ${this.#options.label} ${cause}`
    this.#options.onFailure?.(this.#counts.lastError)
    this.#nextStartAt = now + computeBackoffMs(RESTART_POLICY, this.#consecutiveFailures++)
    if (started) return
    const { since, count } = this.#failedStarts
    this.#failedStarts = now - since < MINUTE_MS ? { since, count: count + 1, cause } : { since: now, count: 1, cause }
  }
}
