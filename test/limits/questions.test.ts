import t from 'tap'
import { startAskHost } from '../support/questions.ts'
import { createAgentsFile } from '../support/receiver.ts'
import { checkAccepted, createRange, MIB, slowTestOptions, testLimit } from './harness.ts'

const PASSAGE = 'Oil the hinge.'

/** Returns true if `query` finds `PASSAGE` and indexing skipped nothing, or else the error or warning. */
async function searchManuals(t, manuals, query = 'hinge') {
  const files = Object.fromEntries(manuals.map((text, index) => [`knowledge/${index}.md`, text]))
  const { ask, logs } = await startAskHost(t, {
    files: { ...createAgentsFile(), ...files },
    settings: { ROUTER_ENABLED: false, KB_RELEVANCE_FLOOR: 0.001 },
  })
  const { sources, error } = await ask(query)
  return logs.find(({ directory }) => directory)?.msg ?? error ?? (sources[0]?.text === PASSAGE || 'not found')
}

testLimit(t, 'characters of a question', 4000, /^422 .*4000/, async (size, t) =>
  checkAccepted(await (await startAskHost(t)).api.post('/agents/ask', { query: 'ä'.repeat(size) })),
)
testLimit(t, 'words of a question', 32, /not found/, (size, t) =>
  searchManuals(t, [PASSAGE], [...createRange(size - 1).map((index) => `w${index}`), 'hinge'].join(' ')),
)
testLimit(
  t,
  'bytes of a manual',
  16 * MIB,
  /larger than 16 MiB/,
  (size, t) => searchManuals(t, [`\n\n${PASSAGE}`.padStart(size)]),
  slowTestOptions,
)
testLimit(
  t,
  'manuals',
  10_000,
  /more than 10000 files/,
  (size, t) => searchManuals(t, [...Array(size - 1).fill('Other'), PASSAGE]),
  slowTestOptions,
)
testLimit(
  t,
  'passages',
  100_000,
  /more than 100000/,
  (size, t) => searchManuals(t, ['Other.\n\n'.repeat(size - 1) + PASSAGE]),
  slowTestOptions,
)
