const pathSchema = { type: 'string', minLength: 1, maxLength: 4096 } as const

export const watcherChangesSchema = {
  type: 'object',
  // A misspelt `enabled` or `allowed_tools` must be an error, not a silent no-op.
  additionalProperties: false,
  properties: {
    name: { type: 'string', minLength: 1, maxLength: 100 },
    path: { ...pathSchema, description: 'The directory to watch, as an absolute path on the host' },
    prompt: { type: 'string', minLength: 1, maxLength: 100_000, description: 'The goal for each new file' },
    output_path: { ...pathSchema, description: 'The directory for the reports. It is created' },
    allowed_tools: {
      type: ['array', 'null'],
      items: { type: 'string', maxLength: 256 },
      maxItems: 1000,
      description: 'The writing tools that its runs may use, without asking',
    },
    enabled: { type: 'boolean' },
    include_existing: {
      type: 'boolean',
      description: 'Whether the files that a new `path` already holds count as new',
    },
  },
} as const

export const newWatcherSchema = { ...watcherChangesSchema, required: ['name', 'path', 'prompt', 'output_path'] }

export interface Watcher {
  id: string
  /** The user who owns the runs and sessions that the watcher creates. */
  owner: string
  name: string
  path: string
  prompt: string
  output_path: string
  allowed_tools: string[]
  enabled: boolean
}

export interface WatcherChanges extends Partial<Pick<Watcher, 'name' | 'path' | 'prompt' | 'output_path' | 'enabled'>> {
  allowed_tools?: string[] | null
  include_existing?: boolean
}

/** A `found` file has no run yet. An `ignored` file predates the watcher, or is a run's output. */
export type FileState = 'found' | 'started' | 'completed' | 'failed' | 'refused' | 'ignored'

/** One version of one file, in a watcher's ledger. */
export interface LedgerEntry {
  /** The same on every host. It is also the id of the file's run. */
  id: string
  /** The path relative to the watched directory, with `/` as the separator. */
  name: string
  state: FileState
  /** Why the file was refused or its run failed. */
  error: string | null
}

export interface WatcherView extends Watcher {
  /** The first error or warning of this host's last poll. */
  error: string | null
  files: Partial<Record<FileState, number>>
  recent: (Omit<LedgerEntry, 'id'> & { run_id: string | null })[]
}
