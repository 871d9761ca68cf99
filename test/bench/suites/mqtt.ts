import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { startFastStorage, startProducer, measureChildThroughput } from '../targets/production-line.ts'
import { startServe } from '../harness/child.ts'
import { createScope } from '../harness/scope.ts'
import type { Suite } from '../harness/suite.ts'

const ROWS = 200
const LOAD = { inFlight: 256, seconds: 4 }

export default {
  description: `an MQTT event to a stored and published ticket at default settings, ${ROWS} detections each, all alarming`,
  targets: {
    async Andon(directory) {
      const scope = createScope()
      const host = await startServe(scope, directory, { STORAGE_SERVICE_URL: await startFastStorage(scope, ROWS) })
      const publishBatch = await startProducer(scope, host.mqtt, { end_id: ROWS })
      const run = async () =>
        assert.equal((await publishBatch()).ticket.summary, `${ROWS} detections found; 4 policy violations.`)
      return { measure: () => measureChildThroughput(host, run, LOAD), close: scope.close }
    },
    async baseline() {
      const scope = createScope()
      const storage = await startFastStorage(scope, ROWS)
      const child = fork(new URL('../targets/baseline.js', import.meta.url), [storage], { execArgv: [] })
      scope.teardown(() => child.disconnect())
      const measure = async () => (child.send({ ...LOAD, inFlight: 64 }), (await once(child, 'message'))[0])
      return { measure, close: scope.close }
    },
  },
  ratios: [{ metric: 'runs/s', numerator: 'Andon', denominator: 'baseline', minimum: 0.15 }],
} satisfies Suite
