import { deepStrictEqual } from 'node:assert'
import { once } from 'node:events'
import { PassThrough } from 'node:stream'
import * as fc from 'fast-check'
import t from 'tap'
import { formatLine, readLines } from '../../plugins/sandbox/wire.ts'

/** Returns the messages in `bytes`, and the maximum number of lines that were read in one event loop turn. */
async function readMessages(bytes: Buffer, chunkSize: number) {
  const stream = new PassThrough()
  const messages = []
  let [linesInTurn, maxLinesPerTurn] = [0, 0]
  const onTurn = () => ((linesInTurn = 0), (turn = setImmediate(onTurn)))
  let turn = setImmediate(onTurn)
  readLines(stream, (...message) => {
    messages.push(message)
    maxLinesPerTurn = Math.max(maxLinesPerTurn, ++linesInTurn)
  })
  for (let offset = 0; offset < bytes.length; offset += chunkSize)
    stream.write(bytes.subarray(offset, offset + chunkSize))
  await once(stream.end(), 'end')
  clearImmediate(turn)
  return { messages, maxLinesPerTurn }
}

t.test('readLines delivers every line complete and in order, for any chunk size', async (t) => {
  const count = fc.constantFrom(0, 1, 199, 200, 201, 400, 3000)
  const property = fc.property(
    count,
    fc.nat(20_000),
    fc.integer({ min: 7, max: 70_000 }),
    async (length, longLineLength, chunkSize) => {
      const sent = Array.from({ length }, (_, call) => [
        'log',
        call,
        `"${'é 😀'.repeat(call === 199 ? longLineLength : call % 3)}"`,
      ])
      const { messages } = await readMessages(
        Buffer.from(sent.map((message) => formatLine(...message)).join('')),
        chunkSize,
      )
      deepStrictEqual(messages, sent)
    },
  )
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 100 }))
})

t.test('readLines yields to the event loop between batches of lines', async (t) => {
  const flood = Buffer.from(formatLine('request', 1, '[1,"summary",[]]').repeat(10_000))
  for (const chunkSize of [100, 20_000, 65_536]) {
    const { messages, maxLinesPerTurn } = await readMessages(flood, chunkSize)
    t.equal(messages.length, 10_000)
    t.ok(maxLinesPerTurn <= 400, `${maxLinesPerTurn} lines in one turn, from chunks of ${chunkSize} bytes`)
  }
})
