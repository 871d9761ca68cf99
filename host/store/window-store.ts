import type { Detection } from '../../core/detections/detections.ts'
import type { Window, WindowPart } from '../../core/detections/windows.ts'
import { parseJson } from '../../core/util/json.ts'
import { SqlStore, type Statement } from './driver.ts'

const INSERT_KEY = `
  INSERT INTO window_memory (key, kind, window_id, seen_at, confidence) VALUES (?, ?, ?, ?, ?) ON CONFLICT (key)`
const INSERT_RECEIPT = `${INSERT_KEY} DO NOTHING`
const UPSERT_RECEIPT = `${INSERT_KEY} DO UPDATE SET seen_at = excluded.seen_at`
const CONFIDENCE_RISES = 'excluded.confidence > window_memory.confidence'
const UPSERT_TRACK = `${UPSERT_RECEIPT},
  previous_confidence = CASE WHEN ${CONFIDENCE_RISES} AND excluded.window_id <> window_memory.window_id
    THEN window_memory.confidence ELSE window_memory.previous_confidence END,
  window_id = CASE WHEN ${CONFIDENCE_RISES} THEN excluded.window_id ELSE window_memory.window_id END,
  confidence = CASE WHEN ${CONFIDENCE_RISES} THEN excluded.confidence ELSE window_memory.confidence END
  RETURNING window_id`
const INSERT_PART = 'INSERT INTO window_parts (window_id, device, json) VALUES (?, ?, ?)'
const INSERT_TRACK_PART = `
  INSERT INTO window_parts (window_id, device, object_key, json, previous_confidence)
  SELECT window_id, ?, key, ?, previous_confidence FROM window_memory WHERE key = ? AND window_id = ? AND confidence = ?`
const LIST = 'SELECT window_id AS id, device FROM window_parts GROUP BY window_id, device ORDER BY min(seq)'
const LIST_PARTS = 'SELECT object_key, json, previous_confidence FROM window_parts WHERE window_id = ? ORDER BY seq'
const PRUNE_KEYS = `
  DELETE FROM window_memory
  WHERE kind = ? AND seen_at < (SELECT seen_at FROM window_memory WHERE kind = ? ORDER BY seen_at DESC LIMIT 1 OFFSET ?)`

/** The detections that a detector has sent, until their window becomes a run. */
export class WindowStore extends SqlStore {
  /** Returns false if the part is a resent message, or a tracked object that counts in an earlier window. */
  async addPart({ window: { id, device }, json, receipt, track }: WindowPart, now: number): Promise<boolean> {
    if (track) {
      const { rows } = await this.driver.write<{ window_id: string }>([
        [UPSERT_TRACK, track.key, 'object', id, now, track.confidence],
        [INSERT_TRACK_PART, device, json, track.key, id, track.confidence],
      ])
      return rows[0]!.window_id === id
    }
    const insert: Statement = [INSERT_PART, id, device, json]
    if (!receipt) return (await this.execute(...insert)) > 0
    const guard: Statement = [receipt.resend ? INSERT_RECEIPT : UPSERT_RECEIPT, receipt.key, 'receipt', '', now, null]
    return (await this.driver.write([guard, insert])).count > 0
  }

  /** Returns every window that has parts, oldest first. */
  list(): Promise<Window[]> {
    return this.driver.read([LIST])
  }

  async listRows({ id }: Window): Promise<Detection[]> {
    type Part = { object_key: string | null; json: string; previous_confidence: number | null }
    const parts = await this.driver.read<Part>([LIST_PARTS, id])
    const latestParts = new Map(parts.map((part, index) => [part.object_key ?? index, part]))
    return [...latestParts.values()].flatMap(({ json, previous_confidence }) => {
      const rows = parseJson(json) as Detection[]
      return previous_confidence === null ? rows : rows.map((row) => ({ ...row, previous_confidence }))
    })
  }

  async remove({ id }: Window): Promise<void> {
    await this.execute('DELETE FROM window_parts WHERE window_id = ?', id)
  }

  /** Keeps the newest `maxCount` receipt keys, and as many keys of tracked objects. */
  async pruneKeys(maxCount: number): Promise<void> {
    await Promise.all(['receipt', 'object'].map((kind) => this.execute(PRUNE_KEYS, kind, kind, maxCount)))
  }
}
