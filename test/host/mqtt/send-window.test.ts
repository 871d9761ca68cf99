import { setImmediate as nextTurn } from 'node:timers/promises'
import t from 'tap'
import { MemoryQueue } from '../../../host/engine/memory-queue.ts'
import { SendWindow } from '../../../host/mqtt/client/send-window.ts'
import { waitUntil } from '../../support/wait-until.ts'

/**
 * Queues 5,000 messages behind a window of 20, then a run. Returns the sent count and elapsed time when the run starts.
 */
async function measureRunStart(waitForAck) {
  const queue = new MemoryQueue()
  const window = new SendWindow(queue, () => {})
  window.resize(20)
  const samples = []
  let sent = 0
  queue.consume(async () => void samples.push({ sent, waitedMs: performance.now() - startedAt }), 1)
  for (let count = 0; count < 5000; count++) void window.send(() => (sent++, waitForAck()))
  const startedAt = performance.now()
  await nextTurn()
  await queue.add('run')
  await waitUntil(() => samples.length > 0)
  return samples[0]
}

t.test('the run queue pauses while messages wait for the send window', async (t) => {
  const { sent, waitedMs } = await measureRunStart(nextTurn)
  // The run queue pauses for at most 500 ms, which can elapse on an overloaded machine.
  t.ok(sent > 200 || waitedMs > 450, `${sent} messages were sent after ${waitedMs} ms`)
})

t.test('a broker that never acknowledges does not block the run queue', async (t) => {
  t.equal((await measureRunStart(() => new Promise(() => {}))).sent, 20)
})
