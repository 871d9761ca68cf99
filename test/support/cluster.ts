import { createTestSettings, startHost } from './host.ts'
import { newDatabase } from './postgres.ts'
import { createTempDirectory } from './temp-directory.ts'

/** Creates a database, and returns the settings that all hosts of one cluster share. */
export async function createClusterSettings(t, { settings, ...options } = {}) {
  const DATABASE_URL = settings?.DATABASE_URL ?? (await newDatabase())
  return (
    await createTestSettings(t, { ...options, settings: { API_TOKEN: 'admin-token', ...settings, DATABASE_URL } })
  ).settings
}

/** Starts another cluster host in this process, with its own data directory. */
export const joinCluster = (t, settings, modules?) =>
  startHost(t, { settings: { ...settings, DATA_DIR: createTempDirectory() }, modules })

/** Returns whether the latest entry of `logs` for the task `name` reports this host as its leader. */
export function isLeader(logs, name) {
  return /became the leader/.test(logs.findLast(({ task }) => task === name)?.msg)
}

/** Parses the JSON log lines of a process from `spawnHost`. */
export const parseLogs = ({ output }) =>
  output.stderr
    .split('\n')
    .slice(0, -1)
    .filter((line) => line[0] === '{')
    .map((line) => JSON.parse(line))
