import type { Routing } from '../../core/agents/route.ts'
import { parseQueueName, WATCHER_SOURCE } from '../../core/runs/queue.ts'
import type { ClassCounts, Decision, JournalEntry, NewRun, Run, RunFormat, RunStatus } from '../../core/runs/run.ts'
import { parseJson, stringifyJson, type JsonObject } from '../../core/util/json.ts'
import { SqlStore, type Driver, type Statement } from './driver.ts'

export interface RunRow {
  seq: number
  id: string
  kind: string
  source: string
  status: RunStatus
  input: string
  fingerprint: string
  created_at: number
  finished_at: number | null
  attempt: number
  retry_at: number | null
  decision: string | null
  outcome: string | null
  claims: number
  saves: number
}

/** The `owner` of a question asked without a token. A batch has NULL, which `runs_by_owner` omits. */
export const ANONYMOUS_OWNER = ''

/** Returns the SQL condition for the runs of a queue. */
export function buildQueueCondition(queueName: string): string {
  const { kind, watched } = parseQueueName(queueName)
  return `kind = '${kind}' AND source ${watched ? '=' : '<>'} '${WATCHER_SOURCE}'`
}

interface StoredDecision {
  routing: Routing
  configDigest: string
  detected?: ClassCounts
}

export function serializeDecision(decision: Decision | null): string | null {
  if (!decision) return null
  const { routing, configDigest, classCounts } = decision
  return stringifyJson({ routing, configDigest, detected: classCounts } satisfies StoredDecision)
}

function parseDecision(json: string): Decision {
  const { routing, configDigest, detected } = parseJson(json) as StoredDecision
  return { routing, configDigest, classCounts: detected }
}

/** One element of `journal.entries`. The event stream sends that column as it is. */
interface StoredJournalEntry {
  at: number
  agent?: string
  state: string
  detail?: JsonObject
}

export function serializeJournal(entries: readonly JournalEntry[]): string {
  return stringifyJson(
    entries.map(({ at, agent, state, detail }): StoredJournalEntry => ({ at, agent, state, detail })),
  )
}

export function parseJournal(json: string): JournalEntry[] {
  const entries = parseJson(json) as StoredJournalEntry[]
  return entries.map(({ at, agent, state, detail }) => ({ at, agent, state, detail }))
}

/** Converts between runs and their rows, with the format that is registered for each kind. */
export class RunCodec {
  readonly formats = new Map<string, RunFormat>()

  serializeInput({ kind, input }: NewRun): string {
    return stringifyJson(this.#getFormat(kind).serializeInput(input))
  }

  serializeOutcome({ kind, outcome }: NewRun): string | null {
    return outcome && stringifyJson(this.#getFormat(kind).serializeOutcome(outcome))
  }

  parseRow(row: RunRow): Run {
    const format = this.#getFormat(row.kind)
    return {
      seq: row.seq,
      id: row.id,
      kind: row.kind,
      source: row.source,
      status: row.status,
      input: format.parseInput(parseJson(row.input) as object),
      fingerprint: row.fingerprint,
      createdAt: row.created_at,
      finishedAt: row.finished_at,
      attempt: row.attempt,
      retryAt: row.retry_at,
      decision: row.decision === null ? null : parseDecision(row.decision),
      outcome: row.outcome === null ? null : format.parseOutcome(parseJson(row.outcome) as object),
      fencingToken: row.claims,
      checkpointCount: row.saves,
    }
  }

  #getFormat(kind: string): RunFormat {
    const format = this.formats.get(kind)
    if (!format) throw new Error(`No format is registered for runs of kind ${JSON.stringify(kind)}`)
    return format
  }
}

/** The base class of the stores that read the `runs` table. */
export class RunTableStore extends SqlStore {
  protected readonly codec: RunCodec

  constructor(driver: Driver, codec: RunCodec) {
    super(driver)
    this.codec = codec
  }

  protected async readRuns(...statement: Statement): Promise<Run[]> {
    return (await this.driver.read<RunRow>(statement)).map((row) => this.codec.parseRow(row))
  }
}
