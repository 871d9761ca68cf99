import { hash } from 'node:crypto'

/** Creates a generator whose sequence depends only on `seedParts`. */
export function createRandom(...seedParts: (string | number)[]) {
  let drawCount = 0
  const nextFraction = () => parseInt(hash('sha1', `${seedParts.join()} ${drawCount++}`).slice(0, 8), 16) / 2 ** 32
  const nextInteger = (min: number, max: number) => min + Math.floor(nextFraction() * (max - min + 1))
  const pick = <T>(list: readonly T[]) => list[nextInteger(0, list.length - 1)]
  const shuffle = <T>(list: readonly T[]) =>
    list
      .map((item) => ({ item, sortKey: nextFraction() }))
      .toSorted((a, b) => a.sortKey - b.sortKey)
      .map(({ item }) => item)
  return { nextInteger, pick, shuffle }
}
