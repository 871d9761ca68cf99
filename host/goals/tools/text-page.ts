import { open } from 'node:fs/promises'

const UTF16_ENCODING_BY_BOM: Record<string, string> = { fffe: 'utf-16le', feff: 'utf-16be' }

/** Returns the complete characters in `bytes`, and the number of bytes that they occupy. */
function decodeBytes(bytes: Buffer, utf16: string | undefined, isLast: boolean): [text: string, length: number] {
  const options = { stream: !isLast }
  if (utf16) {
    const text = new TextDecoder(utf16, { ignoreBOM: true }).decode(bytes, options)
    return [text, text.length * 2]
  }
  // The model chooses the offset, which may fall inside a multi-byte character.
  for (let skipped = 0; skipped < 4; skipped++) {
    try {
      const text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes.subarray(skipped), options)
      return [text, skipped + Buffer.byteLength(text)]
    } catch {
      if (bytes[skipped]! >> 6 !== 0b10) break
    }
  }
  return [new TextDecoder('windows-1252').decode(bytes), bytes.length]
}

/** Decodes up to `size` bytes at `offset` as UTF-8, UTF-16 or Windows-1252. Returns undefined for binary data. */
export async function readTextPage(
  path: string,
  offset: number,
  size: number,
): Promise<{ text: string; end: number } | undefined> {
  await using file = await open(path)
  const readBytes = async (position: number, length: number): Promise<Buffer> => {
    const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length, position)
    return buffer.subarray(0, bytesRead)
  }
  const utf16 = UTF16_ENCODING_BY_BOM[(await readBytes(0, 2)).toString('hex')]
  const start = utf16 ? offset - (offset % 2) : offset
  const bytes = await readBytes(start, size)
  const [text, length] = decodeBytes(bytes, utf16, bytes.length < size)
  return text.includes('\0') ? undefined : { text: text.replace(/^\uFEFF/, ''), end: start + length }
}
