import { stripVTControlCharacters } from 'node:util'

/**
 * Returns the form in which labels are compared: NFKC, case-folded and trimmed, without control and format characters
 * or a final period, and with one space for each run of `_`, `-` and white space.
 */
export function normalizeLabel(label: string): string {
  const visible = stripVTControlCharacters(label)
    .replace(/(?![\t-\r])[\p{Cc}\p{Cf}]/gu, '')
    .normalize('NFKC')
  // The round trip through upper case folds ß to ss, and both lower-case sigmas to one.
  const folded = visible.toLowerCase().toUpperCase().toLowerCase().normalize('NFKC')
  return folded
    .trim()
    .replace(/(?<=.)\.$/, '')
    .replace(/[\s_\p{Pd}]+/gu, ' ')
}

/** Finds the known spelling of a label. An exact match wins; otherwise the first spelling that normalizes alike. */
export class LabelIndex {
  readonly #spellings: ReadonlySet<string>
  #byNormalizedLabel: Map<string, string[]> | undefined

  constructor(spellings: Iterable<string>) {
    this.#spellings = new Set(spellings)
  }

  find(label: string): string | undefined {
    if (this.#spellings.has(label)) return label
    this.#byNormalizedLabel ??= Map.groupBy(this.#spellings, normalizeLabel)
    return this.#byNormalizedLabel.get(normalizeLabel(label))?.[0]
  }
}

type Labelled = { label: string }
export type LabelResolver = (label: string) => string

/**
 * Returns a function that gives all spellings of a class in one batch the same label: the configured spelling or, for
 * an unconfigured class, the first in code point order among `items`, so that their order has no effect.
 */
export function createLabelResolver(configured: LabelIndex, items: readonly Labelled[]): LabelResolver {
  const resolvedLabels = new Map<string, string>()
  const unconfigured = new Map<string, string>()
  const findSpelling: LabelResolver = (label) =>
    configured.find(label) ?? unconfigured.getOrInsert(normalizeLabel(label), label)
  const resolve: LabelResolver = (label) => resolvedLabels.getOrInsertComputed(label, findSpelling)
  const labels = new Set<string>()
  for (const { label } of items) labels.add(label)
  for (const label of [...labels].toSorted()) resolve(label)
  return resolve
}

export function relabel<Item extends Labelled>(items: readonly Item[], resolveLabel: LabelResolver): Item[] {
  return items.map((item) => {
    const label = resolveLabel(item.label)
    return label === item.label ? item : { ...item, label }
  })
}
