import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import * as fc from 'fast-check'
import t from 'tap'
import { parseChecksum } from '../../plugins/install/build-tasks.ts'

const checksums = fc
  .tuple(fc.constantFrom('sha256', 'sha384', 'sha512'), fc.string())
  .map(([algorithm, content]) => ({ algorithm, digest: createHash(algorithm).update(content).digest() }))

t.test('parseChecksum normalizes every encoding and prefix of a digest', async (t) => {
  const property = fc.property(checksums, ({ algorithm, digest }) => {
    const hex = digest.toString('hex')
    for (const encoded of [hex, hex.toUpperCase(), digest.toString('base64'), digest.toString('base64url')]) {
      const texts = [
        encoded,
        `${algorithm}-${encoded}`,
        ` ${algorithm.toUpperCase()}:${encoded}\n`,
        `${encoded}  a.tgz`,
      ]
      for (const text of texts) assert.equal(parseChecksum(text), `${algorithm}-${digest.toString('base64')}`, text)
    }
  })
  await t.resolves(fc.assert(property, { seed: 1 }))
})

t.test('parseChecksum rejects a truncated digest, and an unsupported or mismatched algorithm', async (t) => {
  const digest = (algorithm, encoding = 'base64' as const) => createHash(algorithm).digest(encoding)
  const texts = [
    '',
    'nonsense',
    'sha512-',
    `sha1-${digest('sha1')}`,
    `sha512-${digest('sha256')}`,
    `md5-${digest('sha256')}`,
  ]
  for (const text of [...texts, digest('sha256').slice(0, 30), createHash('md5').digest('hex')]) {
    t.throws(() => parseChecksum(text), /not a whole SHA-256/, text)
  }
})
