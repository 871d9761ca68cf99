import { formatMebibytes } from '../../core/util/limits.ts'
import { PLUGIN_LIMITS } from './limits.ts'
import type { ThrownError } from './wire.ts'

/** A plugin's code, ready for the sandbox. */
export interface Program {
  code: string
  /** The source map of `code`. It stays in the host. */
  map: string
  /** Runs before `code`: the web globals that it uses, and the check of its output. */
  prelude: string
}

/** The error message for each exceeded limit. */
export const LIMIT_ERROR_MESSAGES = {
  heap: `ran out of memory: its heap is limited to ${formatMebibytes(PLUGIN_LIMITS.heapBytes)}`,
  resident: `ran out of memory: its process is limited to ${formatMebibytes(PLUGIN_LIMITS.residentBytes)}`,
  result: `returned a result larger than ${formatMebibytes(PLUGIN_LIMITS.messageBytes)}; return less`,
  message: `sent the host a message larger than ${formatMebibytes(PLUGIN_LIMITS.messageBytes)}; send less`,
  timers: `set more than ${PLUGIN_LIMITS.timers} timers; clear those that it no longer needs`,
  logs: `flooded the log with more than ${PLUGIN_LIMITS.logLines} lines in one call; log less`,
  hostCalls: `flooded the host with more than ${PLUGIN_LIMITS.hostCalls} requests in one call, or ${formatMebibytes(PLUGIN_LIMITS.openRequestBytes)} of them at once`,
} as const

const STACK_FRAME = /^ {4}at (?:async )?(?:(.{1,200}) \()?plugin:(\d+):(\d+)\)?$/gm
const MAX_STACK_LENGTH = 4096

/** Returns the plugin's frames of `stack`, mapped to its source files with the source map `map`. */
async function mapStackFrames(stack: string, map: string): Promise<string[]> {
  const frames = [...stack.slice(-MAX_STACK_LENGTH).matchAll(STACK_FRAME)]
  if (frames.length === 0) return []
  const { TraceMap, originalPositionFor } = await import('@jridgewell/trace-mapping')
  const trace = new TraceMap(map)
  return frames.flatMap(([, name, line, column]) => {
    const position = originalPositionFor(trace, { line: Number(line) || 1, column: Math.max(Number(column) - 1, 0) })
    if (position.source === null) return []
    const location = `${position.source}:${position.line}:${position.column + 1}`
    return name ? `${name} (${location})` : location
  })
}

/** Returns `<name>: <message>` as one line, followed by one line for each frame in the plugin's source. */
export async function describeThrown({ name, message, stack = '' }: ThrownError, { map }: Program): Promise<string[]> {
  const frames = await mapStackFrames(stack, map)
  const headline = (name === '' ? message : `${name}: ${message}`).slice(0, PLUGIN_LIMITS.logLineLength)
  return [headline.replace(/[\s\p{Cc}]+/gu, ' '), ...frames.map((frame) => `at ${frame}`)]
}
