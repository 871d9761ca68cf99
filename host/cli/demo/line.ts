import Fastify from 'fastify'
import type { Detection, Detections, IdRange } from '../../../core/detections/detections.ts'
import { createInlineDetections } from '../../../core/detections/inline-detections.ts'

const DEVICE = 'simulated-camera-1'
const FRAMES_PER_BATCH = 250
const MAX_STORED_BATCHES = 1000

type DefectProfile = [label: string, maxCount: number, minConfidence: number, maxConfidence: number]

const SURFACE_MARKS: DefectProfile[] = [
  ['Deformation', 3, 0.4, 0.59],
  ['Obstacle', 2, 0.4, 0.59],
]
const WEAR: DefectProfile[] = [['Deformation', 14, 0.7, 0.92], ...SURFACE_MARKS]
const DEBRIS: DefectProfile[] = [['Obstacle', 18, 0.5, 0.68], ...SURFACE_MARKS]
const RUPTURE: DefectProfile[] = [['Rupture', 4, 0.85, 0.99], ...WEAR]
const LOOSE_JOINT: DefectProfile[] = [['Disconnect', 2, 0.72, 0.95], ...SURFACE_MARKS]

/** The line cycles through these, so that every seed soon produces both a clean batch and a critical one. */
const CONDITIONS = [SURFACE_MARKS, WEAR, RUPTURE, [], DEBRIS, SURFACE_MARKS, LOOSE_JOINT, []]

/** The event that announces a batch. */
export interface LineEvent {
  run_id: string
  status: 'completed'
  device: string
  start_id: number
  end_id: number
}

/** A simulated inspection line. The same seed produces the same detections. */
export class SimulatedLine {
  #randomState: number
  #lastId = 0
  #batchCount = 0
  readonly #batches: (Detection & { id: number })[][] = []

  constructor(seed: number) {
    this.#randomState = seed
  }

  /** Inspects the next batch and stores its detections. */
  inspectBatch(): LineEvent {
    const startId = this.#lastId
    const rows = CONDITIONS[this.#batchCount % CONDITIONS.length]!.flatMap(([label, maxCount, min, max]) =>
      Array.from({ length: this.#randomInteger(Math.ceil(maxCount / 2), maxCount) }, () => ({
        id: ++this.#lastId,
        frame_id: this.#batchCount * FRAMES_PER_BATCH + this.#randomInteger(0, FRAMES_PER_BATCH - 1),
        label,
        confidence: this.#randomInteger(Math.round(min * 1000), Math.round(max * 1000)) / 1000,
        x: this.#randomInteger(0, 1100),
        y: this.#randomInteger(0, 600),
        width: this.#randomInteger(24, 180),
        height: this.#randomInteger(24, 120),
        pressure_bar: this.#randomInteger(40, 44) / 10 + (label === 'Rupture' ? 2 : 0),
      })),
    )
    if (this.#batches.push(rows) > MAX_STORED_BATCHES) this.#batches.shift()
    const runId = `simulated-${String(++this.#batchCount).padStart(4, '0')}`
    return { run_id: runId, status: 'completed', device: DEVICE, start_id: startId, end_id: this.#lastId }
  }

  listDetections({ minId, maxId }: IdRange): Detection[] {
    return this.#batches.flat().filter(({ id }) => id > (minId ?? 0) && id <= (maxId ?? Infinity))
  }

  /** Returns an integer in [`min`, `max`] from a linear congruential generator, since `Math.random` has no seed. */
  #randomInteger(min: number, max: number): number {
    this.#randomState = (Math.imul(this.#randomState, 1_664_525) + 1_013_904_223) >>> 0
    return min + Math.floor((this.#randomState / 2 ** 32) * (max - min + 1))
  }
}

interface DetectionsQuery {
  min_id?: number
  max_id?: number
  min_confidence?: number
  label?: string
  limit?: number
}

const numberSchema = { type: 'number', minimum: 0 }
const properties = {
  min_id: numberSchema,
  max_id: numberSchema,
  min_confidence: numberSchema,
  limit: numberSchema,
  label: { type: 'string' },
}
const ROUTE_OPTIONS = { schema: { querystring: { type: 'object', properties } } }

/** Serves the line's detections as a storage service does. */
export async function startStorageApi(line: SimulatedLine): Promise<{ url: string; close(): Promise<void> }> {
  const selectDetections = ({ min_id: minId, max_id: maxId }: DetectionsQuery): Detections =>
    createInlineDetections(line.listDetections({ minId: minId ?? null, maxId: maxId ?? null }))

  const app = Fastify({ forceCloseConnections: true })
  app.get<{ Querystring: DetectionsQuery }>('/detections/stats', ROUTE_OPTIONS, ({ query }) =>
    selectDetections(query).summary(),
  )
  app.get<{ Querystring: DetectionsQuery }>('/detections', ROUTE_OPTIONS, ({ query }) =>
    selectDetections(query).list({ label: query.label, minConfidence: query.min_confidence, limit: query.limit }),
  )
  // On the default port, a real Andon host on this machine would read the simulated detections as real ones.
  return { url: await app.listen({ host: '127.0.0.1', port: 0 }), close: () => app.close() }
}
