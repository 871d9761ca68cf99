import type { GoalRun } from '../../core/goals/goal.ts'
import { toLogLine } from '../../core/goals/views.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { getErrorMessage } from '../../core/util/errors.ts'
import { stringifyJson } from '../../core/util/json.ts'
import type { Logger } from '../../core/util/logger.ts'
import { VERSION } from '../../core/util/package.ts'
import type { Store } from '../store/index.ts'
import type { SessionFileStore } from './session-files.ts'
import type { Sessions } from './sessions.ts'

/** Writes the startup log and the goals' journals to log files, in the background. */
export class LogFileWriter {
  readonly #options
  readonly #pendingWrites = new Set<Promise<void>>()

  constructor(options: { runs: Store['runs']; sessions: Sessions; fileStore: SessionFileStore; logger: Logger }) {
    this.#options = options
  }

  writeStartupLog({ LLM_MODE, LLM_MODEL_NAME, REQUIRE_CONFIRMATION, AUTONOMOUS_TOOLS }: Settings): void {
    const settings = { LLM_MODE, LLM_MODEL_NAME, REQUIRE_CONFIRMATION, AUTONOMOUS_TOOLS }
    const line = stringifyJson({ at: new Date(), version: VERSION, node: process.version, settings })
    this.#trackWrite(this.#options.fileStore.appendStartupLog(line))
  }

  /** Rewrites the whole file, so a file that a crash truncated is repaired when the run next stops. */
  writeRunLog(run: GoalRun): void {
    const { runs, sessions, fileStore } = this.#options
    const writeLog = async (): Promise<void> => {
      const journal = await runs.getJournal(run)
      const lines = journal.map((entry) => `${stringifyJson(toLogLine({ run_id: run.id, ...entry }))}\n`)
      if (lines.length > 0) await fileStore.writeLog(run, lines.join(''))
    }
    this.#trackWrite(sessions.withLock(run.input.sessionId, writeLog))
  }

  async close(): Promise<void> {
    await Promise.all(this.#pendingWrites)
  }

  #trackWrite(write: Promise<void>): void {
    const settled: Promise<void> = write
      .catch((error: unknown) => this.#options.logger.warn(`Cannot write a log file: ${getErrorMessage(error)}`))
      .finally(() => this.#pendingWrites.delete(settled))
    this.#pendingWrites.add(settled)
  }
}
