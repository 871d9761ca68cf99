import { mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import * as fc from 'fast-check'
import t from 'tap'
import { splitIntoPassages } from '../../../core/questions/passages.ts'
import { COVERED_QUESTION, loadLabelledQuestions, startAskHost } from '../../support/questions.ts'
import { createAgentsFile } from '../../support/receiver.ts'
import { waitUntil } from '../../support/wait-until.ts'

async function startManualsHost(t, manuals) {
  const files = Object.fromEntries(Object.entries(manuals).map(([name, text]) => [`knowledge/${name}`, text]))
  const running = await startAskHost(t, { files: { ...createAgentsFile(), ...files } })
  return { ...running, directory: join(running.settings.USE_CASE_CONFIGS_DIR, 'knowledge') }
}

t.test('a question that the manuals cover returns the passage and its source, and is stored as a run', async (t) => {
  const { ask, api } = await startAskHost(t, { settings: { ROUTER_ENABLED: undefined } })
  const result = await ask(COVERED_QUESTION)
  const source = { file: 'cameras.md', heading: 'Cleaning the lens', line: 7, text: result.answer }
  t.has(result, {
    kb_resolved: true,
    escalate: false,
    sources: [source],
    router_decision: { reason: 'router disabled' },
  })
  t.match(result.answer, /^Stop the conveyor first.*every shift\.$/s)
  t.strictSame(await api.waitForResult(result.run_id), result)
  for (const query of ['What does E999 mean?', 'what is it', '???', '__proto__ constructor']) {
    const { status, kb_resolved, sources } = await ask(query)
    t.strictSame([status, kb_resolved, sources], ['completed', false, []], query)
  }
})

t.test('the accuracy figures in the docs match the results on the labelled questions', async (t) => {
  const { host } = await startAskHost(t)
  const docs = readFileSync('docs/questions.md', 'utf8')
  for (const dataset of ['tuning', 'held-out']) {
    const samples = await Promise.all(
      loadLabelledQuestions(dataset).map(async (label) => ({ label, result: await host.ask(label.query) })),
    )
    const [covered, uncovered] = [true, false].map((isCovered) =>
      samples.filter(({ label }) => Boolean(label.section) === isCovered),
    )
    const helpdeskSamples = samples.filter(({ label }) => label.domain === 'helpdesk')
    const formatScore = (subset, isCorrect) => `${subset.filter(isCorrect).length} of ${subset.length}`
    const isRoutedCorrectly = ({ label, result }) => result.router_decision.domain === label.domain
    const figures = [
      formatScore(samples, isRoutedCorrectly),
      formatScore(helpdeskSamples, isRoutedCorrectly),
      formatScore(covered, ({ label, result }) => result.sources[0]?.heading === label.section),
      formatScore(covered, ({ label, result }) => result.kb_resolved && result.sources[0].heading !== label.section),
      formatScore(uncovered, ({ result }) => !result.kb_resolved),
    ]
    t.equal(
      docs.split('\n').find((line) => line.startsWith(`| ${dataset} |`)),
      `| ${dataset} | ${figures.join(' | ')} |`,
    )
  }
})

t.test('adding, changing or removing a manual affects the next question', async (t) => {
  const { ask, directory } = await startManualsHost(t, {})
  const listSources = async () => (await ask('boiler pressure')).sources.map(({ file, text }) => `${file}: ${text}`)
  t.strictSame(await listSources(), [])
  mkdirSync(join(directory, 'plant'), { recursive: true })
  for (const bar of [3, 4]) {
    // Both texts have the same size, and the resolution of mtime may be as coarse as 10 ms.
    await sleep(20)
    writeFileSync(join(directory, 'plant/boiler.md'), `The pressure is ${bar} bar.`)
    t.strictSame(await listSources(), [`plant/boiler.md: The pressure is ${bar} bar.`])
  }
  rmSync(directory, { recursive: true })
  t.strictSame(await listSources(), [])
})

t.test('a changed manual is reindexed in a directory of 300 files', async (t) => {
  const { ask, directory } = await startManualsHost(
    t,
    Object.fromEntries(Array.from({ length: 300 }, (_, n) => [`${n}.txt`, `Part P${n + 100}.`])),
  )
  t.has(await ask('p-250'), { answer: 'Part P250.' })
  writeFileSync(join(directory, '150.txt'), 'P250 is withdrawn.')
  await t.resolves(waitUntil(async () => (await ask('P250')).answer === 'P250 is withdrawn.'))
})

t.test('in a large manual, a rare word neither hides the best passage nor is outweighed by common words', async (t) => {
  const filler = ['Pump.', 'Valve.', 'Seal.'].flatMap((text) => Array(600).fill(text))
  const { ask } = await startManualsHost(t, {
    'a.txt': [...filler, 'Pump valve seal.', ...Array(400).fill('Leak.'), 'Valve V77.'].join('\n\n'),
  })
  t.equal((await ask('pump valve seal leak')).answer, 'Pump valve seal.')
  t.equal((await ask('pump valve V77')).answer, 'Valve V77.')
})

t.test('the most relevant passage is found however many others repeat most of the question', async (t) => {
  const nearMatches = Array(200).fill('## Pump valve seal kit\n\nPump valve seal, pump valve seal.')
  const others = ['Leak.', 'Gauge.'].flatMap((text) => Array(300).fill(`## Other\n\n${text}`))
  const best = `The pump valve seal can leak. ${Array.from({ length: 150 }, (_, n) => `w${n}x`).join(' ')}.`
  const { ask } = await startManualsHost(t, { 'a.md': [...nearMatches, ...others, `## Notes\n\n${best}`].join('\n\n') })
  t.equal((await ask('pump valve seal leak')).answer, best)
})

t.test('a manual parses the same with any BOM, line ending or trailing whitespace', async (t) => {
  const text = '# Kühler\n\nKeep the café chiller at 4 °C.\n'
  const variants = {
    'clean.md': text,
    'BOM.MD': `\uFEFF${text}`,
    'crlf.txt': text.replaceAll('\n', '\r\n'),
    'cr.txt': text.replaceAll('\n', '\r'),
    'spaces.markdown': text.replaceAll('\n', '  \n'),
    'unended.md': text.trim().replace('Kühler', 'Kühler ##'),
  }
  const { ask, directory } = await startManualsHost(t, { 'keep.md': '' })
  for (const [file, content] of Object.entries(variants)) {
    writeFileSync(join(directory, file), content)
    const passage = { file, heading: 'Kühler', line: 3, text: 'Keep the café chiller at 4 °C.', relevance: 1 }
    t.strictSame((await ask('kuhler CAFE')).sources, [passage])
    rmSync(join(directory, file))
  }
})

t.test('a file that cannot be indexed is logged once, and other files remain searchable', async (t) => {
  const manuals = {
    'good.md': 'Oil the hinge.',
    'scan.pdf': '%PDF',
    'windows.txt': Buffer.from('Hinge at 4 °C', 'latin1'),
    'huge.md': 'x'.repeat(17 * 2 ** 20),
    '.good.md.swp': '',
  }
  const { ask, directory, logs } = await startManualsHost(t, manuals)
  symlinkSync(directory, join(directory, 'loop'))
  symlinkSync('absent', join(directory, 'broken.md'))
  for (const query of ['hinge', 'oil'])
    t.strictSame(
      (await ask(query)).sources.map(({ file }) => file),
      ['good.md'],
    )
  const warnings = logs.flatMap(({ directory: path, msg }) => (path ? msg : [])).toSorted((a, b) => a.localeCompare(b))
  t.match(warnings, [
    /^broken.md.*ENOENT/,
    /^huge.md.*larger than 16 MiB/,
    /^scan.pdf.*only .md and .txt/,
    /^windows.txt.*not UTF-8/,
  ])
  t.equal(warnings.length, 4)
})

t.test('passages are split at headings, but not within a code block or after an introductory line', async (t) => {
  const splitSource = (source) =>
    Array.from(splitIntoPassages('a.md', source), ({ heading, line, text }) => [heading, line, text])
  t.strictSame(splitSource('---\ntitle: x\n---\nOne\n===\nA.\n\nB.\n## Two\n```sh\n# no heading\n\nls\n```'), [
    ['One', 6, 'A.\n\nB.'],
    ['Two', 10, '```sh\n# no heading\n\nls\n```'],
  ])
  t.strictSame(splitSource('To drain it:\n\nOpen the tap.\n\nWear gloves.'), [
    ['', 1, 'To drain it:\n\nOpen the tap.'],
    ['', 5, 'Wear gloves.'],
  ])
})

t.test('splitting into passages loses no text, and no passage exceeds the length limit', async (t) => {
  const piece = fc.constantFrom('word ', 'End. ', '\n', '\n\n', '\n```\n', '😀', 'y'.repeat(700), 'more '.repeat(90))
  const removeWhitespace = (text) => text.replaceAll(/\s/g, '')
  const property = fc.property(fc.array(piece, { maxLength: 60, size: 'max' }), (pieces) => {
    const texts = Array.from(splitIntoPassages('a.txt', pieces.join('')), ({ text }) => text)
    return (
      removeWhitespace(texts.join('')) === removeWhitespace(pieces.join('')) &&
      texts.every((text) => text.length <= 1502 && text.isWellFormed())
    )
  })
  await t.resolves(fc.assert(property, { seed: 8 }))
})
