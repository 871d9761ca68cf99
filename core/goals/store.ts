import type { JournalEntry, RunStatus } from '../runs/run.ts'
import type { JsonObject } from '../util/json.ts'

/** The maximum number of rows that one retention query returns. */
export const PRUNE_BATCH_SIZE = 100

export interface Session {
  id: string
  owner: string
  title: string | null
  /** Any JSON value that describes the session's subject, such as an asset. */
  context: unknown
  createdAt: number
  updatedAt: number
  /** Whether a watcher created the session and no user has added to it. These are listed and retained separately. */
  watched: boolean
}

export interface SessionQuery {
  watched: boolean
  offset: number
  limit: number
}

export interface SessionFile {
  name: string
  size: number
  uploadedAt: number
  /** Whether the file was copied from a watched directory, and so is exempt from its owner's quota. */
  copied?: boolean
}

export interface GoalRunQuery {
  kind?: 'goal' | 'task'
  status?: RunStatus
  before?: number
  limit: number
}

export interface JournalPage {
  entries: (JournalEntry & { run_id: string })[]
  /** The cursor of the next page. */
  cursor: number
  more: boolean
}

export interface Approval {
  id: string
  runId: string
  sessionId: string
  owner: string
  callId: string
  toolName: string
  arguments: JsonObject
  /** The tool's schema at request time, so that edited arguments can be validated while its server is down. */
  parameters: JsonObject
  /** Whether the call runs as a task. */
  background: boolean
  expiresAt: number
}
