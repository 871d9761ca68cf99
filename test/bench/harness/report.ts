import { computeMedian } from './measure.ts'
import type { Measurements, Ratio } from './suite.ts'

/** The measurements of each round, by target name. */
export type Rounds = Map<string, Measurements[]>

const MAX_COLUMNS = 5

const formatNumber = (value: number) => value.toLocaleString('en', { maximumSignificantDigits: 3 })

function formatSummary(values: number[]): string {
  return `${formatNumber(computeMedian(values))} (${formatNumber(Math.min(...values))} to ${formatNumber(Math.max(...values))})`
}

function formatTable(rounds: Rounds): string[] {
  const metrics = [...new Set([...rounds.values()].flatMap(([first]) => Object.keys(first)))]
  let rows = [['', ...metrics]]
  for (const [name, results] of rounds) {
    rows.push([
      name,
      ...metrics.map((key) => (key in results[0] ? formatSummary(results.map((round) => round[key])) : '')),
    ])
  }
  if (metrics.length > MAX_COLUMNS) rows = rows[0].map((_, column) => rows.map((row) => row[column]))
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)))
  return rows.map((row) => row.map((cell, column) => cell.padEnd(widths[column])).join('   '))
}

/** Divides within each round, so that a temporary slowdown of the machine affects both targets. */
function formatRatio({ metric, numerator, denominator, minimum, maximum }: Ratio, rounds: Rounds): string {
  const ratios = rounds.get(numerator).map((round, index) => round[metric] / rounds.get(denominator)[index][metric])
  const line = `${metric}, ${numerator} / ${denominator}: ${formatSummary(ratios)}`
  if (minimum === undefined && maximum === undefined) return line
  const isMet = computeMedian(ratios) >= (minimum ?? 0) && computeMedian(ratios) <= (maximum ?? Infinity)
  return `${line}; threshold ${minimum ?? maximum} or ${minimum === undefined ? 'less' : 'more'}: ${isMet ? 'met' : 'MISSED'}`
}

export function formatReport(rounds: Rounds, ratios: readonly Ratio[]): string {
  const lines = [...formatTable(rounds), '', ...ratios.map((ratio) => formatRatio(ratio, rounds))]
  return lines.map((line) => `  ${line}`.trimEnd()).join('\n')
}
