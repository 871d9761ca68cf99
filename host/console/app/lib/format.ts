const countFormat = new Intl.NumberFormat('en')
const compactFormat = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 })
const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' })
const dateFormat = new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric' })

export const formatCount = (value: number): string => countFormat.format(value)
export const formatCompact = (value: number): string => compactFormat.format(value)

export function formatDuration(milliseconds: number): string {
  const ms = Math.max(0, milliseconds)
  if (ms < 1000) return `${formatCompact(ms)} ms`
  if (ms < 120_000) return `${formatCompact(ms / 1000)} s`
  return ms < 7_200_000 ? `${formatCompact(ms / 60_000)} min` : `${formatCompact(ms / 3_600_000)} h`
}

/** Formats `at` in the browser's time zone, with the date unless it is today. */
export function formatTime(at: number | string): string {
  const date = new Date(at)
  const isToday = date.toDateString() === new Date().toDateString()
  return isToday ? timeFormat.format(date) : `${dateFormat.format(date)}, ${timeFormat.format(date)}`
}

/** Converts `timedOut` to `timed out`, and `recommended_action` to `recommended action`. */
export const formatIdentifier = (name: string): string => name.replaceAll(/_|(?<=[a-z])(?=[A-Z])/g, ' ').toLowerCase()

export const formatLabel = (label: string): string => label || 'other'

type Id = number | bigint | null

export function formatIdRange(after: Id, through: Id): string | undefined {
  if (after === null && through === null) return undefined
  return `${after === null ? '' : `${after} < `}id${through === null ? '' : ` ≤ ${through}`}`
}
