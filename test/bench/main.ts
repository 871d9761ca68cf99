import { mkdirSync, mkdtempSync, rmSync } from 'node:fs'
import { availableParallelism, cpus } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { startTargetProcess } from './harness/target-process.ts'
import { formatReport, type Rounds } from './harness/report.ts'
import { loadSuite, listSuiteNames, type Suite } from './harness/suite.ts'

// The system's temporary directory is often in memory, where fsync costs nothing.
const DATA_ROOT = join(import.meta.dirname, '.data')

async function measureSuite(name: string, suite: Suite, roundCount: number): Promise<Rounds> {
  mkdirSync(DATA_ROOT, { recursive: true })
  const suiteDirectory = mkdtempSync(join(DATA_ROOT, `${name}-`))
  const names = Object.keys(suite.targets)
  const rounds: Rounds = new Map(names.map((target) => [target, []]))
  const running = new Map()
  try {
    for (const target of names) {
      running.set(target, await startTargetProcess(name, target, mkdtempSync(join(suiteDirectory, 'target-'))))
    }
    for (let round = 0; round <= roundCount; round++) {
      for (const target of round % 2 === 0 ? names : names.toReversed()) {
        const measurements = await running.get(target).measure()
        if (round > 0) rounds.get(target).push(measurements)
      }
    }
    return rounds
  } finally {
    for (const target of running.values()) await target.close()
    rmSync(suiteDirectory, { recursive: true })
  }
}

const { values, positionals } = parseArgs({ options: { rounds: { type: 'string' } }, allowPositionals: true })
const suiteNames = listSuiteNames()
if (positionals.some((name) => !suiteNames.includes(name)) || !/^[1-9]\d*$/.test(values.rounds ?? '1')) {
  console.error(`Usage: npm run bench -- [--rounds N] [${suiteNames.join('] [')}]`)
  process.exit(2)
}

console.log(`Node ${process.versions.node}, ${availableParallelism()} cores of ${cpus()[0]?.model}`)
for (const name of positionals.length > 0 ? positionals : suiteNames) {
  const suite = await loadSuite(name)
  const roundCount = Number(values.rounds ?? suite.rounds ?? 5)
  console.log(`\n${name}: ${suite.description}\nMedian and range of ${roundCount} interleaved rounds\n`)
  console.log(formatReport(await measureSuite(name, suite, roundCount), suite.ratios ?? []))
}
