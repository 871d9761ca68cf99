import { parseArgs } from 'node:util'
import { runBurst } from './burst.ts'
import { runChaos } from './chaos.ts'

const { values } = parseArgs({
  options: {
    seed: { type: 'string', default: '1' },
    events: { type: 'string', default: '100000' },
    rounds: { type: 'string', default: '4' },
  },
})

function parseInteger(name: string, min: number, max: number) {
  const value = Number(values[name])
  if (Number.isInteger(value) && value >= min && value <= max) return value
  console.error(`--${name} must be an integer from ${min} to ${max}`)
  return process.exit(2)
}

const options = {
  seed: parseInteger('seed', 0, 2 ** 32),
  events: parseInteger('events', 1000, 1_000_000),
  rounds: parseInteger('rounds', 2, 100),
}
const cleanUps = []
async function cleanUp() {
  while (cleanUps.length > 0) await cleanUps.pop()()
}
for (const event of ['SIGINT', 'SIGTERM', 'uncaughtException']) {
  process.on(event, (cause) => (console.error(cause), cleanUp().finally(() => process.exit(1))))
}

try {
  console.log(options)
  const onRound = (reading) => console.log(JSON.stringify(reading))
  const context = { teardown: (callback) => cleanUps.push(callback) }
  const burstChecks = await runBurst(context, Math.min(options.events, 10_000))
  await cleanUp()
  const { statistics, checks: faultChecks } = await runChaos(context, { ...options, onRound })
  const checks = { ...burstChecks, ...faultChecks }
  console.log(statistics)
  for (const [name, failure] of Object.entries(checks))
    console.log(failure ? `FAILED ${name}: ${failure}` : `ok     ${name}`)
  process.exitCode = Object.values(checks).some(Boolean) ? 1 : 0
} finally {
  await cleanUp()
}
