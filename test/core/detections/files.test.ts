import { readFileSync } from 'node:fs'
import * as fc from 'fast-check'
import t from 'tap'
import { checkFileSize, readDetectionsFile } from '../../../core/detections/formats/detections-file.ts'
import { LabelIndex } from '../../../core/detections/labels.ts'
import { stringifyJson } from '../../../core/util/json.ts'
import { LIMITS } from '../../../core/util/limits.ts'

const read = (text, name = 'batch') => readDetectionsFile(Buffer.from(text), name, new LabelIndex([]))
const ROWS = [
  { label: 'Rupture', confidence: 0.93, frame_id: 7 },
  { label: 'Obstacle', confidence: 0.57, frame_id: 8 },
]
const [FIRST, SECOND] = ROWS.map((row) => JSON.stringify(row))

t.test('a detections file gives the same rows in every supported format', async (t) => {
  const files = {
    'JSON array': `[${FIRST},${SECOND}]`,
    'indented array with a BOM': `\uFEFF${JSON.stringify(ROWS, null, 2)}`,
    'request body': JSON.stringify({ device: 'cam', detections: ROWS }),
    'JSON Lines with CRLF and empty lines': `${FIRST}\r\n\r\n${SECOND}\r\n`,
    'joined arrays': `[${FIRST}]\n[]\n[${SECOND},]`,
    'capital keys, numbers as text': `{"Label":" Rupture","CONFIDENCE":"0.93","Frame ID":7}\n${SECOND}`,
    CSV: 'label,confidence,frame_id\nRupture,0.93,7\nObstacle,0.57,8',
    'German spreadsheet': '\uFEFFsep=;\r\nLabel;Confidence;Frame ID\r\nRupture;0,93;7\r\n;;\r\nObstacle;0,57;8\r\n',
    'title, tabs and percentages':
      '[Shift 2] 5" pipes\n\nframe-id\tLABEL\tconfidence\n7\tRupture\t93%\n8\tObstacle\t57 %',
    'quotes, padding and CR': '"label", "confidence", "frame_id",\r"Rupture", "0,93", 7,\r Obstacle , 5.7E-1, 8,,\r',
    'an index column without a name': ',label,confidence,frame_id\n0,Rupture,0.93,7\n1,Obstacle,.57,8',
    'aligned with spaces': ' label     confidence frame_id\n"Rupture" 0.93       7\nObstacle  0.57       8 ',
    'NaN and a trailing NUL': `${FIRST}\n{"detections":[${SECOND}],"fps":NaN}\0`,
    'joined tables': 'label|confidence|frame_id\nRupture|0.93|7\nframe_id|label|confidence\n8|Obstacle|0.57',
  }
  for (const [form, text] of Object.entries(files)) t.strictSame(read(text), ROWS, form)
})

t.test('an empty list or a header alone is a batch without detections', async (t) => {
  for (const text of ['[]', '{"detections":[]}', 'label,confidence\n']) t.strictSame(read(text), [], text)
})

t.test('a cell becomes a number only where that loses nothing', async (t) => {
  const [row] = read('label;confidence;id;serial;rounded;x;y;note\n7;1;1790000000123456789;007;1.79E+18;12,5;1,234;')
  const kept = { serial: '007', rounded: '1.79E+18', y: '1,234' }
  t.strictSame(row, { label: '7', confidence: 1, id: 1790000000123456789n, x: 12.5, ...kept })
})

t.test('quoted box coordinates are converted to numbers', async (t) => {
  t.strictSame(read('{"label":"a","confidence":1,"x":"704"}'), [{ label: 'a', confidence: 1, x: 704 }])
})

t.test('a file error names the file, the line and the correction', async (t) => {
  const header = 'Title\nlabel,confidence\nRupture,0.9\n'
  const cases = [
    [`${header}Rupture,93`, /^batch, line 4: confidence must be .* 0 to 1, not "93"; .* % sign$/],
    [`${header}"Two\r\nlines",0.5\r\nRupture,n/a`, /^batch, line 6: confidence .* not "n\/a"/],
    [`${header}Rupture,0,93`, /^batch, line 4: this row has more cells .*; quote/],
    [`${header}Total,0.9`, /^batch, line 4: "Total" looks like a row of totals/],
    [`${header}Total,`, /^batch, line 4: confidence is missing/],
    [`${header}"Rupture,0.9\nRupture,0.9\n`, /^batch, line 4: a quote is out of place or not closed/],
    [`${header}5" crack,0.9\n`, /^batch, line 4: a quote is out of place/],
    [`${header}${'x'.repeat(2 ** 20 + 2)},0.9`, /^batch, line 4: this row is longer than 1 MiB/],
    ['label,confidence,Label\na,1,b', /^batch, line 1: two columns are named "label"; rename/],
    ['\nclass,score\nRupture,0.9', /^batch, line 2: found "class,score", and no header .* rename/],
    [`${FIRST}\n{"label":"a"}`, /^batch, line 2: confidence is missing/],
    [`[${FIRST},{"label":[],"confidence":1}]`, /^batch, line 1: in record 2, label must be text/],
    [`{"detections":[${FIRST},4]}`, /^batch, line 1: detections.1 must be an object/],
    [`${FIRST}\n{"label":"Rup\n${SECOND}`, /^batch, line 2: a quote is not closed/],
    [`${FIRST}\n{"label":"a",\n${SECOND}`, /^batch, line 2: this record is never closed; .* truncated/],
    [`[${FIRST},\n${SECOND}`, /^batch, line 1: this list is never closed/],
    [`${FIRST}\nPipeline stopped`, /^batch, line 2: found "Pipeline stopped" where a JSON object should begin/],
    ['{\n"label":"a",\n"confidence" 1}', /^batch, line 3: this is not valid JSON/],
    [`{"a":${'['.repeat(64)}`, /^batch, line 1: this record nests deeper than 64/],
    [' \n', /^batch is empty/],
    [Buffer.from('label,confidence\nRiß,1', 'latin1'), /^batch is not UTF-8 text; save it as UTF-8/],
  ]
  for (const [text, message] of cases) t.throws(() => read(text), { name: 'InvalidInput', message })
})

