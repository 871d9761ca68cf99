import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { startMosquitto } from '../../support/mosquitto.ts'
import { reservePort } from '../../support/ports.ts'
import { startProducer, measureChildThroughput } from '../targets/production-line.ts'
import { startNodeRed } from '../targets/node-red.ts'
import { DETECTIONS, GRAPH, createTrivialOutput } from '../targets/workload.ts'
import { startChild } from '../harness/child.ts'
import { createScope } from '../harness/scope.ts'
import type { Suite } from '../harness/suite.ts'

async function startAndon(scope, directory: string, brokerPort: number) {
  const agent_registry = Object.entries(GRAPH).map(([name, depends_on]) => ({ name, module: 'trivial', depends_on }))
  writeFileSync(join(directory, 'agents.yaml'), JSON.stringify({ use_case_id: 'bench', agent_registry }))
  const PORT = await reservePort()
  const settings = { PORT, DATA_DIR: 'data', USE_CASE_CONFIGS_DIR: '.', MQTT_HOST: '127.0.0.1', MQTT_PORT: brokerPort }
  const program = `
    import { createHost } from '${import.meta.resolve('../../../dist/host/index.js')}'
    const run = ({ runId, upstreamResults }) => (${String(createTrivialOutput)})(runId, Object.values(upstreamResults))
    await (await createHost({ settings: ${JSON.stringify(settings)}, modules: { trivial: { run } } })).listen()
    process.on('SIGTERM', () => process.exit())`
  writeFileSync(join(directory, 'host.mjs'), program)
  const child = startChild(scope, directory, ['host.mjs'])
  await child.waitUntil(
    async () => (await (await fetch(`http://127.0.0.1:${PORT}/ready`)).json()).broker.state === 'ok',
  )
  return child
}

const createTarget = (start) => async (directory: string) => {
  const scope = createScope()
  const broker = await startMosquitto(scope, { config: ['set_tcp_nodelay true', 'max_inflight_messages 0'] })
  const child = await start(scope, directory, broker.port)
  const publishBatch = await startProducer(scope, broker.url, { detections: DETECTIONS })
  async function run() {
    const { run_id, ticket } = await publishBatch()
    assert.deepEqual(ticket, { run: run_id, inputs: 2 })
  }
  return { measure: () => measureChildThroughput(child, run, { inFlight: 256, seconds: 3 }), close: scope.close }
}

export default {
  description: 'four trivial agents between two Mosquitto topics; Andon fsyncs every run, and Node-RED stores nothing',
  targets: { Andon: createTarget(startAndon), 'Node-RED': createTarget(startNodeRed) },
  ratios: [{ metric: 'runs/s', numerator: 'Andon', denominator: 'Node-RED' }],
} satisfies Suite
