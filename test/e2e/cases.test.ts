import { readdirSync, readFileSync } from 'node:fs'
import t from 'tap'
import { startHost } from '../support/host.ts'

const casesDirectory = new URL('../fixtures/cases/', import.meta.url)

/** Returns `actual` with only the keys of `expected`, recursively. An expected `{}` keeps all keys. */
function pickExpectedKeys(actual, expected) {
  if (Array.isArray(actual)) return actual.map((item, index) => pickExpectedKeys(item, expected?.[index]))
  if (!actual || !expected || typeof expected !== 'object' || Object.keys(expected).length === 0) return actual
  return Object.fromEntries(Object.keys(expected).map((key) => [key, pickExpectedKeys(actual[key], expected[key])]))
}

for (const name of readdirSync(casesDirectory)) {
  const { env, storage, agents_yaml, policy_fallback, detections, request, expected } = JSON.parse(
    readFileSync(new URL(name, casesDirectory), 'utf8'),
  )
  t.test(name, async (t) => {
    const files = { 'agents.yaml': agents_yaml, 'policy_fallback.json': JSON.stringify(policy_fallback) }
    const running = await startHost(t, { settings: env, files, rows: detections })
    Object.assign(running.storage, { fail: storage.fail ?? {}, shape: storage.summary_shape })

    const accepted = await running.api.post('/agents/run', request)
    t.equal(accepted.status, 202)
    t.strictSame(pickExpectedKeys(await running.api.waitForResult(accepted.body.run_id), expected), expected)
  })
}
