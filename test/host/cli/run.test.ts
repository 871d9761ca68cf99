import { readdirSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import t from 'tap'
import { runAndon } from '../../support/cli.ts'
import { createRegistryFile } from '../../support/host.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'

const getSamplePath = (name) => fileURLToPath(new URL(`../../../defaults/samples/${name}`, import.meta.url))
// `directory` is also TMPDIR, so that a test can check that the command leaves no file.
const runBatch = (directory, args, env = {}) =>
  runAndon(['run', ...args], { cwd: directory, env: { TMPDIR: directory, ...env } })

t.test('andon run prints a ticket for a detections file, and leaves no file', async (t) => {
  const directory = createTempDirectory()
  const env = { DATA_DIR: 'data', OUTPUT_DIR: 'output' }
  const { code, stdout, stderr } = await runBatch(directory, [getSamplePath('simulated-line.csv')], env)
  t.same({ code, stderr }, { code: 0, stderr: '' })
  t.match(stdout, /^Run completed: 8 detections from .*simulated-line\.csv/)
  t.match(stdout, /Severity +CRITICAL/)
  t.match(stdout, /Ticket TICKET-\w+\n/)
  t.match(stdout, /\n +Rupture +0\.84 +0\.93 /)
  t.same(readdirSync(directory), [])
})

t.test('andon run treats several files as one batch, and --json preserves large ids', async (t) => {
  const directory = createTempDirectory({ 'a.csv': 'id;Label;Confidence\n1790000000123456789;Rupture;0,99' })
  const { code, stdout } = await runBatch(directory, ['a.csv', getSamplePath('simulated-dlstreamer.jsonl'), '--json'])
  t.equal(code, 0)
  t.match(JSON.parse(stdout).analysis, { total_detections: 4, by_class: [{ label: 'Rupture', count: 2 }] })
  t.match(stdout, '"id": 1790000000123456789')
})

t.test('andon run escapes terminal control characters in a label', async (t) => {
  const label = 'a\u001b[2J\u009b31m\r\nTicket forged\u202ez'
  const directory = createTempDirectory({ 'a.json': JSON.stringify([{ label, confidence: 0.9 }]), 'bad.csv': label })
  const [text, json, rejected] = await Promise.all(
    [['a.json'], ['a.json', '--json'], ['bad.csv']].map((args) => runBatch(directory, args)),
  )
  t.match(text.stdout, String.raw`a\u001b[2J\u009b31m\u000d\u000aTicket forged\u202ez`)
  t.equal(JSON.parse(json.stdout).analysis.by_class[0].label, label)
  t.match(rejected.stderr, 'bad.csv, line 1')
  t.notMatch(text.stdout + json.stdout + rejected.stderr, /[^\n -~]/)
})

t.test('andon run names an unreadable or invalid file, and starts no run', async (t) => {
  const directory = createTempDirectory({ 'bad.csv': 'label,confidence\nRupture,93', 'shifts/a.csv': '' })
  const expectedErrors = {
    'bad.csv': /^andon: bad\.csv, line 2: confidence/,
    'absent.csv': /^andon: absent\.csv cannot be read: no such file/,
    shifts: /^andon: shifts cannot be read: .*directory/,
  }
  for (const [file, stderr] of Object.entries(expectedErrors)) {
    t.match(await runBatch(directory, [getSamplePath('simulated-line.csv'), file]), { code: 1, stdout: /^$/, stderr })
  }
})

t.test('andon run reports a run that ends in error, and exits with 1', async (t) => {
  const configsDirectory = createTempDirectory({
    ...createRegistryFile([
      { name: 'analysis', module: './broken.js' },
      { name: 'ticketing', module: 'builtin:ticketing', depends_on: ['analysis'] },
    ]),
    'broken.js': 'export function run() { throw new Error("broken") }',
  })
  const { code, stdout } = await runBatch(createTempDirectory(), [getSamplePath('simulated-line.csv')], {
    USE_CASE_CONFIGS_DIR: configsDirectory,
  })
  t.equal(code, 1)
  t.match(stdout, /^Run error: /)
  t.match(stdout, /Errors\n +analysis +failed .*\n +ticketing +skipped/)
})
