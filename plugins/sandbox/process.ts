import type { AgentContext } from '../../core/agents/agent.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import { exceedsDepth, isJsonObject, type JsonObject } from '../../core/util/json.ts'
import { LIMITS } from '../../core/util/limits.ts'
import { CALL_ENDED, HostedCall } from './call.ts'
import { codec, RUNTIME } from './guest.ts'
import { PLUGIN_LIMITS } from './limits.ts'
import { describeThrown, LIMIT_ERROR_MESSAGES, type Program } from './program.ts'
import type { KnownSecrets } from './secrets.ts'
import { spawnChild, type ChildSetup, type SandboxChild } from './spawn.ts'
import {
  formatLine,
  NO_CALL,
  readLines,
  toThrownError,
  type FromChild,
  type LoadMessage,
  type ThrownError,
} from './wire.ts'

/** The delay before a retired process is killed, so that the plugin's abort listeners can run. */
const GRACE_MS = 100
const FIRST_CALL_ID = NO_CALL + 1

export interface ProcessSetup extends Pick<LoadMessage, 'freshContext'>, Pick<ChildSetup, 'busyThresholdMs'> {
  /** The plugin's name in error messages. */
  label: string
  program: Program
  secrets: KnownSecrets
  /** Whether the plugin may have one more process. */
  canSpawn(): boolean
  onFailure(cause: string, started: boolean): void
}

/** The call lost its process without being the known cause, and can be retried. */
export class CallEvictedError extends AndonError {
  /** True if the cause is unknown, so that the retry must run alone in a process. */
  readonly needsIsolation: boolean

  constructor(message: string, needsIsolation: boolean) {
    super('PluginError', message)
    this.needsIsolation = needsIsolation
  }
}

/** One child process and its active calls. */
export class SandboxProcess {
  /** Resolves once the plugin is loaded, or to an error message if it failed to load. */
  readonly started: Promise<string | undefined>
  readonly ended: Promise<void>
  readonly #setup: ProcessSetup
  readonly #child: SandboxChild
  readonly #calls = new Map<number, HostedCall>()
  #state: 'open' | 'retired' | 'dead' = 'open'
  #onStarted: ((errorMessage?: string) => void) | undefined
  #lastCallId = NO_CALL
  #idleTimer: NodeJS.Timeout

