import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { parseJson, stringifyJson } from '../../../core/util/json.ts'
import { startHost } from '../../support/host.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

const readOutputFile = (directory, name) => parseJson(readFileSync(join(directory, `${name}.json`), 'utf8'))

t.test("each agent's output file is updated from the store, also at shutdown", async (t) => {
  const OUTPUT_DIR = createTempDirectory()
  const { api, host } = await startHost(t, { settings: { OUTPUT_DIR } })
  const first = await api.run()
  const hasRun = (name) =>
    readdirSync(OUTPUT_DIR).includes(`${name}.json`) && readOutputFile(OUTPUT_DIR, name).runs[first.run_id]
  await waitUntil(() => ['policy', 'ticket'].every(hasRun))
  t.strictSame(readOutputFile(OUTPUT_DIR, 'policy'), (await api.get('/agents/outputs/policy')).body)

  const second = await api.run({ detections: [] })
  await host.close()
  t.strictSame(readdirSync(OUTPUT_DIR), ['analysis.json', 'evidence.json', 'policy.json', 'ticket.json'])
  t.strictSame(readOutputFile(OUTPUT_DIR, 'ticket').runs[second.run_id].output, second.ticket)
  t.strictSame(readOutputFile(OUTPUT_DIR, 'evidence').runs[second.run_id].output, {})
})

t.test("AQH's output files are imported once, and a copy is kept", async (t) => {
  const completed_at = Math.floor(Date.now() / 1000) - 60
  const [min_id, max_id] = [1790000000123456789n, 1790000000123456799n]
  const batch_metadata = { device: 'cam', start_id: min_id, end_id: max_id }
  const record = {
    run_id: 'line/1',
    run_status: 'completed',
    source: 'mqtt',
    min_id,
    max_id,
    completed_at,
    batch_metadata,
    errors: [],
    run_errors: [],
  }
  const serializeFile = (agent, output) =>
    stringifyJson({ schema_version: '1.0', agent, runs: { 'line/1': { ...record, output } } }, 2)
  const files = {
    'ticket.json': serializeFile('ticket', { ticket_id: 'T-1' }),
    'custom.json': serializeFile('custom', { n: 1 }),
    'notes.json': '[1]',
  }
  const OUTPUT_DIR = createTempDirectory(files)

  const first = await startHost(t, { settings: { OUTPUT_DIR } })
  await first.host.close()
  const { api } = await startHost(t, { settings: first.settings })
  t.match(await api.waitForResult('line/1'), {
    status: 'completed',
    ticket: { ticket_id: 'T-1' },
    extra_agents: { custom: { n: 1 } },
  })
  t.hasStrict(readOutputFile(OUTPUT_DIR, 'ticket').runs['line/1'], record)
  t.equal((await api.get('/health')).body.run_count, 1)
  const copies = readdirSync(OUTPUT_DIR).filter((name) => name.startsWith('ticket.json.imported'))
  t.strictSame(
    copies.map((name) => readFileSync(join(OUTPUT_DIR, name), 'utf8')),
    [files['ticket.json']],
  )
  t.strictSame(readOutputFile(OUTPUT_DIR, 'notes'), [1])
})

t.test('a damaged or missing output file is rewritten from the store', async (t) => {
  const OUTPUT_DIR = createTempDirectory()
  const first = await startHost(t, { settings: { OUTPUT_DIR } })
  await first.api.run()
  await first.host.close()
  const expected = ['ticket', 'policy'].map((name) => readOutputFile(OUTPUT_DIR, name))
  writeFileSync(join(OUTPUT_DIR, 'ticket.json'), readFileSync(join(OUTPUT_DIR, 'ticket.json')).subarray(0, 200))
  rmSync(join(OUTPUT_DIR, 'policy.json'))

  const { host, logs } = await startHost(t, { settings: first.settings })
  await host.close()
  t.strictSame(
    ['ticket', 'policy'].map((name) => readOutputFile(OUTPUT_DIR, name)),
    expected,
  )
  t.equal(readdirSync(OUTPUT_DIR).filter((name) => name.startsWith('ticket.json.damaged')).length, 1)
  t.ok(logs.some(({ msg }) => msg.includes('ticket.json is damaged')))
})
