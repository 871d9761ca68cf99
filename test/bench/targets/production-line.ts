// A simulated production line: its storage service and its batch event producer.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { connect, createEventPayload, TOPIC } from '../../support/mqtt.ts'
import { measureThroughput, type Load } from '../harness/measure.ts'
import type { Scope } from '../harness/scope.ts'
import type { Measurements } from '../harness/suite.ts'

const LABELS = ['Rupture', 'Deformation', 'Disconnect', 'Obstacle']

export const simulateRows = (length: number) =>
  Array.from({ length }, (_, index) => ({
    id: index + 1,
    frame_id: index >> 2,
    label: LABELS[index % LABELS.length],
    confidence: 0.5 + ((index * 7919) % 4999) / 10_000,
    x: index % 640,
    y: index % 480,
    width: 32,
    height: 24,
    timestamp: new Date(1_700_000_000_000 + index * 33).toISOString(),
  }))

/** Starts a storage service that returns the same precomputed rows for every range, and returns its URL. */
export async function startFastStorage(scope: Scope, length: number): Promise<string> {
  const rows = simulateRows(length).toSorted((a, b) => b.confidence - a.confidence)
  const by_class = LABELS.map((label) => {
    const scores = rows.filter((row) => row.label === label).map(({ confidence }) => confidence)
    const avg_confidence = scores.reduce((sum, score) => sum + score) / scores.length
    return { label, count: scores.length, avg_confidence, max_confidence: scores[0], min_confidence: scores.at(-1) }
  })
  const [list, summary] = [rows, { by_class }].map((body) => Buffer.from(JSON.stringify(body)))
  const server = createServer(({ url }, response) => response.end(url.includes('/summary') ? summary : list))
  server.keepAliveTimeout = 0
  await once(server.listen(0, '127.0.0.1'), 'listening')
  scope.teardown(() => server.close().closeAllConnections())
  return `http://127.0.0.1:${server.address().port}`
}

/** Returns a function that publishes a batch event, and resolves to its message on `andon/results`. */
export async function startProducer(scope: Scope, broker: string, fields: object) {
  const client = await connect(scope, broker)
  client.stream.setNoDelay(true)
  const resolvers = new Map()
  client.on('message', (_topic, bytes) => {
    const result = JSON.parse(String(bytes))
    resolvers.get(result.run_id)?.(result)
    resolvers.delete(result.run_id)
  })
  await client.subscribeAsync('andon/results', { qos: 0 })
  let sentCount = 0
  return async () => {
    const id = `batch-${++sentCount}`
    client.publish(TOPIC, createEventPayload(id, fields), { qos: 1 })
    const result = await new Promise((resolve) => resolvers.set(id, resolve))
    assert.equal(result.status, 'completed')
    return result
  }
}

/** Like `measureThroughput`, but reports the CPU time of the process `child`. */
export async function measureChildThroughput(child, run: () => Promise<unknown>, load: Load): Promise<Measurements> {
  const cpuBefore = child.getCpuMicroseconds()
  let runs = 0
  const measurements = await measureThroughput(() => (runs++, run()), load)
  return { ...measurements, 'CPU µs/run': (child.getCpuMicroseconds() - cpuBefore) / runs }
}
