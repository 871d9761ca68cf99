import t from 'tap'
import { startGoalHost } from '../../support/goals.ts'

t.test('a reply that the server aborted fails the goal', async (t) => {
  const { admin, model } = await startGoalHost(t, [])
  for (const finish_reason of ['abort', 'aborted', 'error', 'model_length', 'insufficient_system_resource']) {
    model.script = [{ content: 'It is safe to restart the line', finish_reason }]
    const error = `The model's reply was broken off by the server (${finish_reason})`
    t.hasStrict(await admin.runGoal(), { outcome: 'failed', answer: null, error })
  }
})

t.test('the error message of a server is reported for any body format, with the API key redacted', async (t) => {
  const { admin, model } = await startGoalHost(t, [], { settings: { LLM_API_KEY: 'sk-12345' } })
  const message = 'sk-12345 is not valid'
  for (const body of [
    [{ error: { message } }],
    { object: 'error', message },
    { detail: message },
    { error: message },
  ]) {
    model.script = [{ status: 400, raw: JSON.stringify(body) }]
    t.match((await admin.runGoal()).error, /^The model server answered 400 .*\*\*\* is not valid/)
  }
})
