import { createInterface, type Interface } from 'node:readline'
import { tryParseJson } from '../../core/llm/reply-text.ts'
import { AndonError } from '../../core/util/errors.ts'
import { isJsonObject, type JsonObject } from '../../core/util/json.ts'
import type { HostClient } from './host-client.ts'
import { escapeTerminalText, formatTerminalJson } from './report.ts'

const PROMPT = 'Run it? y, n [reason], or other arguments as JSON: '
const END_OF_INPUT_ANSWER = 'n Nobody was there to approve it'

/** The detail of an `approval.requested` entry. */
export interface ApprovalRequest {
  approval_id: string
  tool_name: string
  arguments: JsonObject
  background: boolean
}

function toDecisionRequest(answer: string): [path: string, body: object] | undefined {
  if (/^y(?:es)?$/i.test(answer)) return ['/api/confirm-tool', {}]
  const denial = /^(?:no?(?:[\s,]+(.*))?)?$/i.exec(answer)
  if (denial) return ['/api/deny-tool', { reason: denial[1] }]
  const edited = answer.startsWith('{') ? tryParseJson(answer) : undefined
  return isJsonObject(edited) ? ['/api/confirm-tool', { arguments: edited }] : undefined
}

/** Prompts for approvals without blocking, since the console may decide first. The end of the input is a denial. */
export class ApprovalPrompt {
  readonly #callHost: HostClient
  readonly #inputLines: string[] = []
  #readline: Interface | undefined
  #inputEnded = false
  #shownId: string | undefined
  #answeredId: string | undefined

  constructor(callHost: HostClient) {
    this.#callHost = callHost
  }

  /** Prints the prompt once for each approval, and sends the answer if one has been entered. */
  async pollAnswer({ approval_id, tool_name, arguments: args, background }: ApprovalRequest): Promise<void> {
    if (this.#answeredId === approval_id) return
    if (this.#shownId !== approval_id) {
      this.#shownId = approval_id
      this.#readline ??= createInterface({ input: process.stdin, terminal: false })
        .on('line', (line) => this.#inputLines.push(line.trim()))
        .on('close', () => (this.#inputEnded = true))
      // Lines that were typed before the prompt do not answer it.
      if (process.stdin.isTTY) this.#inputLines.length = 0
      const subject = `${escapeTerminalText(tool_name)}${background ? ', as a task,' : ''}`
      process.stderr.write(`\n${subject} needs your approval:\n${formatTerminalJson(args)}\n${PROMPT}`)
    }
    const answer = this.#inputLines[0] ?? (this.#inputEnded ? END_OF_INPUT_ANSWER : undefined)
    if (answer === undefined) return
    const errorMessage = await this.#sendAnswer(approval_id, answer)
    this.#inputLines.shift()
    if (!process.stdin.isTTY) console.error()
    if (errorMessage) process.stderr.write(`${escapeTerminalText(errorMessage)}\n${PROMPT}`)
    else this.#answeredId = approval_id
  }

  [Symbol.dispose](): void {
    this.#readline?.close()
  }

  /** Returns an error message if `answer` is invalid or the host rejects it. */
  async #sendAnswer(approval_id: string, answer: string): Promise<string | undefined> {
    const request = toDecisionRequest(answer)
    if (!request) return 'That is not y, n or a JSON object on one line'
    try {
      await this.#callHost('POST', request[0], { approval_id, ...request[1] })
    } catch (error) {
      if (!(error instanceof AndonError) || error.retryable) throw error
      if (error.name !== 'Conflict') return error.message
    }
    return undefined
  }
}
