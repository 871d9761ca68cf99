// Parses one JSON document, and sends it in chunks that are each fast to deserialize.
import { serialize } from 'node:v8'
import { parentPort, workerData } from 'node:worker_threads'
import { getRowList } from '../../core/detections/detections.ts'
import { decodeMessage } from '../../core/detections/formats/json-text.ts'
import type { WorkerChunk } from './large-json.ts'

const ROWS_PER_CHUNK = 4000

const sendChunk = (chunk: WorkerChunk): void => parentPort!.postMessage(chunk)

const document = decodeMessage(workerData as Uint8Array)
const rows = getRowList(document)?.splice(0) ?? []
sendChunk(serialize(document))
for (let startIndex = 0; startIndex < rows.length; startIndex += ROWS_PER_CHUNK)
  sendChunk(serialize(rows.slice(startIndex, startIndex + ROWS_PER_CHUNK)))
sendChunk(null)
