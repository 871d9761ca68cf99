// In scripts without spaces, each character counts as a word.
const UNSPACED_SCRIPTS = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}`
const WORD = new RegExp(`[${UNSPACED_SCRIPTS}]|(?:(?![${UNSPACED_SCRIPTS}])[\\p{L}\\p{N}\\p{M}])+`, 'gu')
const DASHED_CODE = /\b([a-z]{1,3})[-\u2010-\u2013](?=\d{2})/g

/** Returns the words of `text` in lower case and without accents. Both `E-204` and `E204` become `e204`. */
export function splitWords(text: string): string[] {
  const normalized = text
    .normalize('NFKD')
    .replaceAll(/[\u0300-\u036F]/g, '')
    .toLowerCase()
  return normalized.replaceAll(DASHED_CODE, '$1').match(WORD) ?? []
}
