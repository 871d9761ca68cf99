import assert from 'node:assert/strict'
import { mkdirSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { startModelServer } from '../../support/model-server.ts'
import { measureLatency } from '../harness/measure.ts'
import type { Suite } from '../harness/suite.ts'

const CALL_COUNT = 16
const FILE_COUNT = 200
const OLD_FILE_COUNT = 10_000
const SERVER = join(import.meta.dirname, '../../../node_modules/@modelcontextprotocol/server-everything/dist/index.js')

async function startHost(directory: string, script) {
  const { createHost } = await import('../../../host/index.ts')
  const model = await startModelServer({ teardown() {} }, script)
  const baseSettings = {
    PORT: 0,
    MQTT_DISABLED: true,
    LOG_LEVEL: 'warn',
    API_TOKEN: 'bench',
    LLM_CONTEXT_TOKENS: 32_000,
  }
  const watchSettings = { WATCH_INTERVAL_SECONDS: 0.05, WATCH_SETTLE_SECONDS: 0 }
  const host = await createHost({
    settings: { ...model.env, ...baseSettings, ...watchSettings, DATA_DIR: join(directory, 'data') },
  })
  const { url } = await host.listen()
  async function request(path, body?) {
    const init = body && { method: 'POST', body: JSON.stringify(body) }
    const response = await fetch(url + path, { ...init, headers: { authorization: 'Bearer bench' } })
    assert.ok(response.ok)
    return response.json()
  }
  return { request, close: () => host.close().then(() => model.stop()) }
}

const createToolCallTarget = (name, args) => async (directory) => {
  const calls = Array.from({ length: CALL_COUNT }, () => ({ name, arguments: args }))
  const { request, close } = await startHost(directory, ({ messages }) =>
    messages.at(-1).role === 'tool' ? 'Done' : { calls },
  )
  await request('/api/mcp-servers', { name: 'all', command: process.execPath, args: [SERVER] })
  async function runGoal() {
    const { run_id } = await request('/api/process-query', { query: 'Call' })
    let result
    while (!(result = await request(`/agents/results/${run_id}`)).outcome) await sleep(2)
    assert.equal(result.execution_history.filter(({ status }) => status === 'ok').length, CALL_COUNT)
  }
  return { measure: async () => ({ 'ms/call': (await measureLatency(runGoal, 20)) / CALL_COUNT }), close }
}

const createWatcherTarget = (oldFileCount) => async (directory) => {
  const [path, output_path] = [join(directory, 'inbox'), join(directory, 'reports')]
  mkdirSync(path)
  for (let index = 0; index < oldFileCount; index++) writeFileSync(join(path, `old-${index}`), 'old')
  const { request, close } = await startHost(directory, ['A report'])
  await request('/api/watched-directories', { name: 'inbox', path, output_path, prompt: 'Report' })
  let fileCount = 0
  async function addFiles() {
    for (const last = fileCount + FILE_COUNT; fileCount < last; fileCount++)
      writeFileSync(join(path, `new-${fileCount}`), 'new')
    while (readdirSync(output_path).filter((name) => name.endsWith('.md')).length < fileCount) await sleep(50)
  }
  return { measure: async () => ({ 'files/s': (1000 * FILE_COUNT) / (await measureLatency(addFiles, 1)) }), close }
}

export default {
  description: `through REST, with a scripted model: goals of ${CALL_COUNT} tool calls, and ${FILE_COUNT} new files until each has its report`,
  targets: {
    'Built-in tool': createToolCallTarget('list_session_files', {}),
    'MCP tool on stdio': createToolCallTarget('all__echo', { message: 'Hello' }),
    'Empty directory': createWatcherTarget(0),
    'Directory of 10,000': createWatcherTarget(OLD_FILE_COUNT),
  },
  ratios: [
    { metric: 'ms/call', numerator: 'MCP tool on stdio', denominator: 'Built-in tool' },
    { metric: 'files/s', numerator: 'Directory of 10,000', denominator: 'Empty directory' },
  ],
  rounds: 3,
} satisfies Suite
