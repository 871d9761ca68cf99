// The worker thread of a sandbox process, which holds the isolate. It is blocked while the plugin computes.
import { readSync } from 'node:fs'
import { Socket } from 'node:net'
import { setImmediate, setTimeout as sleep } from 'node:timers/promises'
import { workerData } from 'node:worker_threads'
import type IsolatedVm from 'isolated-vm'
import type { Context, Reference, Script } from 'isolated-vm'
import { SharedThreadState, killSelf } from './shared-state.ts'
import type { Receive, Send } from './guest.ts'
import { PLUGIN_LIMITS } from './limits.ts'
import {
  RESPONSE_FD,
  NO_CALL,
  readLines,
  toThrownError,
  type FromChild,
  type FromGuest,
  type LoadMessage,
  type ToChild,
} from './wire.ts'

const GC_TASK_INTERVAL_MS = 1000
const LONG_TURN_MS = 5
const BULK_TRANSFER_BYTES = 32_768
const MAX_RANDOM_BYTES = 65_536
const MAX_TIMER_DELAY_MS = 2 ** 31 - 1

export interface RunnerData {
  addon: string
  memory: SharedArrayBuffer
}

/** One context of the isolate, with the plugin evaluated in it. */
interface Guest {
  handles: (Context | Reference)[]
  receive?: Reference
  timers: Map<string, NodeJS.Timeout>
}

type Message = [type: FromChild, call: number, json: string]

const data = workerData as RunnerData
const sharedState = new SharedThreadState(data.memory)
const addon = { exports: {} as { ivm: typeof IsolatedVm } }
process.dlopen(addon, data.addon)
const { ivm } = addon.exports
const memoryLimit = PLUGIN_LIMITS.heapBytes / 2 ** 20
// On a fatal out-of-memory error, this callback makes isolated-vm suspend the thread instead of dumping core. If that
// is this thread, the callback cannot run, and `spawn.ts` detects the error on stderr.
const isolate = new ivm.Isolate({ memoryLimit, onCatastrophicError: () => sharedState.reportAndExit('heap') })
const hostPipe = new Socket({ fd: 0, writable: false })
const guests = new Map<number, Guest>()
/** Results are sent after the turn, since an unhandled rejection is reported only when the turn ends. */
const pendingResults: Message[] = []
let turnQueue = Promise.resolve()
let freshContext = false
let scripts: Script[] = []

const isWithinSizeLimit = (json: string): boolean => Buffer.byteLength(json) <= PLUGIN_LIMITS.messageBytes

/**
 * Reads from the host after a long turn. The pipe's buffer is small and is not read during a turn, so a call that
 * computes in slices would otherwise limit another call's large response to one buffer per slice.
 */
async function readAhead(maxDurationMs: number): Promise<void> {
  const deadline = performance.now() + maxDurationMs
  let bytesRead = hostPipe.bytesRead
  // The first immediate can fire before the event loop has polled for I/O.
  await setImmediate().then(() => setImmediate())
  while (hostPipe.bytesRead - bytesRead >= BULK_TRANSFER_BYTES && performance.now() < deadline) {
    bytesRead = hostPipe.bytesRead
    await sleep(LONG_TURN_MS)
  }
}

/** Runs `task` in the isolate on behalf of `callId`. An error is reported to the host, which fails the call. */
function enqueueTurn(callId: number, task: () => void): void {
  turnQueue = turnQueue.then(() => {
    const startedAt = performance.now()
    sharedState.beginTurn(callId)
    try {
      task()
    } catch (error) {
      if (isolate.isDisposed) sharedState.reportAndExit('heap')
      const json = JSON.stringify(toThrownError(error))
      if (isWithinSizeLimit(json)) sharedState.send('unhandled', callId, json)
      else sharedState.send('limitExceeded', callId, '"message"')
    }
    sharedState.endTurn()
    for (const result of pendingResults.splice(0)) sharedState.send(...result)
    const durationMs = performance.now() - startedAt
    return durationMs > LONG_TURN_MS ? readAhead(durationMs) : undefined
  })
}

// Pass one array: a long string argument would be stored outside the isolate's heap until a full collection.
function deliverMessage(guest: Guest | undefined, ...message: Parameters<Receive>[0]): void {
  guest?.receive?.applySync(undefined, [message], { arguments: { copy: true } })
}

