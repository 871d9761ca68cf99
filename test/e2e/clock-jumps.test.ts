import t from 'tap'
import { RUPTURE, startHost } from '../support/host.ts'
import { startLlmHost } from '../support/llm-host.ts'
import { createBatchScript } from '../support/model-server.ts'
import { createAgentsFile, startReceiver, waitForEmptyOutbox } from '../support/receiver.ts'
import { waitUntil } from '../support/wait-until.ts'

/** Sets `Date.now` of this process back by one hour until teardown. */
function setClockBack(t) {
  const { now } = Date
  Date.now = () => now() - 3_600_000
  t.teardown(() => (Date.now = now))
}

t.test("a run's retry is not delayed when the clock is set back", async (t) => {
  const { api, storage } = await startHost(t)
  storage.fail = { '/detections/summary': 503 }
  const { run_id, retry_at } = await api.run({ min_id: 0, max_id: 1 })
  t.ok(retry_at)
  storage.fail = {}
  setClockBack(t)
  await waitUntil(async () => (await api.get(`/agents/status/${run_id}`)).body.status === 'completed')
})

t.test('the redelivery of a rejected webhook is not delayed when the clock is set back', async (t) => {
  const receiver = await startReceiver(t, () => 422)
  const { api } = await startHost(t, { files: createAgentsFile({ webhooks: [{ url: receiver.url }] }) })
  await api.run()
  await waitUntil(async () => (await api.get('/outbox')).body[0].attempts > 0)
  setClockBack(t)
  receiver.answer = () => 204
  await t.resolves(waitForEmptyOutbox(api))
})

t.test("the backoff after a model's 503 is not extended when the clock is set back", async (t) => {
  const { api, model } = await startLlmHost(t)
  const defaultScript = createBatchScript()
  model.script = (body, index) => (index === 0 ? { status: 503 } : defaultScript(body))
  await api.run()
  setClockBack(t)
  t.equal((await api.run()).ticket.mode, 'llm')
})

t.test('retention keeps the newest run when the clock is set back', async (t) => {
  const { api } = await startHost(t, { settings: { MAX_RETAINED_RUNS: 4 } })
  for (let count = 0; count < 4; count++) await api.run()
  setClockBack(t)
  const { run_id } = await api.run(RUPTURE)
  await waitUntil(async () => (await api.get('/health')).body.run_count === 4)
  t.equal((await api.get(`/agents/results/${run_id}`)).status, 200)
})