t.test('the row and size limits of a detections file are exact', async (t) => {
  const createLines = (count) => '{"label":"a","confidence":1}\n'.repeat(count)
  t.equal(read(createLines(LIMITS.detectionsPerRun)).length, LIMITS.detectionsPerRun)
  t.throws(() => read(createLines(LIMITS.detectionsPerRun + 1)), {
    name: 'TooManyDetections',
    message: /500000 .* split/,
  })
  t.doesNotThrow(() => checkFileSize(LIMITS.detectionsBytes, 'batch'))
  t.throws(
    () => readDetectionsFile(new Uint8Array(LIMITS.detectionsBytes + 1), 'batch', new LabelIndex([])),
    /more than 256 MiB/,
  )
})

t.test('the bundled sample files are valid', async (t) => {
  const readSample = (name) => read(readFileSync(new URL(`../../../defaults/samples/${name}`, import.meta.url)))
  t.equal(readSample('simulated-line.csv').length, 8)
  t.equal(readSample('simulated-dlstreamer.jsonl').length, 3)
})

const anyRows = fc.array(
  fc.record(
    {
      label: fc
        .string({ unit: fc.constantFrom(...'aß裂 ,;|\t\n"\\{}[]1'.split('')), maxLength: 8 })
        .map((text) => `a${text}z`),
      confidence: fc.double({ min: 0, max: 1, noNaN: true }),
      id: fc.oneof(fc.nat(), fc.bigInt({ min: 2n ** 53n, max: 2n ** 100n })),
    },
    { noNullPrototype: true },
  ),
  { minLength: 1, maxLength: 6 },
)
const tables = [',', ';', '\t', '|'].map((separator) => (rows) => {
  const line = ({ label, confidence, id }) => [`"${label.replaceAll('"', '""')}"`, confidence, id].join(separator)
  return [['label', 'confidence', 'id'].join(separator), ...rows.map(line)].join('\r\n')
})
const documents = [stringifyJson, (rows) => stringifyJson({ detections: rows }, 2)]
const anyWriter = fc.constantFrom(...tables, ...documents, (rows) => rows.map((row) => stringifyJson(row)).join('\n'))
const SEEDED = { seed: 1, numRuns: 1000 }

t.test('arbitrary rows round-trip through every file format', async (t) => {
  const property = fc.property(anyRows, anyWriter, (rows, write) => {
    return stringifyJson(read(write(rows))) === stringifyJson(rows)
  })
  await t.resolves(fc.assert(property, SEEDED))
})

t.test('a truncated JSON document is never read as a smaller batch', async (t) => {
  const property = fc.property(anyRows, fc.constantFrom(...documents), fc.nat(), (rows, write, cut) => {
    const text = write(rows)
    try {
      return !read(text.slice(0, cut % text.length))
    } catch (error) {
      return error.name === 'InvalidInput'
    }
  })
  await t.resolves(fc.assert(property, SEEDED))
})

t.test('a corrupted file gives valid rows or an error with a line number', async (t) => {
  const damage = fc.constantFrom('', ...'"\\,;\n{}[]:-e'.split(''))
  const property = fc.property(anyRows, anyWriter, fc.nat(), damage, (rows, write, position, character) => {
    const text = write(rows)
    const at = position % text.length
    try {
      const parsedRows = read(text.slice(0, at) + character + text.slice(at + 1))
      return parsedRows.every(({ label, confidence }) => label.length > 0 && confidence >= 0 && confidence <= 1)
    } catch (error) {
      return error.name === 'InvalidInput' && /^batch, line [1-9]\d*: /.test(error.message)
    }
  })
  await t.resolves(fc.assert(property, SEEDED))
})
