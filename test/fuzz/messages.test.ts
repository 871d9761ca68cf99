import assert from 'node:assert/strict'
import * as fc from 'fast-check'
import t from 'tap'
import { readBatchMessage } from '../../core/batches/batch-event.ts'
import { computeFingerprint } from '../../core/batches/fingerprint.ts'
import { readDetectorMessage } from '../../core/detections/sources.ts'
import { readDetectionsFile } from '../../core/detections/formats/detections-file.ts'
import { LabelIndex } from '../../core/detections/labels.ts'
import { parseJson, stringifyJson } from '../../core/util/json.ts'
import { assertProperty, mutateDocument, mutateValues } from './mutations.ts'

const LABELS = new LabelIndex(['Rupture'])
const ROW = { id: 1790000000123456789n, label: 'Rupture', confidence: 0.93 }
const REGION = { detection: { label: 'Rupture', label_id: 1, confidence: 0.9 }, x: 1, y: 2, w: 3, h: 4, id: 5 }
const FRAME = { objects: [REGION, REGION], resolution: { width: 8, height: 8 }, timestamp: 1790000000123456789n }
const AFTER = { id: '1.5-a', camera: 'cam', label: 'Rupture', top_score: 0.9, score: 0.8, box: [1, 2, 3, 4] }

/** Asserts that `rows` are valid after a JSON round trip, as after a restart. */
function assertRows(rows) {
  for (const { label, confidence } of parseJson(stringifyJson(rows))) {
    assert.equal(typeof label, 'string')
    assert.ok(typeof confidence === 'number' && confidence >= 0 && confidence <= 1)
  }
}

t.test('a long integer does not change how the rest of a JSON document is parsed', async (t) => {
  const readWith = (parse, text) => {
    try {
      return JSON.stringify(parse(text).slice(1), (_key, value) => (typeof value === 'bigint' ? Number(value) : value))
    } catch (error) {
      return error.name
    }
  }
  const property = fc.property(mutateDocument({ rows: [{ label: 'a\n', confidence: 0.5 }], more: {} }), (json) => {
    const text = `[12345678901234567890,${json}]`
    assert.equal(readWith(parseJson, text), readWith(JSON.parse, text))
  })
  await assertProperty(t, 3000, property)
})

t.test('a mutated event is rejected, has an initial error, or is a batch that can be stored', async (t) => {
  const valid = { run_id: 'r', status: 'completed', device: 'cam', start_id: 1, end_id: 2, detections: [ROW, ROW] }
  const property = fc.property(
    mutateDocument({ ...valid, pipeline_status: { state: 'done' }, error: null }),
    (text) => {
      const {
        events: [event],
        unusable,
      } = readBatchMessage(Buffer.from(text), LABELS)
      if (!event) return assert.ok(unusable)
      assert.equal(Buffer.from(event.runId).toString(), event.runId)
      assert.ok(computeFingerprint(event))
      if (event.initialError) return assert.ok(event.initialError.message)
      const { rows, minId, maxId, device } = event.batch
      assert.ok(device.length > 0 && (rows || (minId >= 0 && minId < maxId)))
      assertRows(rows ?? [])
    },
  )
  await assertProperty(t, 3000, property)
})

for (const [format, valid] of [
  ['rows', { device: 'cam', detections: [ROW, ROW] }],
  ['rows', [ROW, { Label: 'Rupture', Confidence: '93%' }]],
  ['dlstreamer', FRAME],
  ['dlstreamer', { metadata: { img_handle: 'a', gva_meta: [{ x: 1, tensor: [REGION.detection] }] } }],
  ['Geti', { annotations: { objects: [{ label: 'a', score: 0.9, bbox: [1, 2, 3, 4] }] }, gva_meta: [] }],
  ['Pipeline Server', { metadata: { regions: [{ label: 'a', rect: { x: 1 }, tensors: [ROW] }], messages: [FRAME] } }],
  ['frigate', { type: 'new', after: { ...AFTER, false_positive: false, entered_zones: ['belt'] } }],
] as const) {
  t.test(`a mutated ${format} message gives valid rows, or is rejected as invalid input`, async (t) => {
    const property = fc.property(mutateDocument(valid), (text) => {
      let groups
      try {
        groups = readDetectorMessage(Buffer.from(text), { topic: 'topic' }, LABELS)
      } catch (error) {
        return assert.match(error.name, /^(InvalidInput|SyntaxError)$/, error)
      }
      for (const { device, rows } of groups) {
        assert.ok(device.length > 0 && device.length <= 512)
        assertRows(rows)
      }
    })
    await assertProperty(t, 1500, property)
  })
}

t.test('a box coordinate that is not a number loses no detection', async (t) => {
  const readRows = (message) =>
    readDetectorMessage(Buffer.from(JSON.stringify(message)), { topic: 'a' }, LABELS)[0].rows
  for (const value of [{ toString: null }, null, [], '', 'left']) {
    const box = [1, value, 3, 4]
    const geti = { annotations: { objects: [{ label: 'Rupture', score: 0.9, bbox: box }] } }
    const regions = [{ label: 'Rupture', rect: { x: value } }]
    const server = { metadata: { regions, messages: [{ objects: regions }] } }
    for (const message of [geti, server, { after: { ...AFTER, box } }]) {
      t.strictSame(
        readRows(message).map(({ label, y }) => [label, y]),
        [['Rupture', undefined]],
        JSON.stringify(message),
      )
    }
  }
})

t.test('a mutated detections file gives valid rows, or an error with the line number', async (t) => {
  const records = fc.oneof(...[FRAME, [FRAME], ROW, [ROW, ROW], { detections: [ROW] }].map(mutateValues))
  const property = fc.property(fc.array(records, { minLength: 1, maxLength: 2 }), (lines) => {
    let rows
    try {
      rows = readDetectionsFile(Buffer.from(lines.join('\n')), 'a.json', LABELS)
    } catch (error) {
      return assert.match(`${error.name}: ${error.message}`, /^InvalidInput: a\.json, line [12]: /, error)
    }
    assertRows(rows)
  })
  await assertProperty(t, 3000, property)
})
