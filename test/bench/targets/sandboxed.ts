import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { startAndon } from './andon.ts'
import { GRAPH, createTrivialOutput } from './workload.ts'

/** Returns the resident MiB of each sandbox process that this process has spawned. */
export function measureSandboxMemory(): number[] {
  const lines = execFileSync('ps', ['-A', '-ww', '-o', 'ppid=,rss=,args='], { encoding: 'utf8' }).split('\n')
  const children = lines.map((line) => line.trim().split(/\s+/)).filter(([parent]) => Number(parent) === process.pid)
  return children.filter((fields) => fields.includes('--allow-addons')).map(([, kibibytes]) => Number(kibibytes) / 1024)
}

/** Starts a sandbox whose plugin returns its 1 KB `agentConfig`. */
export async function startEcho(directory: string, fresh = false) {
  const { runBuildTask } = await import('../../../plugins/install/builder.ts')
  const { Sandbox } = await import('../../../plugins/sandbox/sandbox.ts')
  const { testContext } = await import('../../../plugins/sdk/index.ts')
  writeFileSync(join(directory, 'echo.js'), 'export const run = ({ agentConfig }) => agentConfig')
  const sandbox = new Sandbox({
    label: 'echo',
    program: (await runBuildTask('buildFile', { directory, entry: 'echo.js' })).program,
    freshContext: fresh,
  })
  const rows = Array.from({ length: 22 }, (_, id) => ({ id, label: 'Rupture', confidence: 0.931 }))
  const context = testContext()
  let callCount = 0
  async function call() {
    const agentConfig = { call: ++callCount, rows }
    const output = await sandbox.run({ ...context, agentConfig, signal: new AbortController().signal })
    assert.ok(output.call === agentConfig.call && output.rows.length === rows.length)
  }
  return { call, close: () => sandbox.close() }
}

/** The graph, with its ticketing agent in the sandbox. */
export function startSandboxedGraph(directory: string) {
  const body = `(${String(createTrivialOutput)})(runId, Object.values(upstreamResults))`
  writeFileSync(join(directory, 'ticketing.js'), `export const run = ({ runId, upstreamResults }) => ${body}`)
  const agent_registry = Object.entries(GRAPH).map(([name, depends_on]) => {
    return { name, module: name === 'ticketing' ? './ticketing.js' : 'trivial', depends_on }
  })
  const path = join(directory, 'sandboxed.yaml')
  writeFileSync(path, JSON.stringify({ use_case_id: 'bench', agent_registry }))
  return startAndon(directory, { AGENTS_CONFIG_PATH: path, USE_CASE_CONFIGS_DIR: directory })
}

/** Creates a host that has loaded `count` installed plugins and has executed no run. */
export async function startIdlePlugins(directory: string, count: number) {
  const { createHost } = await import('../../../host/index.ts')
  const { openInstallation } = await import('../../../host/plugins/installation.ts')
  const settings = { DATA_DIR: join(directory, 'data'), LOG_LEVEL: 'warn' }
  for (let index = 0; index < count; index++) {
    const name = `idle${index}`
    const andon = { apiVersion: 1, agent: name, entry: 'index.js' }
    mkdirSync(join(directory, name))
    writeFileSync(join(directory, name, 'package.json'), JSON.stringify({ name, version: '1.0.0', andon }))
    writeFileSync(join(directory, name, 'index.js'), 'export const run = () => ({})')
    await openInstallation(settings).installer.add(join(directory, name), { approve() {} })
  }
  return createHost({ settings })
}
