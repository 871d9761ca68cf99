import t from 'tap'
import { createRunId } from '../../../host/batches/batches.ts'

t.test('run ids are distinct UUIDs, and consecutive ids share a prefix', async (t) => {
  const ids = Array.from({ length: 640 }, createRunId)
  t.equal(new Set(ids).size, 640)
  t.ok(ids.every((id) => /^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/.test(id)))
  t.ok(new Set(ids.map((id) => id.slice(0, 3))).size <= 10)
  t.ok(new Set(ids.map((id) => id.slice(0, 8))).size > 630, 'the first eight digits are distinct')
})
