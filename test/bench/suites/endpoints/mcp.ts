import assert from 'node:assert/strict'
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import { createRandomBatch } from './history.ts'

const CALL_COUNT = 5

export async function timeTools({ scope, url, admin, stopwatch }) {
  const client = new Client({ name: 'bench', version: '1' })
  await client.connect(new StreamableHTTPClientTransport(new URL('/mcp', url)))
  scope.teardown(() => client.close())
  const argumentFactories = {
    get_run: async () => ({ run_id: (await admin.run(createRandomBatch())).run_id }),
    list_runs: () => ({}),
    start_run: () => ({ ...createRandomBatch(), wait: true }),
  }
  for (let count = 0; count < CALL_COUNT; count++) {
    const { tools } = await stopwatch.time('MCP tools/list', () => client.listTools())
    for (const { name } of tools) {
      const args = (await argumentFactories[name]?.()) ?? { detections: createRandomBatch().detections }
      const result = await stopwatch.time(`MCP ${name}`, () => client.callTool({ name, arguments: args }))
      assert.ok(!result.isError, `${name} returned ${JSON.stringify(result.content)}`)
    }
  }
}
