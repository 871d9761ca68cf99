import { toOutputName } from '../../core/agents/registry.ts'
import { serializeOutputRecord, type BatchRun } from '../../core/batches/batch-run.ts'
import type { HistoryWindow } from '../../core/runs/run-store.ts'
import type { EndedRun } from '../../core/runs/run.ts'
import type { RunReads } from '../store/run-reads.ts'

const TARGET_CHUNK_CHARACTERS = 512 * 1024
const MAX_RECORDS_PER_CHUNK = 250

/** Returns the first and last characters of the history document of `agent`. AQH formats its files differently. */
export function getHistoryDelimiters(agent: string): { head: string; tail: string } {
  return { head: `{"schema_version":"1.0","agent":${JSON.stringify(toOutputName(agent))},"runs":{`, tail: '\n}}\n' }
}

/** Yields the history document of `agent` as JSON text, in chunks small enough not to block the event loop. */
export async function* streamHistoryDocument(
  runs: RunReads,
  agent: string,
  window: HistoryWindow,
): AsyncGenerator<string> {
  const { head, tail } = getHistoryDelimiters(agent)
  yield head
  let { after } = window
  let limit = 8
  let separator = '\n'
  for (;;) {
    const page = await runs.listHistory(agent, { after, through: window.through }, limit)
    if (page.length === 0) break
    const chunk = page
      .map(
        ({ run, outputJson }) =>
          `${JSON.stringify(run.id)}:${serializeOutputRecord(run as EndedRun<BatchRun>, agent, outputJson)}`,
      )
      .join(',\n')
    yield separator + chunk
    separator = ',\n'
    after = page.at(-1)!.run.seq
    limit = Math.min(MAX_RECORDS_PER_CHUNK, Math.ceil((page.length * TARGET_CHUNK_CHARACTERS) / chunk.length))
  }
  yield tail
}
