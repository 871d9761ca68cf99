import t from 'tap'
import { splitIntoPassages } from '../../../core/questions/passages.ts'
import { startAskHost } from '../../support/questions.ts'
import { createAgentsFile } from '../../support/receiver.ts'

const splitLines = (...lines) =>
  Array.from(splitIntoPassages('a.md', lines.join('\n')), ({ heading, line, text }) => [heading, line, text])

t.test('a line above a separator is text, not the heading of an empty section', async (t) => {
  t.strictSame(splitLines('## Priming', 'Open the nipple.', '---', '## Gland', 'Tighten to 40 Nm', '---', ''), [
    ['Priming', 2, 'Open the nipple.'],
    ['Gland', 5, 'Tighten to 40 Nm'],
  ])
  t.strictSame(splitLines('Open the nipple.', '------', 'Pull the impeller.', '------', 'Grease it.'), [
    ['', 1, 'Open the nipple.'],
    ['', 3, 'Pull the impeller.'],
    ['', 5, 'Grease it.'],
  ])
  t.strictSame(splitLines('F1 jam', '---', 'F2 leak', '---'), [['', 1, 'F1 jam\n\nF2 leak']])
})

t.test('a heading may be underlined with tildes, or have both an overline and an underline', async (t) => {
  t.strictSame(splitLines('=====', 'Pump', '=====', 'Read this.', '', 'Priming', '~~~~~~~', 'Open it.'), [
    ['Pump', 4, 'Read this.'],
    ['Priming', 8, 'Open it.'],
  ])
})

t.test('only a matching fence ends a code block, and inline code starts none', async (t) => {
  t.strictSame(splitLines('# A', '```prime``` starts it.', '# B', '````', '```', '# C', '~~~', '````', '# D', 'End.'), [
    ['A', 2, '```prime``` starts it.'],
    ['B', 4, '````\n```\n# C\n~~~\n````'],
    ['D', 10, 'End.'],
  ])
})

t.test('HTML comments and base64 images are excluded from passages', async (t) => {
  t.strictSame(splitLines('<!--', '# Gland', '60 Nm.', '-->', '# Gland', '<!-- checked --> 40 Nm.'), [
    ['Gland', 6, '40 Nm.'],
  ])
  for (const source of ['```xml\n<!-- the port -->\n```', '<!-- never closed\nOpen it.'])
    t.strictSame(splitLines(source), [['', 1, source]])
  t.strictSame(splitLines('# Gland', `![seal](data:image/png;base64,${'iVBOR/+0'.repeat(900)}=)`, '40 Nm.'), [
    ['Gland', 2, '![seal]()\n40 Nm.'],
  ])
})

t.test("each passage of a long table repeats the table's header", async (t) => {
  const header = ['| Bolt | Dry (Nm) | Oiled (Nm) |', '| --- | --: | --: |']
  const rows = Array.from({ length: 300 }, (_, n) => `| M${n} | ${n * 5} | ${n * 4} |`)
  const parts = splitLines(...header, ...rows).map(([, , text]) => text)
  t.ok(parts.length > 2 && parts.every((text) => text.length <= 1500))
  for (const text of parts) t.strictSame(text.split('\n').slice(0, 2), header)
  t.strictSame(
    parts.flatMap((text) => text.split('\n').slice(2)),
    rows,
  )
})

t.test('a question about an undocumented error number does not match another error', async (t) => {
  const manual = 'Error 12: The gripper is jammed.\n\nError 13: The vacuum is lost.'
  const { ask } = await startAskHost(t, { files: { ...createAgentsFile(), 'knowledge/errors.txt': manual } })
  t.has(await ask('What is error 13?'), { kb_resolved: true, answer: 'Error 13: The vacuum is lost.' })
  t.has(await ask('What is error 17?'), { kb_resolved: false, escalate: true })
  t.has(await ask('Gripper 4 is jammed'), { kb_resolved: true, answer: 'Error 12: The gripper is jammed.' })
})
