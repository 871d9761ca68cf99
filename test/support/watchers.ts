import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { createTempDirectory } from './temp-directory.ts'
import { waitUntil } from './wait-until.ts'

export const FAST_WATCH_SETTINGS = { WATCH_INTERVAL_SECONDS: 0.05, WATCH_SETTLE_SECONDS: 0.1 }

/** A model script that reads the session's first file and reports its text. */
export function replyWithFileReport({ messages }) {
  const lastMessage = messages.at(-1)
  if (lastMessage.role === 'tool') return `Report: ${lastMessage.content}`
  const [name] = JSON.parse(lastMessage.content.split('The session: ')[1]).files
  return { calls: [{ name: 'read_session_file', arguments: { name } }] }
}

export const getWatcher = async (api, id) =>
  (await api.get('/api/watched-directories')).body.directories.find((candidate) => candidate.id === id)

/** Adds a watcher. `path` and `output_path` default to new temporary directories. */
export async function addWatcher(api, fields = {}) {
  const request = {
    name: 'inbox',
    path: createTempDirectory(),
    output_path: join(createTempDirectory(), 'reports'),
    prompt: 'Report on it',
    ...fields,
  }
  const { status, body: watcher, text } = await api.post('/api/watched-directories', request)
  if (status !== 201) throw new Error(text)
  const listReportNames = () => readdirSync(watcher.output_path).filter((name) => name.endsWith('.andon-report.md'))
  return {
    ...watcher,
    route: `/api/watched-directories/${watcher.id}`,
    /** Waits for at least `count` reports, and returns the sorted texts of all reports. */
    async waitForReports(count) {
      await waitUntil(() => listReportNames().length >= count, 240_000)
      return listReportNames()
        .map((name) => readFileSync(join(watcher.output_path, name), 'utf8').trimEnd())
        .toSorted()
    },
  }
}
