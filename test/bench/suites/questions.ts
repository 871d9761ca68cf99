import assert from 'node:assert/strict'
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { measureLatency } from '../harness/measure.ts'
import type { Suite } from '../harness/suite.ts'

const PASSAGES_PER_FILE = 100
const WORDS_PER_PASSAGE = 60
const VOCABULARY_SIZE = 20_000

/** Generates simulated words that follow Zipf's law, without the 30 most frequent, which stand for stop words. */
function createWordGenerator() {
  let seed = 1
  const random = () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647
  const toWord = (rank) =>
    `z${[...rank.toString(20)].map((digit) => 'bcdfghjklmnpqrtvwxzo'[parseInt(digit, 20)]).join('a')}k`
  return (count, rankFraction = 1) =>
    Array.from({ length: count }, () => toWord(Math.floor(30 * (VOCABULARY_SIZE / 30) ** (random() * rankFraction))))
}

/** Each question is six words of one passage, and must find it. Its time includes storing the run. */
const createTarget = (count: number, overHttp: boolean) => async (directory: string) => {
  const { createHost } = await import('../../../host/index.ts')
  const generateWords = createWordGenerator()
  const passages = Array.from({ length: count }, () => generateWords(WORDS_PER_PASSAGE))
  const writeManual = (file, suffix = '') => {
    const filePassages = passages.slice(file * PASSAGES_PER_FILE, (file + 1) * PASSAGES_PER_FILE)
    const sections = filePassages.map((text) => `## ${text.slice(0, 3).join(' ')}\n\n${text.join(' ')}.\n\n`)
    writeFileSync(join(directory, 'knowledge', `${file}.md`), sections.join('') + suffix)
  }
  mkdirSync(join(directory, 'knowledge'))
  for (let file = 0; file < count / PASSAGES_PER_FILE; file++) writeManual(file)
  writeFileSync(join(directory, 'agents.yaml'), 'use_case_id: bench')
  const paths = { DATA_DIR: join(directory, 'data'), USE_CASE_CONFIGS_DIR: directory }
  const host = await createHost({ settings: { ...paths, PORT: 0, MQTT_DISABLED: true, LOG_LEVEL: 'warn' } })
  const { url } = await host.listen()
  const post = async (query) =>
    (await fetch(`${url}/agents/ask`, { method: 'POST', body: JSON.stringify({ query }) })).json()
  const ask = overHttp ? post : (query) => host.ask(query)
  const firstQuestionMs = await measureLatency(() => ask('anything'), 1)
  const commonWords = generateWords(8, 0.04).join(' ')
  let questionCount = 0

  async function askQuestion() {
    const passage = passages[(++questionCount * 7919) % count]
    const { sources } = await ask(`How do I ${passage.slice(20, 26).join(' ')}?`)
    assert.ok(sources.some(({ text }) => text === `${passage.join(' ')}.`))
  }
  async function editAndAsk() {
    writeManual(0, `## Edit\n\nCode E${++questionCount} is new.`)
    assert.equal((await ask(`What does E${questionCount} mean?`)).answer, `Code E${questionCount} is new.`)
  }
  return {
    measure: async () => ({
      'question, ms': await measureLatency(askQuestion, 200),
      'of common words, ms': await measureLatency(() => ask(commonWords), 20),
      'after an edit, ms': await measureLatency(editAndAsk, 5),
      'first, with indexing, ms': firstQuestionMs,
    }),
    close: () => host.close(),
  }
}

export default {
  description: 'the time of a question without a model; the target is 20 ms over 10,000 passages',
  targets: {
    '100 passages': createTarget(100, false),
    '10,000 passages': createTarget(10_000, false),
    '10,000 passages, HTTP': createTarget(10_000, true),
  },
  ratios: [{ metric: 'question, ms', numerator: '10,000 passages', denominator: '100 passages' }],
} satisfies Suite
