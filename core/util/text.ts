import { hash } from 'node:crypto'

export function computeShortHash(text: string, digitCount: number = 12): string {
  return hash('sha256', text).slice(0, digitCount)
}

export function truncateText(text: string, maxLength: number): string {
  return text.length > maxLength ? `${text.slice(0, maxLength).replace(/[\uD800-\uDBFF]$/, '')}…` : text
}
