import * as fc from 'fast-check'
import t from 'tap'
import { readBatchMessage } from '../../../core/batches/batch-event.ts'
import { LabelIndex } from '../../../core/detections/labels.ts'
import { stringifyJson } from '../../../core/util/json.ts'

const valid = { run_id: 'r', status: 'completed', device: 'cam', start_id: 1, end_id: 2 }
function readBytes(bytes) {
  const { events, unusable } = readBatchMessage(bytes, new LabelIndex([]))
  return events[0] ?? { unusable }
}
const read = (event) => readBytes(Buffer.from(stringifyJson(event)))

t.test('no bytes make the reader throw', async (t) => {
  const property = fc.property(fc.uint8Array(), (bytes) => readBytes(bytes).unusable.length > 0)
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 500 }))
})

t.test('whatever a field holds, an event with an id gives a fault or a batch that can be read', async (t) => {
  const keys = ['schema_version', 'status', 'device', 'start_id', 'end_id', 'pipeline_status', 'error', 'detections']
  const property = fc.property(fc.constantFrom(...keys), fc.oneof(fc.jsonValue(), fc.bigInt()), (key, value) => {
    const { runId, batch, initialError } = read({ ...valid, [key]: value })
    return (
      runId === 'r' && (initialError ? initialError.message.length > 0 : batch.minId >= 0 && batch.minId <= batch.maxId)
    )
  })
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 2000 }))
})

t.test('a run id is counted in characters, after trimming', async (t) => {
  t.equal(read({ ...valid, run_id: ` ${'😀'.repeat(128)} ` }).runId, '😀'.repeat(128))
  t.match(read({ ...valid, run_id: 'x'.repeat(129) }), { unusable: /128/ })
})

t.test("Python's NaN and Infinity are null, and stay text in a text", async (t) => {
  const readWith = (more) => readBytes(Buffer.from(`${stringifyJson(valid).slice(0, -1)}, ${more}}`))
  const { batch, initialError } = readWith('"pipeline_status": {"avg_fps": NaN, "range": [-Infinity, Infinity]}')
  t.strictSame([initialError, batch.metadata.pipeline_status], [undefined, { avg_fps: null, range: [null, null] }])
  t.match(readWith('"detections": [{"label": "Rupture", "confidence": NaN}]').initialError.message, /confidence/)

  const texts = fc.string({ unit: fc.constantFrom('NaN', '-Infinity', '"', '\\', ' ', '\n') })
  const property = fc.property(texts, (text) => {
    const { pipeline_status } = readWith(`"pipeline_status": {"a": ${JSON.stringify(text)}, "b": NaN}`).batch.metadata
    return pipeline_status.a === text && pipeline_status.b === null
  })
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 500 }))
})
