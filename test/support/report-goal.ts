import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { runAndon } from './cli.ts'
import { ADMIN_TOKEN, createToolCall, getToolResults, replyAchieved, replyWithCalls, scriptTurns } from './goals.ts'
import { createTestSettings, RUPTURE } from './host.ts'
import { createMcpConfigFile, createReferenceServerConfig } from './mcp-servers.ts'
import { startModelServer } from './model-server.ts'
import { createDirectory, createPluginPackage } from './plugins.ts'
import { createAgentsFile, startReceiver } from './receiver.ts'

// The plugin calls the model, so that a test can observe and block each of its runs.
const TREND_SOURCE = `export async function run({ llm }) {
  return { trend: await llm.complete({ prompt: 'Trend?' }), sandboxed: typeof process === 'undefined' }
}`
const createNotifySource = (url) => `export async function run({ fetch }) {
  return { sent: (await fetch('${url}', { method: 'POST' })).ok }
}`

export const REPORT_TOOLS = ['list_runs', 'run_trend_agent', 'run_notify_agent', 'files__write_file']

/**
 * Creates settings for a host whose model lists the latest runs, calls a read-only plugin and one that posts to
 * `receiver`, and writes a report with the reference filesystem server. `intercept(step)` may replace the model's
 * reply.
 */
export async function setUpReportGoal(t) {
  const directory = createDirectory()
  const path = join(directory, 'report.md')
  const receiver = await startReceiver(t)
  const goalScript = scriptTurns(
    replyWithCalls(createToolCall('list_runs', { limit: 5 })),
    replyWithCalls(createToolCall('run_trend_agent', RUPTURE)),
    replyWithCalls(createToolCall('run_notify_agent', RUPTURE)),
    (body) => replyWithCalls(createToolCall('files__write_file', { path, content: getToolResults(body).join('\n') })),
    replyAchieved('The report is written.'),
  )
  const model = await startModelServer(t, (body) => {
    const step = body.tools ? `turn ${getToolResults(body).length + 1}` : 'trend'
    setup.steps.push(step)
    return setup.intercept(step) ?? (body.tools ? goalScript(body) : 'rising')
  })
  const { settings } = await createTestSettings(t, {
    files: {
      ...createAgentsFile({ use_case_id: 'pipeline-defect-detection' }),
      ...createMcpConfigFile({ files: createReferenceServerConfig('filesystem', [directory]) }),
    },
    settings: { ...model.env, API_TOKEN: ADMIN_TOKEN, LLM_CONTEXT_TOKENS: 16_384 },
  })
  const plugins = [
    createPluginPackage('trend', TREND_SOURCE, { andon: { permissions: { llm: true } } }),
    createPluginPackage('notify', createNotifySource(receiver.url), {
      andon: { permissions: { http: [new URL(receiver.url).host] } },
    }),
  ]
  const { DATA_DIR, DATABASE_URL } = settings
  for (const plugin of plugins) {
    const { code, stderr } = await runAndon(['plugin', 'add', plugin, '--yes'], { env: { DATA_DIR, DATABASE_URL } })
    if (code !== 0) throw new Error(stderr)
  }
  const setup = {
    settings,
    model,
    receiver,
    steps: [],
    intercept: (_step): unknown => undefined,
    readReport: () => (existsSync(path) ? readFileSync(path, 'utf8') : undefined),
  }
  return setup
}
