import type { Passage } from './manuals.ts'

const MAX_PASSAGE_LENGTH = 1500
const MAX_HEADING_LENGTH = 200
const FENCE = /^\s*(`{3,}(?=[^`]*$)|~{3,})/
const ATX_HEADING = /^ {0,3}(#{1,6})[ \t]+(\S.*)/
const HORIZONTAL_RULE = /^ {0,3}(?:={3,}|-{3,}|~{4,})$/
const TABLE_HEADER = /^.{1,300}\n[ :-]{0,100}\|[ |:-]{3,300}\n/m
// Word processors export images as base64 data URLs.
const EMBEDDED_FILE = /data:[\w/+.-]+;base64,[\w+/=]+/g

export interface IndexedPassage extends Passage {
  /** The file name and the parent headings, which give a heading such as "Cleaning" its subject. */
  context: string
}

type Block = { heading: string; level: number } | { text: string; line: number }

/** Whether the dashes at `index` separate two entries. Read as an underline, they would drop the line above. */
function isSeparator(lines: readonly string[], index: number): boolean {
  if (!lines[index]!.includes('-')) return false
  let next = index + 1
  while (lines[next] === '') next++
  const endsSection = next === lines.length || /^#{1,2}\s/.test(lines[next]!) || /^-{3,}$/.test(lines[next + 1] ?? '')
  return endsSection || lines[index - 1]!.endsWith('.')
}

/** Yields the headings and paragraphs of `source`. A fenced code block is one paragraph. */
function* parseBlocks(source: string): Generator<Block> {
  let paragraph: string[] = []
  let fence: string | undefined
  let inComment = false
  const lines = [...source.replaceAll(EMBEDDED_FILE, '').split(/\r\n?|\n/), ''].map((line) => line.trimEnd())
  const lastCommentEnd = lines.findLastIndex((line) => line.includes('-->'))
  const bodyStart = lines[0] === '---' && /^\w+:/.test(lines[1]!) ? lines.indexOf('---', 1) + 1 : 0
  for (let index = bodyStart; index < lines.length; index++) {
    let line = lines[index]!
    if (inComment || (!fence && index <= lastCommentEnd && line.trimStart().startsWith('<!--'))) {
      inComment = !line.includes('-->')
      line = inComment ? '' : line.slice(line.indexOf('-->') + 3).trim()
    }
    const isRule = !fence && HORIZONTAL_RULE.test(line)
    const marker = isRule ? undefined : FENCE.exec(line)?.[1]
    if (!fence) fence = marker
    else if (marker?.startsWith(fence)) fence = undefined
    const atxHeading = fence ? null : ATX_HEADING.exec(line)
    if (isRule && paragraph.length === 1 && paragraph[0]!.length <= MAX_HEADING_LENGTH && !isSeparator(lines, index)) {
      yield { heading: paragraph.pop()!, level: '=-~'.indexOf(line.at(-1)!) + 1 }
    } else if (index < lines.length - 1 && (fence || (line !== '' && !atxHeading && !isRule))) {
      paragraph.push(line)
    } else {
      if (paragraph.length > 0) yield { text: paragraph.join('\n'), line: index - paragraph.length + 1 }
      const heading = atxHeading?.[2]!.slice(0, MAX_HEADING_LENGTH).replace(/\s#+$/, '')
      if (heading !== undefined) yield { heading, level: atxHeading![1]!.length }
      paragraph = []
    }
  }
}

/** Splits `text` preferably at a line end, then at a sentence end, then at a space. Table chunks repeat the header. */
function* splitIntoChunks(text: string, firstLine: number): Generator<{ text: string; line: number }> {
  const table = text.length > MAX_PASSAGE_LENGTH ? TABLE_HEADER.exec(text) : null
  for (let offset = 0, line = firstLine; offset < text.length;) {
    const header = table && offset >= table.index + table[0].length ? table[0] : ''
    const maxLength = MAX_PASSAGE_LENGTH - header.length
    let chunk = text.slice(offset, offset + maxLength)
    if (offset + chunk.length < text.length) {
      const end = ['\n', '. ', ' '].map((marker) => chunk.lastIndexOf(marker)).find((index) => index > maxLength / 2)
      chunk = end ? chunk.slice(0, end + 1) : chunk.replace(/[\uD800-\uDBFF]$/, '')
    }
    yield { text: header + chunk.trimEnd(), line }
    offset += chunk.length
    line += chunk.split('\n').length - 1
  }
}

/** Yields a passage for each section, split at MAX_PASSAGE_LENGTH, or for each paragraph if there are no headings. */
export function* splitIntoPassages(file: string, source: string): Generator<IndexedPassage> {
  const headings: string[] = []
  let passage: IndexedPassage | undefined
  for (const block of parseBlocks(source)) {
    if ('heading' in block) {
      if (passage) yield passage
      passage = undefined
      headings.length = block.level - 1
      headings.push(block.heading.trim())
      continue
    }
    for (const { text, line } of splitIntoChunks(block.text, block.line)) {
      // An introductory paragraph such as "To drain the tank:" is joined with the next one.
      const continues = passage && (passage.heading !== '' || !/[.!?。]$/.test(passage.text))
      if (continues && passage!.text.length + text.length <= MAX_PASSAGE_LENGTH) {
        passage!.text += `\n\n${text}`
        continue
      }
      if (passage) yield passage
      const context = [file.replace(/\.\w+$/, ''), ...headings.slice(0, -1)].join(' ')
      passage = { file, heading: headings.at(-1) ?? '', line, text, context }
    }
  }
  if (passage) yield passage
}