function readSyncResponse(): string {
  const chunks: Buffer[] = []
  do {
    const chunk = Buffer.allocUnsafe(4096)
    const length = readSync(RESPONSE_FD, chunk)
    if (length === 0) killSelf()
    chunks.push(chunk.subarray(0, length))
  } while (chunks.at(-1)!.at(-1) !== 0x0a)
  return Buffer.concat(chunks).toString()
}

function setTimer(guest: Guest, callId: number, json: string): void {
  if (guest.timers.size >= PLUGIN_LIMITS.timers) return sharedState.send('limitExceeded', callId, '"timers"')
  const [id = '', delay] = json.slice(1, -1).split(' ')
  const fireTimer = (): void => {
    guest.timers.delete(id)
    enqueueTurn(callId, () => deliverMessage(guest, 'fire', callId, id))
  }
  guest.timers.set(id, setTimeout(fireTimer, Math.min(Math.max(Number(delay) || 0, 0), MAX_TIMER_DELAY_MS)))
}

function clearTimer({ timers }: Guest, id: string): void {
  clearTimeout(timers.get(id))
  timers.delete(id)
}

/** Returns one Latin-1 character per byte. `byteCount` comes from the plugin, so it is capped here too. */
const createRandomText = (byteCount: number): string =>
  crypto.getRandomValues(Buffer.alloc(Math.min(byteCount >>> 0, MAX_RANDOM_BYTES))).toString('latin1')

function onSend(guest: Guest, type: FromGuest, callId: number, json: string): string {
  if (type === 'uuid') return crypto.randomUUID()
  if (type === 'random') return createRandomText(Number(json))
  if (type === 'timer') setTimer(guest, callId, json)
  else if (type === 'clear') clearTimer(guest, json)
  else if (type === 'ready' || type === 'done' || type === 'failed') onResult(guest, type, callId, json)
  else if (!isWithinSizeLimit(json)) sharedState.send('limitExceeded', callId, '"message"')
  else {
    sharedState.send(type, callId, json)
    if (type === 'syncRequest') return readSyncResponse()
  }
  return 'null'
}

function onResult(guest: Guest, type: FromGuest, callId: number, json: string): void {
  if (type === 'ready' && callId !== NO_CALL) return
  if (isWithinSizeLimit(json)) pendingResults.push([type, callId, json])
  else pendingResults.push(['limitExceeded', callId, type === 'done' ? '"result"' : '"message"'])
  if (!freshContext) return
  guests.delete(callId)
  guest.receive = undefined
  guest.timers.forEach(clearTimeout)
  for (const handle of guest.handles.splice(0)) handle.release()
}

function createGuest(callId: number): void {
  const context = isolate.createContextSync()
  // Take each script's value as a handle and release it. Otherwise a function value keeps the context alive.
  const runScript = (script: Script): Reference => script.runSync(context, { reference: true })
  const [runtime, ...program] = scripts
  const start = runScript(runtime!)
  const guest: Guest = { handles: [context, start], timers: new Map() }
  const send = new ivm.Callback((...message: Parameters<Send>) => onSend(guest, ...message))
  guest.receive = start.applySync(undefined, [send], { result: { reference: true } })
  guest.handles.push(guest.receive, ...program.map(runScript))
  guests.set(callId, guest)
  deliverMessage(guest, 'evaluate', callId, 'null')
}

function loadProgram(program: LoadMessage): void {
  const sources = Object.entries({ runtime: program.runtime, prelude: program.prelude, plugin: program.code })
  scripts = sources.map(([filename, code]) => isolate.compileScriptSync(code, { filename }))
  freshContext = program.freshContext
  createGuest(NO_CALL)
}

readLines<ToChild>(hostPipe, (type, callId, json) =>
  enqueueTurn(callId, () => {
    if (type === 'load') return loadProgram(JSON.parse(json) as LoadMessage)
    if (type === 'start' && freshContext) createGuest(callId)
    return deliverMessage(guests.get(freshContext ? callId : NO_CALL), type, callId, json)
  }),
)

// The tasks of V8's garbage collector pile up until an isolate is entered asynchronously.
setInterval(() => void isolate.getHeapStatistics().catch(() => sharedState.reportAndExit('heap')), GC_TASK_INTERVAL_MS)
