import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { Client } from '@modelcontextprotocol/client'
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio'
import { CLI_PATH, runAndon, startNode } from '../../../support/cli.ts'
import { createPluginPackage } from '../../../support/plugins.ts'
import { COVERED_QUESTION } from '../../../support/questions.ts'
import { createTempDirectory } from '../../../support/temp-directory.ts'
import { createGoalQuery, createRandomBatch } from './history.ts'

const EXCLUDED_COMMANDS = {
  'andon migrate': 'It copies every row once per store, so its cost is proportional to the history',
}

/** Returns the leaf commands that `--help` lists under `words`. */
async function listCommands(words: string[]): Promise<string[]> {
  const [, listing = ''] = (await runAndon([...words, '--help'])).stdout.split('\nCommands:\n')
  const commands = []
  for (const [, name, argumentSyntax] of listing.matchAll(/^ {2}(?!help)([a-z-]+)( [[<])?/gm)) {
    const subcommands = argumentSyntax ? [] : await listCommands([...words, name])
    commands.push(...(subcommands.length > 0 ? subcommands : [['andon', ...words, name].join(' ')]))
  }
  return commands
}

let commandList: Promise<string[]> | undefined

/** Times each command from spawn to exit, while the host runs. The caller times `andon serve`. */
export async function timeCommands({ url, env: { DATA_DIR, API_TOKEN }, stopwatch }) {
  const env = { DATA_DIR, API_TOKEN, PORT: new URL(url).port }
  const cwd = createTempDirectory({ 'batch.json': JSON.stringify(createRandomBatch().detections) })
  const run = (command: string, args: string[] = [], extraEnv = {}) =>
    stopwatch.time(`andon ${command}`, async () => {
      const { child, exited } = startNode([CLI_PATH, ...command.split(' '), ...args], {
        env: { ...env, ...extraEnv },
        cwd,
      })
      child.stdin.on('error', () => {}).end('correct horse')
      const { code, stderr } = await exited
      assert.equal(code, 0, `andon ${command}: ${stderr}`)
    })

  for (const command of ['--version', 'check']) await run(command)
  await run('run', ['batch.json'])
  await run('demo --batches 1', [], { PORT: 0, MQTT_PORT: 0 })
  await run('ask', [COVERED_QUESTION])
  await run('goal', [createGoalQuery(['list_runs', {}])])
  await run('backup', ['backup.tar.gz'])
  await run('restore', ['backup.tar.gz'], { DATA_DIR: 'restored' })
  const username = randomUUID()
  for (const step of ['add', 'password', 'remove']) await run(`user ${step}`, [username])
  await run('user list')
  for (const step of ['new', 'test', 'pack']) await run(`plugin ${step}`, ['drift'])
  await run('plugin add', ['./drift', '--yes'])
  await run('plugin add', [
    createPluginPackage('drift', 'export const run = () => ({})', { version: '9.0.0' }),
    '--yes',
  ])
  await run('plugin list')
  for (const step of ['rollback', 'remove']) await run(`plugin ${step}`, ['drift'])

  const client = new Client({ name: 'bench', version: '1' })
  await stopwatch.time('andon mcp', async () => {
    await client.connect(new StdioClientTransport({ command: process.execPath, args: [CLI_PATH, 'mcp'], env }))
    assert.ok((await client.listTools()).tools.length > 0)
  })
  await client.close()
  stopwatch.requireAll(await (commandList ??= listCommands([])), EXCLUDED_COMMANDS)
}
