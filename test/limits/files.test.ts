import t from 'tap'
import { readDetectionsFile } from '../../core/detections/formats/detections-file.ts'
import { LabelIndex } from '../../core/detections/labels.ts'
import { runAndon } from '../support/cli.ts'
import { createRegistryFile, startHost } from '../support/host.ts'
import { createAgentsFile } from '../support/receiver.ts'
import { createTempDirectory } from '../support/temp-directory.ts'
import { checkCompleted, createNestedJson, MIB, ROW, slowTestOptions, testLimit } from './harness.ts'

const hasOneRow = (text) => readDetectionsFile(Buffer.from(text), 'batch', new LabelIndex([])).length === 1
const HEADER = 'label,confidence'
const createRecord = (json) => `{"label":"a","confidence":1,"more":${json}}`

testLimit(
  t,
  'bytes of a detections file',
  256 * MIB,
  /more than 256 MiB/,
  (size) => hasOneRow(ROW.padEnd(size)),
  slowTestOptions,
)
testLimit(t, 'levels of a JSON record', 64, /deeper than 64/, (size) =>
  hasOneRow(createRecord(createNestedJson(size - 1))),
)
testLimit(
  t,
  'values of a JSON record, after its first',
  16e6,
  /more than 16000000/,
  (size) => hasOneRow(createRecord(`[${'0,'.repeat(size - 2)}0]`)),
  slowTestOptions,
)
testLimit(
  t,
  'rows of a table',
  1_048_576,
  /more than 1048576/,
  (size) => hasOneRow(`${HEADER}\n${',\n'.repeat(size - 2)}a,1`),
  slowTestOptions,
)
testLimit(t, 'columns of a table', 16_384, /16384 columns/, (size) => {
  const names = Array.from({ length: size - 2 }, (_, index) => `,c${index}`).join('')
  return hasOneRow(`${HEADER}${names}\na,1${',1'.repeat(size - 2)}`)
})
testLimit(t, "bytes in a row's cells, after the first", MIB, /longer than 1 MiB/, (size) =>
  hasOneRow(`${HEADER},note\na,1,${'x'.repeat(size - 1)}`),
)
testLimit(t, 'lines up to the header', 100, /no header/, (size) =>
  hasOneRow(`${'Title\n'.repeat(size - 1)}${HEADER}\na,1`),
)

testLimit(
  t,
  'detections in the files of a run',
  500_000,
  /500000/,
  async (size) => {
    const createCsv = (count) => `${HEADER}\n${'a,1\n'.repeat(count)}`
    const cwd = createTempDirectory({ 'a.csv': createCsv(250_000), 'b.csv': createCsv(size - 250_000) })
    const { code, stdout, stderr } = await runAndon(['run', 'a.csv', 'b.csv', '--json'], { cwd })
    return code === 0 ? JSON.parse(stdout).analysis.total_detections === size : stderr
  },
  slowTestOptions,
)

const runWithFiles = async (t, files) => checkCompleted(await (await startHost(t, { files })).api.run())
const createAgentEntry = (name) => ({ name, module: 'builtin:policy' })
const createSource = (overrides) => ({ topic: 'a', format: 'rows', ...overrides })

testLimit(t, 'bytes of agents.yaml', MIB, /larger than 1 MiB/, (size, t) =>
  runWithFiles(t, { 'agents.yaml': 'use_case_id: a #'.padEnd(size) }),
)
testLimit(t, 'bytes of policy_fallback.json', MIB, /larger than 1 MiB/, (size, t) =>
  runWithFiles(t, { ...createAgentsFile(), 'policy_fallback.json': '{}'.padEnd(size) }),
)
testLimit(
  t,
  'agents',
  1000,
  /more than 1000/,
  (size, t) =>
    runWithFiles(t, createRegistryFile(Array.from({ length: size }, (_, index) => createAgentEntry(`a${index}`)))),
  slowTestOptions,
)
testLimit(t, "characters of an agent's name", 64, /64/, (size, t) =>
  runWithFiles(t, createRegistryFile([createAgentEntry('a'.repeat(size))])),
)
testLimit(t, 'window_seconds', 86_400, /86400/, (size, t) =>
  runWithFiles(t, createAgentsFile({ sources: [createSource({ window_seconds: size })] })),
)

t.test('a deeply nested configuration file is rejected with its name', async (t) => {
  for (const opening of ['[', '- ', '{a: ']) {
    const files = { 'agents.yaml': opening.repeat(20_000) }
    await t.rejects(startHost(t, { files }), { name: 'ConfigError', message: /agents\.yaml: it nests deeper than 64/ })
  }
})
