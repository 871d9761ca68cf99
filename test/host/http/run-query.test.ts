import t from 'tap'
import { createApiClient, startHost } from '../../support/host.ts'

t.test('bounds in the URL start no run over all history', async (t) => {
  const api = createApiClient((await startHost(t)).url)
  for (const key of ['min_id', 'max_id', 'start_id', 'end_id']) {
    t.match(await api.post(`/agents/run?${key}=0`, {}), {
      status: 422,
      body: { detail: [{ loc: ['query', key], msg: /in a JSON body/ }] },
    })
  }
  t.same((await api.get('/agents/runs')).body, [])
})

t.test('wait may be written as Python writes it', async (t) => {
  const api = createApiClient((await startHost(t)).url)
  t.match(await api.post('/agents/run?wait=True', { detections: [] }), { status: 200, body: { status: 'completed' } })
  t.match(await api.post('/agents/run?wait=False', { detections: [] }), { status: 202 })
})
