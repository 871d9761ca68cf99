export interface Page<Item> {
  items: Item[]
  /** The cursor of the next page. Undefined on the last page. */
  next?: number
}

/** Returns the first `limit` of `items`. Pass up to `limit + 1` items: the extra one shows that there is a next page. */
export function toPage<Item>(items: readonly Item[], limit: number, getCursor: (lastItem: Item) => number): Page<Item> {
  return { items: items.slice(0, limit), next: items.length > limit ? getCursor(items[limit - 1]!) : undefined }
}

/** The cursor of a listing that is ordered by `seq`. */
export const getSeq = ({ seq }: { seq: number }): number => seq
