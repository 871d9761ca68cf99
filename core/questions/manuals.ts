/** A part of a manual that is short enough to be an answer. */
export interface Passage {
  /** The path relative to the manuals directory, with `/` as the separator. */
  file: string
  /** The section's heading, or empty in a file without headings. */
  heading: string
  /** The 1-based line number at which `text` starts. */
  line: number
  text: string
}

export interface RankedPassage extends Passage {
  /** The fraction of the query's terms that the passage contains, from 0 to 1. Rare terms have more weight. */
  relevance: number
}

export interface ManualSearchResult {
  /** Whether the first passage reaches KB_RELEVANCE_FLOOR. If so, every entry of `passages` does. */
  resolved: boolean
  /** Ordered by descending relevance. */
  passages: RankedPassage[]
}

export interface Manuals {
  /** Searches the manuals as they are on disk now. */
  search(query: string): Promise<ManualSearchResult>
  close(): Promise<void>
}
