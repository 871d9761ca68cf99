import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { TOPIC } from '../../support/mqtt.ts'
import { reservePort } from '../../support/ports.ts'
import { startChild } from '../harness/child.ts'
import type { Scope } from '../harness/scope.ts'
import { GRAPH, createTrivialOutput } from './workload.ts'

const PROGRAM = join(import.meta.dirname, '../node_modules/node-red/red.js')

/** Runs the graph as a chain of function nodes, which is faster than a join. Nothing is stored. */
export async function startNodeRed(scope: Scope, directory: string, brokerPort: number) {
  const agents = Object.entries(GRAPH).map(([name, dependencies]) => {
    const upstream = dependencies.map((dependency) => `msg.${dependency}`).join()
    return {
      type: 'function',
      func: `msg.${name} = (${String(createTrivialOutput)})(msg.payload.run_id, [${upstream}]); return msg`,
    }
  })
  const report = "return { payload: { run_id: msg.payload.run_id, status: 'completed', ticket: msg.ticketing } }"
  const flow = [
    { type: 'mqtt in', broker: 'broker', topic: TOPIC, qos: '1', datatype: 'json' },
    ...agents,
    { type: 'function', func: report },
    { type: 'mqtt out', broker: 'broker', topic: 'andon/results', qos: '1' },
  ].map((node, index) => ({ ...node, id: `node${index}`, z: 'tab', outputs: 1, wires: [[`node${index + 1}`]] }))
  flow.at(-1).wires = []
  const broker = { id: 'broker', type: 'mqtt-broker', broker: '127.0.0.1', port: brokerPort, protocolVersion: 5 }
  writeFileSync(join(directory, 'flows.json'), JSON.stringify([{ id: 'tab', type: 'tab' }, broker, ...flow]))

  const settings = { uiHost: '127.0.0.1', uiPort: await reservePort(), httpAdminRoot: false, flowFile: 'flows.json' }
  writeFileSync(join(directory, 'settings.cjs'), `module.exports = ${JSON.stringify(settings)}`)
  const child = startChild(scope, directory, [
    PROGRAM,
    '-u',
    directory,
    '-s',
    join(directory, 'settings.cjs'),
    '--no-telemetry',
  ])
  await child.waitUntil(() => readFileSync(join(directory, 'log'), 'utf8').includes('Connected to broker'))
  return child
}
