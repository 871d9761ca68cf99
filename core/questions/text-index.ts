import MiniSearch from 'minisearch'
import { stemmer } from 'stemmer'
import { splitWords } from './words.ts'

const MAX_TERMS = 32
const CODE = /\p{L}\d{2}/u
const CODE_WEIGHT = 3
// A matching term is weighted by the first entry whose fields contain it.
const FIELD_WEIGHTS = [
  { fields: ['heading', 'text'], factor: 1 },
  { fields: ['context'], factor: 0.5 },
]
// If the query contains every term of an item's heading, this fraction of `1 - relevance` is added.
const HEADING_BONUS = 0.25

/** English words that say nothing about a question's topic. */
const STOP_WORDS = new Set(
  splitWords(`a about after all also am an and any are as at be because been before being but by can cannot could did do
  does doesn doing don for from get gets getting go goes got had has have having he her here his how i if in into is isn
  it its just keep keeps let ll m may me mean means meaning might much must my need needed needs no not now of often on or
  our please procedure s shall she should show shows showing so some someone t tell than that the their them then there these they
  this those to today too up us use ve very want was we were what when where whether which while who whom why will with
  would you your`),
)

const SYNONYMS = new Map(Object.entries({ pictur: 'imag', photo: 'imag', blurri: 'blur', reboot: 'restart' }))

function extractTerms(text: string): string[] {
  const stems = splitWords(text).flatMap((word) => (STOP_WORDS.has(word) ? [] : stemmer(word)))
  return stems.map((stem) => SYNONYMS.get(stem) ?? stem)
}

const NUMBERED_TERMS = new Set(extractTerms('alarm code error fault warning'))

export interface IndexedText {
  heading: string
  text: string
  context?: string
}

interface TermCoverage {
  id: number
  fraction: number
  lastTerm: string
}

/** A full-text index whose relevance, unlike a BM25 score, is comparable across queries and corpora. */
export class TextIndex<Item extends IndexedText> {
  readonly #ids = new Map<Item, number>()
  readonly #items = new Map<number, { item: Item; headingTerms: string[] }>()
  /** The number of items that contain each term. */
  readonly #documentFrequencies = new Map<string, number>()
  /** The terms of the item that is being added or removed. */
  readonly #pendingTerms = new Set<string>()
  readonly #index = new MiniSearch<Item>({
    fields: ['heading', 'text', 'context'],
    extractField: (item, field) => (field === 'id' ? this.#ids.get(item) : item[field as keyof IndexedText]),
    tokenize: extractTerms,
    processTerm: (term) => this.#pendingTerms.add(term) && term,
    searchOptions: {
      boost: { heading: 2, context: 0.5 },
      tokenize: (terms) => terms.split(' '),
      processTerm: (term) => term,
    },
  })
  #lastId = 0

  get size(): number {
    return this.#ids.size
  }

  add(item: Item): void {
    this.#ids.set(item, ++this.#lastId)
    this.#items.set(this.#lastId, { item, headingTerms: extractTerms(item.heading) })
    this.#index.add(item)
    this.#updateFrequencies(1)
  }

  remove(item: Item): void {
    this.#index.remove(item)
    this.#updateFrequencies(-1)
    this.#items.delete(this.#ids.get(item)!)
    this.#ids.delete(item)
  }

  /** Returns at most `limit` matches by descending relevance. BM25 breaks ties. */
  search(query: string, limit: number): { item: Item; relevance: number }[] {
    // Drop a short number that no item contains ("camera 4 is offline"), unless it is a code ("error 4").
    const queryTerms = extractTerms(query).filter(
      (term, index, allTerms) =>
        this.#documentFrequencies.has(term) || !/^\d{1,2}$/.test(term) || NUMBERED_TERMS.has(allTerms[index - 1] ?? ''),
    )
    const terms = [...new Set(queryTerms)].slice(0, MAX_TERMS)
    const relevanceById = this.#findMostRelevant(terms, limit)
    // BM25 scoring of every item with a common term is slow, so only the candidates for the top `limit` are scored.
    return this.#index
      .search(terms.join(' '), { boostDocument: (id) => Number(relevanceById.has(id)) })
      .map(({ id }) => ({ item: this.#items.get(id)!.item, relevance: relevanceById.get(id)! }))
      .toSorted((a, b) => b.relevance - a.relevance)
      .slice(0, limit)
  }

  /** Returns the relevance by id of the top `limit` items, including ties. */
  #findMostRelevant(terms: readonly string[], limit: number): Map<number, number> {
    const coverages = this.#computeCoverage(terms)
    const relevances = coverages.map(({ id, fraction }) => {
      const { headingTerms } = this.#items.get(id)!
      const matchesHeading = headingTerms.length > 0 && headingTerms.every((term) => terms.includes(term))
      return Math.round((matchesHeading ? fraction + (1 - fraction) * HEADING_BONUS : fraction) * 100) / 100
    })
    const minRelevance = new Float64Array(relevances).sort().at(-limit) ?? 0
    const relevanceById = new Map<number, number>()
    relevances.forEach((value, index) => value >= minRelevance && relevanceById.set(coverages[index]!.id, value))
    return relevanceById
  }

  /** Returns the weighted fraction of `terms` in each item that contains at least one. */
  #computeCoverage(terms: readonly string[]): TermCoverage[] {
    const totalWeight = terms.reduce((sum, term) => sum + this.#getTermWeight(term), 0)
    const coverages = new Map<number, TermCoverage>()
    for (const term of terms) {
      for (const { fields, factor } of FIELD_WEIGHTS) {
        const fraction = (this.#getTermWeight(term) * factor) / totalWeight
        this.#forEachMatch(term, fields, (id) => {
          const coverage = coverages.get(id)
          if (!coverage) coverages.set(id, { id, fraction, lastTerm: term })
          else if (coverage.lastTerm !== term) {
            coverage.fraction += fraction
            coverage.lastTerm = term
          }
        })
      }
    }
    return [...coverages.values()]
  }

  /** Calls `onMatch` once for each item and field with `term`. With a boost of 0, MiniSearch builds no result. */
  #forEachMatch(term: string, fields: string[], onMatch: (id: number) => void): void {
    const boostDocument = (id: number): number => {
      onMatch(id)
      return 0
    }
    this.#index.search(term, { fields, boostDocument })
  }

  #getTermWeight(term: string): number {
    return Math.log(1 + this.size / (this.#documentFrequencies.get(term) ?? 1)) * (CODE.test(term) ? CODE_WEIGHT : 1)
  }

  #updateFrequencies(change: 1 | -1): void {
    for (const term of this.#pendingTerms) {
      const count = (this.#documentFrequencies.get(term) ?? 0) + change
      if (count > 0) this.#documentFrequencies.set(term, count)
      else this.#documentFrequencies.delete(term)
    }
    this.#pendingTerms.clear()
  }
}
