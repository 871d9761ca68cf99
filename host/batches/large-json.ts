import { on } from 'node:events'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { deserialize } from 'node:v8'
import { Worker } from 'node:worker_threads'
import pLimit from 'p-limit'
import { getRowList } from '../../core/detections/detections.ts'
import { decodeMessage } from '../../core/detections/formats/json-text.ts'
import { resolvePackagePath } from '../../core/util/package.ts'

/** A smaller document is parsed in less time than a worker takes to start. */
const MIN_WORKER_BYTES = 4 * 1024 * 1024

/**
 * The worker sends the document without its detections, then the detections in chunks, all V8-serialized, then null.
 */
export type WorkerChunk = Uint8Array | null

const limitWorkers = pLimit(2)

async function decodeInWorker(bytes: Uint8Array): Promise<unknown> {
  const worker = new Worker(resolvePackagePath('dist/host/batches/large-json-worker.js'), {
    workerData: bytes,
    transferList: [bytes.buffer as ArrayBuffer],
    // By default its young generation alone would grow to several times the document.
    resourceLimits: { maxYoungGenerationSizeMb: 8 },
    execArgv: [],
    env: {},
  })
  let document: unknown
  let rows: unknown[] | undefined
  for await (const [chunk] of on(worker, 'message') as AsyncIterable<[WorkerChunk]>) {
    if (chunk === null) break
    if (rows) rows.push(...(deserialize(chunk) as unknown[]))
    else rows = getRowList((document = deserialize(chunk))) ?? []
    await nextTurn()
  }
  return document
}

/** Like `decodeMessage`, but a long list of detections does not block the event loop. May detach `bytes.buffer`. */
export async function decodeLargeJson(bytes: Uint8Array): Promise<unknown> {
  return bytes.length < MIN_WORKER_BYTES ? decodeMessage(bytes) : limitWorkers(decodeInWorker, bytes)
}
