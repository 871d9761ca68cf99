import { linkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { scanDirectory } from '../../host/goals/watchers/scan.ts'
import {
  createLabelledCall,
  getToolResults,
  READ_TOOL,
  replyWithCalls,
  scriptTurns,
  startGoalHost,
} from '../support/goals.ts'
import { createMcpConfigFile } from '../support/mcp-servers.ts'
import { startServer } from '../support/plugins.ts'
import { createTempDirectory } from '../support/temp-directory.ts'
import { startToolHost } from '../support/tool-host.ts'
import { waitUntil } from '../support/wait-until.ts'
import { addWatcher } from '../support/watchers.ts'
import { checkAccepted, createRange, createSchema, MIB, slowTestOptions, testLimit } from './harness.ts'

const createTool = (name, inputSchema = {}) => ({ name, inputSchema, annotations: { readOnlyHint: true } })

/** Returns an MCP server's response line. A tool call's `bytes` or `characters` argument sets its size. */
function createResponseLine({ id, method, params }, tools) {
  const results = {
    initialize: { ...params, capabilities: { tools: {} }, serverInfo: { name: 'sized', version: '1' } },
    'tools/list': { tools },
    'tools/call': { content: [{ type: 'text', text: 'Whole'.padEnd(params?.arguments?.characters, '.') }] },
  }
  const text = JSON.stringify({ jsonrpc: '2.0', id, result: results[method] ?? {} })
  return id === undefined ? '' : `${text.padEnd((params?.arguments?.bytes ?? 0) - 1)}\n`
}

async function createHttpServerConfig(t, tools) {
  const server = await startServer(t, ({ method }, response) => {
    if (method !== 'POST') return response.writeHead(405).end()
    const responseLine = createResponseLine(JSON.parse(server.requests.at(-1).body), tools)
    return response.writeHead(responseLine ? 200 : 202, { 'content-type': 'application/json' }).end(responseLine)
  })
  return { url: server.url }
}

function createStdioServerConfig(_t, tools) {
  const program = `require('readline').createInterface(process.stdin).on('line', (line) =>
    process.stdout.write((${createResponseLine.toString()})(JSON.parse(line), ${JSON.stringify(tools)})))`
  return { command: process.execPath, args: [join(createTempDirectory({ 'server.cjs': program }), 'server.cjs')] }
}

async function checkToolListing(t, tools) {
  const { waitForServerStatus } = await startToolHost(t, {
    files: createMcpConfigFile({ a: await createHttpServerConfig(t, tools) }),
  })
  const state = await waitForServerStatus('a', 'connected')
  return state.tools.length === tools.length || `${state.tools.length} kept. ${state.skipped_tools}`
}

async function startWithServers(t, count) {
  const entry = await createHttpServerConfig(t, [createTool('a')])
  const files = createMcpConfigFile(Object.fromEntries(createRange(count).map((index) => [`s${index}`, entry])))
  return { ...(await startToolHost(t, { files })), entry }
}

testLimit(t, 'MCP servers in the file', 100, /over 100 servers/, async (size, t) => {
  let warning
  process.once('warning', ({ message }) => (warning = message))
  const { api } = await startWithServers(t, size)
  return waitUntil(async () => {
    const { servers, error } = (await api.get('/api/mcp-servers')).body
    return error ?? warning ?? servers.filter(({ status }) => status === 'connected').length === size
  })
})
testLimit(t, 'MCP servers with an added one', 100, /^409 .*100 servers/, async (size, t) => {
  const { api, entry } = await startWithServers(t, size - 1)
  return checkAccepted(await api.post('/api/mcp-servers', { name: 'added', ...entry }))
})
testLimit(t, "a server's tools", 1000, /^1000 kept.*too many/, (size, t) =>
  checkToolListing(
    t,
    createRange(size).map((index) => createTool(`t${index}`)),
  ),
)
testLimit(t, "characters of a tool's schema", 65_536, /^0 kept.*65536/, (size, t) =>
  checkToolListing(t, [createTool('a', createSchema(size))]),
)
for (const [name, createServerConfig] of Object.entries({
  HTTP: createHttpServerConfig,
  stdio: createStdioServerConfig,
})) {
  testLimit(t, `bytes of an MCP message over ${name}`, 32 * MIB, /over 32 MiB/, async (bytes, t) => {
    const { goals } = await startToolHost(t, {
      files: createMcpConfigFile({ a: await createServerConfig(t, [createTool('sized')]) }),
    })
    const [{ result }] = await goals.run(['a__sized', { bytes }])
    return result === 'Whole' || result
  })
}

const SKILL = '---\nname: a\ndescription: A skill\n---\nDo it.'

testLimit(t, 'skills, with the shipped one', 100, /over 100 skills/, async (size, t) => {
  const files = Object.fromEntries(createRange(size - 1).map((index) => [`skills/s${index}/SKILL.md`, SKILL]))
  const { skills, skipped_skills } = (await (await startToolHost(t, { files })).api.get('/api/skills')).body
  return skills.length === size || skipped_skills.join()
})
testLimit(t, "bytes of a skill's file", MIB, /larger than 1 MiB/, async (size, t) => {
  const files = { 'skills/a/SKILL.md': SKILL, 'skills/a/long.md': 'End'.padStart(size) }
  const { goals } = await startToolHost(t, { files })
  const [{ result }] = await goals.run(['read_skill_file', { skill: 'a', path: 'long.md', offset: size - 3 }])
  return result === 'End' || result
})

testLimit(t, 'tool calls in a turn', 64, /^0 made.*more than 64/, async (size, t) => {
  const turn = replyWithCalls(...createRange(size).map((index) => createLabelledCall(READ_TOOL, `l${index}`)))
  const { admin, executedCalls } = await startGoalHost(t, scriptTurns(turn, 'Done.'), {
    settings: { LLM_CONTEXT_TOKENS: 200_000 },
  })
  const { error } = await admin.runGoal()
  return executedCalls.length === size || `${executedCalls.length} made. ${error}`
})

testLimit(t, "characters of a tool's result", 32_000, /cut; 32001 characters/, async (size, t) => {
  const settings = { LLM_CONTEXT_TOKENS: 200_000 }
  const { goals, model } = await startToolHost(t, {
    files: createMcpConfigFile({ a: await createHttpServerConfig(t, [createTool('sized')]) }),
    settings,
  })
  await goals.run(['a__sized', { characters: size }])
  const [result] = getToolResults(model.requests.at(-1))
  return result === 'Whole'.padEnd(size, '.') || result.slice(-100)
})
testLimit(t, 'limit of list_runs', 1000, /1000/, async (limit, t) => {
  const [{ status, result }] = await (await startToolHost(t)).goals.run(['list_runs', { limit }])
  return status === 'ok' || result
})

t.test('the number of watched directories is limited', async (t) => {
  const { api } = await startToolHost(t)
  for (const index of createRange(99)) await addWatcher(api, { name: `w${index}` })
  await testLimit(t, 'watchers', 100, /100 watched directories/, (size) =>
    addWatcher(api, { name: `w${size}` }).then(() => true),
  )
})

t.test('the number of entries in a watched directory is limited', slowTestOptions, async (t) => {
  const path = createTempDirectory()
  let count = 0
  await testLimit(t, 'entries', 100_000, /over 100000 files/, async (size) => {
    // Hard links are faster to create than files, but their number per file is limited.
    for (; count < size; count++) {
      if (count % 1000 === 0) writeFileSync(join(path, `${count}`), 'a')
      else linkSync(join(path, `${count - (count % 1000)}`), join(path, `${count}`))
    }
    return (await scanDirectory({ id: 'inbox', path }, [])).files.length === size
  })
})
