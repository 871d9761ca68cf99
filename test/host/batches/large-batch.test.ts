import t from 'tap'
import { startHost } from '../../support/host.ts'

// Over 4 MiB of JSON, with ties in confidence and an id that a number would round.
const rows = Array.from({ length: 50_000 }, (_, index) => ({
  id: index === 7 ? 2n ** 62n + 1n : index,
  label: index % 5 === 0 ? 'Rupture' : 'Obstacle',
  confidence: 0.5 + ((index * 7919) % 500) / 1000,
  note: 'x'.repeat(40),
}))
rows[7].confidence = 1
const mostConfident = rows.toSorted((a, b) => b.confidence - a.confidence).slice(0, 500)
const by_class = [
  { label: 'Obstacle', count: 40_000 },
  { label: 'Rupture', count: 10_000 },
]

t.test('a batch of over 4 MiB keeps every row, their order, and ids above 2^53', async (t) => {
  const { api } = await startHost(t, { rows })
  const inline = await api.run({ device: 'cam', detections: rows })
  t.strictSame(inline.analysis.by_class, by_class)
  t.strictSame(inline.analysis.high_confidence, mostConfident)

  const { analysis } = await api.run({})
  t.strictSame(analysis.by_class, by_class)
  t.strictSame(analysis.high_confidence[0], rows[7])
})

t.test('truncated JSON of over 4 MiB, in a request or from storage, is an error that names the cause', async (t) => {
  const { api, storage } = await startHost(t)
  const truncatedList = `[${'{"label":"Rupture","confidence":0.9},'.repeat(150_000)}`
  const { status, body } = await api.post('/agents/run', `{"detections":${truncatedList}`)
  t.equal(status, 422)
  t.match(body.detail[0].msg, /is not usable JSON: Unexpected end/)

  storage.intercept = (_request, response) => response.end(truncatedList)
  t.match((await api.run({})).errors[0], {
    type: 'StorageContractError',
    message: /not usable JSON: line 1: this list is never closed/,
  })
})
