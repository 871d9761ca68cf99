import { isDeepStrictEqual } from 'node:util'

const MIB = 2 ** 20

const describeItems = (items: string[]) =>
  items.length > 0 && `${items.length}, such as ${items.slice(0, 3).join(', ')}`

function describeGrowth(readings, key: string, getMaxGrowth: (first: number) => number) {
  const [first, last] = [readings[0][key], readings.at(-1)[key]]
  return last - first > getMaxGrowth(first) && `${key} grew from ${first} to ${last}`
}

/** Returns a failure description or false for each check. All `readings` are from one idle process. */
export function runChecks({ ledger, incidents, readings }) {
  const counted = Object.fromEntries(
    incidents.map((incident) => [`${incident.device} ${incident.label}`, incident.occurrences]),
  )
  const { occurrences } = ledger
  const { ids } = readings.at(-1)
  return {
    'no result is lost': describeItems(ledger.lostRunIds),
    'no event has two results': describeItems([...ledger.repeated]),
    'every result is correct': describeItems([...ledger.incorrect.values()]),
    'incidents count each violation once':
      !isDeepStrictEqual(counted, occurrences) && JSON.stringify({ counted, expected: occurrences }),
    // Compiled code and caches still grow slightly, and the allocator keeps its peak size.
    'memory is flat':
      describeGrowth(readings, 'heap', () => 6 * MIB) || describeGrowth(readings, 'resident', (first) => first / 2),
    'file descriptors are flat': describeGrowth(readings, 'descriptors', () => 12),
    // The retained runs differ between readings, and so does their size.
    'the store grows only by tombstones':
      describeGrowth(readings, 'otherBytes', (first) => first / 2) ||
      (ids > ledger.runCount && `${ids} ids of ${ledger.runCount} runs`),
  }
}
