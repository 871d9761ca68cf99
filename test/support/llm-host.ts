import { BATCH_FORMAT } from '../../core/batches/batch-run.ts'
import { createDatabase } from '../../host/cluster/database.ts'
import { startHost } from './host.ts'
import { createBatchScript, startModelServer } from './model-server.ts'
import { createTempDirectory } from './temp-directory.ts'

export const BUILTINS = [
  { name: 'policy', module: 'builtin:policy' },
  { name: 'analysis', module: 'builtin:analysis' },
  { name: 'evidence', module: 'builtin:evidence' },
  { name: 'ticketing', module: 'builtin:ticketing', depends_on: ['policy', 'analysis'] },
]

/** Starts a host in LLM mode, with `replies` for `createBatchScript`. With `files`, the use case is `test`. */
export async function startLlmHost(t, { replies, prompts = '[SYSTEM]\nBe brief.', settings, ...options } = {}) {
  const model = await startModelServer(t, createBatchScript(replies))
  const USE_CASE_PROMPTS_DIR = options.files && createTempDirectory({ 'test.txt': prompts })
  const running = await startHost(t, { ...options, settings: { ...model.env, USE_CASE_PROMPTS_DIR, ...settings } })
  return {
    ...running,
    model,
    /** Closes the host, and reads the run's journal from its store. */
    getJournal: async ({ run_id }) => {
      await running.host.close()
      const store = await createDatabase(running.settings).openStore()
      t.teardown(() => store.close())
      store.runs.registerFormat('batch', BATCH_FORMAT)
      return store.runs.getJournal(await store.runs.find(run_id))
    },
  }
}
