import { execFileSync } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { CLI_PATH, startNode } from '../support/cli.ts'
import { createApiClient } from '../support/host.ts'
import { waitUntil } from '../support/wait-until.ts'

const START_TIMEOUT_MS = 120_000
const PROBE = new URL('probe.js', import.meta.url).href

/** Controls `andon serve` across its restarts. */
export class HostProcess {
  /** The exit status and stderr of each process that exited unexpectedly. */
  readonly crashes: string[] = []
  api
  readonly #settings
  readonly #nodeArgs: string[]
  #running
  #clockOffsetMs = 0
  #readingCount = 0

  constructor(settings, nodeArgs: string[] = []) {
    this.#settings = settings
    this.#nodeArgs = nodeArgs
  }

  async start() {
    const args = ['--expose-gc', '--import', PROBE, ...this.#nodeArgs, CLI_PATH, 'serve']
    const running = startNode(args, { env: { ...this.#settings, CLOCK_OFFSET_MS: this.#clockOffsetMs } })
    this.#running = running
    running.child.stdin.on('error', () => {})
    void running.exited.then(({ code, stderr }) => {
      if (this.#running === running) this.crashes.push(`${code ?? running.child.signalCode}: ${stderr.slice(-2000)}`)
    })
    this.api = createApiClient(await this.#waitForOutput(/listening on (\S+)/))
  }

  async stop(signal: NodeJS.Signals) {
    const running = this.#running
    this.#running = this.api = undefined
    await running?.stop(signal)
  }

  get pid(): number | undefined {
    return this.#running?.child.pid
  }

  get log(): string {
    return this.#running?.output.stderr ?? ''
  }

  /** The host's only child processes are the plugin's sandboxes. */
  get sandboxPids(): number[] {
    if (!this.pid || this.crashes.length > 0) return []
    return (readFileSync(`/proc/${this.pid}/task/${this.pid}/children`, 'utf8').match(/\d+/g) ?? []).map(Number)
  }

  setClock(offsetMs: number) {
    this.#clockOffsetMs = offsetMs
    this.#running?.child.stdin.write(`clock ${offsetMs}\n`)
  }

  /** Sets RLIMIT_FSIZE once the host listens, because a host that cannot open its store fails to start. */
  async limitFileSize(bytes: number | 'unlimited') {
    await waitUntil(() => this.api, START_TIMEOUT_MS)
    if (this.crashes.length === 0) execFileSync('prlimit', ['--pid', `${this.pid}`, `--fsize=${bytes}:`])
  }

  /** Returns the memory usage after garbage collection, and the number of open file descriptors. */
  async measureUsage() {
    this.#running.child.stdin.write(`memory ${++this.#readingCount}\n`)
    const { heapUsed, external, rss } = JSON.parse(
      await this.#waitForOutput(new RegExp(`memory ${this.#readingCount} (.+)\n`)),
    )
    return { heap: heapUsed + external, resident: rss, descriptors: readdirSync(`/proc/${this.pid}/fd`).length }
  }

  #waitForOutput(pattern: RegExp): Promise<string> {
    return waitUntil(() => {
      if (this.crashes.length > 0) throw new Error(`andon serve exited unexpectedly with ${this.crashes[0]}`)
      return pattern.exec(this.#running.output.stdout)?.[1]
    }, START_TIMEOUT_MS)
  }
}
