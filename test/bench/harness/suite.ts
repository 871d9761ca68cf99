import { readdirSync } from 'node:fs'

/** One round's values by metric name. A name includes its unit, such as `runs/s`. */
export type Measurements = Record<string, number>

export interface BenchmarkTarget {
  /** Runs one round. Throws if any result is incorrect. */
  measure(): Promise<Measurements>
  close?(): Promise<void> | void
}

/** The `metric` of the target `numerator`, divided by that of the target `denominator`. */
export interface Ratio {
  metric: string
  numerator: string
  denominator: string
  minimum?: number
  maximum?: number
}

/** The default export of each file in `suites`. */
export interface Suite {
  description: string
  /** Each target is set up once, in its own process, with an empty directory on the checkout's disk. */
  targets: Record<string, (directory: string) => Promise<BenchmarkTarget>>
  ratios?: Ratio[]
  /** The number of measured rounds, which follow one warm-up round. */
  rounds?: number
}

const SUITES_DIRECTORY = new URL('../suites/', import.meta.url)

export function listSuiteNames(): string[] {
  return readdirSync(SUITES_DIRECTORY).flatMap((file) => (file.endsWith('.ts') ? [file.slice(0, -3)] : []))
}

export async function loadSuite(name: string): Promise<Suite> {
  return (await import(new URL(`${name}.ts`, SUITES_DIRECTORY).href)).default
}
