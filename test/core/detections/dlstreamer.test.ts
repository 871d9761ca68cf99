import t from 'tap'
import { readDetectionsFile } from '../../../core/detections/formats/detections-file.ts'
import { readDlStreamerMessage } from '../../../core/detections/formats/dlstreamer.ts'
import { LabelIndex } from '../../../core/detections/labels.ts'

const LABELS = new LabelIndex(['Rupture'])
const read = (message, frameNumber?) => readDlStreamerMessage(message, LABELS, frameNumber)
const box = { x: 4, y: 2, w: 8, h: 6 }
const region = { ...box, detection: { label: 'Rupture', label_id: 2, confidence: 0.9 }, roi_type: 'Rupture' }
const row = { label: 'Rupture', confidence: 0.9, x: 4, y: 2, width: 8, height: 6 }
const gvaMeta = [{ x: 4, y: 2, width: 8, height: 6, object_id: null, tensor: [region.detection] }]
const resolution = { width: 640, height: 360 }

t.test('each form of a frame gives the same row, once', async (t) => {
  const messages = {
    gvametaconvert: { objects: [region], resolution },
    'Pipeline Server': { metadata: { objects: [region], gva_meta: gvaMeta }, blob: '' },
    'gva_meta alone': { metadata: { gva_meta: gvaMeta } },
    'beside an area to search': { objects: [box, region] },
    'classified after detection': { objects: [{ kind: { label: 'deep', confidence: 0.4 }, ...region }] },
    'a classifier alone': { objects: [{ ...box, kind: { label: 'Rupture', confidence: 0.9, model: { name: 'm' } } }] },
    'a classification in gva_meta': {
      gva_meta: [
        {
          ...gvaMeta[0],
          tensor: [
            { name: 'detection', label: '', confidence: null, label_id: null },
            { name: 'kind', ...region.detection },
          ],
        },
      ],
    },
    'Geti annotations beside objects': {
      objects: [region],
      annotations: { objects: [{ label: 'Rupture', score: 0.9, bbox: [4, 2, 12, 8] }] },
    },
    'Geti predictions': {
      gva_meta: [],
      predictions: { annotations: [{ labels: [{ name: 'Rupture', probability: 0.9 }], shape: gvaMeta[0] }] },
    },
    regions: { metadata: { regions: [{ label: 'Rupture', confidence: 0.9, rect: box, tensors: [] }], messages: [] } },
    'a message beside regions': { metadata: { regions: [], messages: [{ objects: [region] }] } },
    'a classification of motion': {
      objects: [{ ...box, detection: { label: 'motion', confidence: 1 }, kind: region.detection }],
    },
    'label in roi_type': { objects: [{ ...region, detection: { confidence: 0.9 } }] },
  }
  for (const [form, message] of Object.entries(messages)) t.strictSame(read(message), [row], form)
})

t.test('a model without labels is read by its class numbers', async (t) => {
  const rows = read({ objects: [{ detection: { label: '', label_id: 0, confidence: 1 } }] })
  t.strictSame(rows, [{ label: '0', confidence: 1 }])
})

t.test("a message's own frame number wins, and a tracker's id is not a row's id", async (t) => {
  const rows = read({ metadata: { frame_id: 41, objects: [{ ...region, id: 3 }] } }, 7)
  t.strictSame(rows, [{ ...row, frame_id: 41, object_id: 3 }])
})

t.test('only a DL Streamer frame with known fields is read as having no detections', async (t) => {
  t.strictSame(read({ resolution, timestamp: 0 }), [])
  for (const other of [{}, { timestamp: 0, class: 'Rupture' }, { ...row, resolution }]) {
    t.equal(read(other), undefined)
  }
  t.throws(() => read({ objects: [{ name: 'Rupture', score: 0.9 }] }), /objects.0.label is missing/)
  t.throws(() => read({ metadata: { objects: {} } }), /metadata.objects must be a list/)
  t.strictSame(read({ metadata: { gva_meta: [], img_handle: 'a', caps: 'video/x-raw', pipeline: { name: 'p' } } }), [])
  t.throws(() => read({ resolution, tensors: [{ data: [0.9] }] }), /tensors is not a known field/)
})

t.test("gvametapublish's files are read in both formats, indented or not", async (t) => {
  const frames = [{ resolution }, { objects: [region], timestamp: 40 }]
  const lines = (indent) => frames.map((frame) => JSON.stringify(frame, null, indent)).join('\n')
  for (const text of [JSON.stringify(frames), lines(0), lines(4)]) {
    t.strictSame(readDetectionsFile(Buffer.from(text), 'out.json', LABELS), [{ ...row, frame_id: 1, timestamp: 40 }])
  }
})