  constructor(setup: ProcessSetup) {
    const { startSeconds, idleSeconds } = PLUGIN_LIMITS
    this.#setup = setup
    this.#child = spawnChild(setup.busyThresholdMs)
    this.ended = this.#child.ended.then((exitReason) => this.#failProcess(`crashed its sandbox (${exitReason})`))
    this.#idleTimer = setTimeout(() => this.#calls.size === 0 && this.kill(), idleSeconds * 1000)
    const startTimer = setTimeout(() => this.#failProcess(`took more than ${startSeconds} s`), startSeconds * 1000)
    this.started = new Promise<string | undefined>((resolve) => (this.#onStarted = resolve))
    void this.started.then(() => clearTimeout(startTimer))

    readLines<FromChild>(this.#child.process.stdout, (type, id, json) => {
      try {
        if (this.#state !== 'dead') this.#handleMessage(type, id, json)
      } catch (error) {
        this.#failProcess(`sent the host a malformed message (${getErrorMessage(error)})`, id)
      }
    })
    const { program, freshContext } = setup
    const load: LoadMessage = { runtime: RUNTIME, code: program.code, prelude: program.prelude, freshContext }
    this.#child.process.stdin.write(formatLine('load', NO_CALL, JSON.stringify(load)))
  }

  get acceptsCalls(): boolean {
    return this.#state === 'open'
  }

  /** Runs the plugin. Rejects early if `context.signal` aborts. */
  call(context: AgentContext, agentConfig: JsonObject): Promise<JsonObject> {
    const { signal } = context
    const call = new HostedCall(context, this.#setup.secrets)
    const id = ++this.#lastCallId
    const startLine = formatLine('start', id, codec.encode(call.createInput(agentConfig)))
    const sendStart = (): unknown => this.#calls.has(id) && this.#child.process.stdin.write(startLine)
    this.#calls.set(id, call)
    // Wait for the module: a call that awaited it in the isolate would resume in a turn with another call id.
    if (this.#onStarted) void this.started.then(sendStart)
    else sendStart()
    // An aborted call retires the process, since it can leave module state that blocks the next call.
    const onAbort = (): void => this.#evictCall(id, signal.reason)
    signal.addEventListener('abort', onAbort)
    return call.result.finally(() => {
      signal.removeEventListener('abort', onAbort)
      call.end()
    })
  }

  /** Kills the process, and rejects its active calls. */
  kill(): void {
    this.#state = 'dead'
    this.#onStarted?.('was stopped')
    clearTimeout(this.#idleTimer)
    this.#child.process.kill('SIGKILL')
    for (const call of this.#calls.values()) call.abandon(new AndonError('ShuttingDown', 'Andon is shutting down'))
    this.#calls.clear()
  }

  #handleMessage(type: FromChild, id: number, json: string): void {
    const call = this.#calls.get(id)
    const value = codec.decode(json) as never
    switch (type) {
      case 'ready':
        this.#onStarted?.()
        return (this.#onStarted = undefined)
      case 'done':
        return this.#handleResult(id, value, json)
      case 'failed':
        return this.#handleError(id, String(value[0]), toThrownError(value[1]), false)
      case 'unhandled':
        return this.#handleError(id, 'left an error unhandled:', toThrownError(value), true)
      case 'log':
        // Lines that a plugin logs while it loads go to the first call's logger.
        if ((id === NO_CALL ? this.#calls.values().next().value : call)?.handleLog(value) === false)
          this.#failProcess(LIMIT_ERROR_MESSAGES.logs, id, true)
        return
      case 'request':
        return this.#handleRequest(id, [Number(value[0]), value[1], value[2]], json.length)
      case 'syncRequest':
        return void this.#child.responses.write(`${codec.encode(call?.handleSyncRequest(value) ?? CALL_ENDED)}\n`)
      case 'busy':
        return this.#onBusy(id)
      case 'limitExceeded':
      case 'fatal':
        return this.#failProcess(LIMIT_ERROR_MESSAGES[value], id, type === 'limitExceeded')
      default:
        throw new Error('unknown type')
    }
  }

  #handleRequest(id: number, request: [number, string, unknown[]], byteCount: number): void {
    const { stdin } = this.#child.process
    const send = (type: 'rows' | 'response', value: unknown): Promise<boolean> => {
      if (this.#state === 'dead') return Promise.resolve(false)
      const text = formatLine(type, id, codec.encode(value))
      return new Promise((resolve) => stdin.write(text, (error) => resolve(!error)))
    }
    const call = this.#calls.get(id)
    if (!call) void send('response', [request[0], CALL_ENDED])
    else if (!call.handleRequest(request, byteCount, send)) this.#failProcess(LIMIT_ERROR_MESSAGES.hostCalls, id, true)
  }

  #handleResult(id: number, output: unknown, json: string): void {
    const { secrets } = this.#setup
    const call = this.#removeCall(id)
    if (!isJsonObject(output)) call?.reject(this.#createError('returned a value whose JSON is not an object'))
    else if (exceedsDepth(output))
      call?.reject(this.#createError(`returned more than ${LIMITS.jsonDepth} levels of nesting`))
    else call?.resolve(secrets.containsSecret(json) ? secrets.mask(output) : output)
  }

  #handleError(id: number, verb: string, thrown: ThrownError, isUnhandled: boolean): void {
    const { program, secrets } = this.#setup
    const isLoading = id === NO_CALL && this.#onStarted !== undefined
    if (isUnhandled && !isLoading) this.#state = 'retired'
    const call = this.#removeCall(id)
    // Ignore further messages while the stack is mapped, so that they cannot replace this cause.
    if (isLoading) this.#state = 'dead'
    void describeThrown(secrets.mask(thrown), program).then((description) => {
      const [headline, frame] = description
      const cause = `${verb.slice(0, 100)} ${headline}${frame ? `, ${frame}` : ''}`
      if (isLoading) return this.#handleProcessFailure(cause, id, true)
      if (isUnhandled) this.#setup.onFailure(cause, true)
      if (frame) call?.context.log.error(description.join('\n    '))
      const hostError = call?.findHostError(thrown)
      const { name, retryable } = hostError ?? { name: 'PluginError' as const, retryable: false }
      call?.reject(new AndonError(name, this.#createError(cause).message, { retryable }))
    })
  }

  /** Call `id` blocks the isolate's thread. It keeps this process to itself, and the other calls are evicted. */
  #onBusy(id: number): void {
    if (this.#onStarted) return
    if (!this.#calls.has(id)) return this.#failProcess('kept computing outside any call', id, true)
    if (this.#calls.size === 1 && this.#state === 'retired') return
    if (!this.#setup.canSpawn()) return
    this.#state = 'retired'
    for (const otherId of this.#calls.keys()) if (otherId !== id) this.#evictCall(otherId, CALL_MOVED_ERROR)
  }

  #evictCall(id: number, reason: unknown): void {
    if (this.#state === 'dead' || !this.#calls.has(id)) return
    this.#state = 'retired'
    this.#child.process.stdin.write(formatLine('abort', id, 'null'))
    this.#removeCall(id)!.abandon(reason)
  }

  #removeCall(id: number): HostedCall | undefined {
    const call = this.#calls.get(id)
    this.#calls.delete(id)
    if (this.#calls.size > 0) return call
    if (this.#state === 'open') this.#idleTimer.refresh()
    else setTimeout(() => this.kill(), GRACE_MS).unref()
    return call
  }

  #failProcess(cause: string, id?: number, isCauseKnown: boolean = false): void {
    if (this.#state !== 'dead') this.#handleProcessFailure(cause, id, isCauseKnown)
  }

  /** Rejects or evicts every call. `runningCallId` had the thread, but need not be the cause: calls share memory. */
  #handleProcessFailure(cause: string, runningCallId: number | undefined, isCauseKnown: boolean): void {
    const started = this.#onStarted === undefined
    const { message } = this.#createError(started ? cause : `failed to start: it ${cause}`)
    this.#onStarted?.(message)
    this.#setup.onFailure(cause, started)
    // A crash does not report the running call, and a timer from an earlier call can be the cause.
    const suspectedCallId = runningCallId ?? (this.#lastCallId === FIRST_CALL_ID ? FIRST_CALL_ID : NO_CALL)
    for (const [id, call] of this.#calls) {
      const isCause = id === suspectedCallId && (isCauseKnown || this.#calls.size === 1)
      if (isCause || !started) call.abandon(new AndonError('PluginError', message))
      else call.abandon(new CallEvictedError(message, !isCauseKnown || !this.#calls.has(runningCallId!)))
    }
    this.#calls.clear()
    this.kill()
  }

  #createError(cause: string): AndonError {
    return new AndonError('PluginError', `The plugin ${this.#setup.label} ${cause}`)
  }
}

const CALL_MOVED_ERROR = new CallEvictedError('The call was moved to another process', false)
