import { join } from 'node:path'
import type { Manuals } from '../../core/questions/manuals.ts'
import type { Settings } from '../../core/settings/settings.ts'
import type { Logger } from '../../core/util/logger.ts'
import type { ManualIndex } from './manual-index.ts'

const MAX_SOURCES = 3

/** Searches `knowledge/` in USE_CASE_CONFIGS_DIR. The index is imported and built at the first search. */
export function createManuals(settings: Settings, logger: Logger): Manuals {
  const directory = join(settings.USE_CASE_CONFIGS_DIR, 'knowledge')
  const abortController = new AbortController()
  const { signal } = abortController
  let index: Promise<ManualIndex> | undefined
  return {
    async search(query) {
      index ??= import('./manual-index.ts').then((module) => new module.ManualIndex(directory, logger, signal))
      const matches = await (await index).search(query, MAX_SOURCES)
      const threshold = settings.KB_RELEVANCE_FLOOR
      const resolved = matches.some(({ relevance }) => relevance >= threshold)
      const minRelevance = resolved ? threshold : threshold / 2
      return { resolved, passages: matches.filter(({ relevance }) => relevance >= minRelevance) }
    },
    close: async () => abortController.abort(),
  }
}
