import t from 'tap'
import { compileUntrustedSchema } from '../../../core/util/schema.ts'

/** Returns an object whose `key` getter blocks the thread, like a paused machine, if `shouldBlock(readCount)`. */
function createBlockingObject(key, value, shouldBlock) {
  let readCount = 0
  const get = () => {
    if (shouldBlock(++readCount)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 60_000)
    return value
  }
  return Object.defineProperty({}, key, { get, enumerable: true })
}

const PROPERTIES = { code: { type: 'string', pattern: '^a+$' } }

t.test('compileUntrustedSchema retries once after a timeout that a stalled process caused', async (t) => {
  const validate = compileUntrustedSchema(createBlockingObject('properties', PROPERTIES, (read) => read === 1))
  t.match(validate({ code: 'b' }), [{ loc: ['code'] }])
  // The first read only measures the value, before any deadline.
  t.strictSame(validate(createBlockingObject('code', 'a', (read) => read === 2)), [])
})

t.test("an untrusted schema's validator times out if the retry also stalls", async (t) => {
  const validate = compileUntrustedSchema({ properties: PROPERTIES })
  t.throws(() => validate(createBlockingObject('code', 'a', (read) => read > 1)), { message: /timed out/ })
})
