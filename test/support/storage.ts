import { createServer } from 'node:http'
import { DatabaseSync } from 'node:sqlite'
import { stringifyJson } from '../../core/util/json.ts'
import { listenOnReservedPort } from './ports.ts'

const ID_RANGE_SQL = '(:min IS NULL OR id > :min) AND (:max IS NULL OR id <= :max)'

/**
 * Starts a mock of AQH's storage service on SQLite. The returned `fail` (status by path), `shape` (`by_label`),
 * `summaryPath` and `intercept(request, response)` may be changed at any time. `requests` lists the requested URLs.
 */
export async function startStorage(t, rows = [], options = {}) {
  const database = new DatabaseSync(':memory:')
  database.exec('CREATE TABLE detections (id INTEGER PRIMARY KEY, label TEXT, confidence REAL, json TEXT)')
  const insert = database.prepare('INSERT INTO detections VALUES (?, ?, ?, ?)')
  insert.setReadBigInts(true)
  function insertRows(newRows) {
    for (const row of newRows) insert.run(row.id ?? null, row.label, row.confidence, stringifyJson(row))
  }
  insertRows(rows)

  function createResponseBody(path, query) {
    const parseId = (key) => (query.has(key) ? BigInt(query.get(key)) : null)
    const range = { min: parseId('min_id'), max: parseId('max_id') }
    const isBounded = range.min !== null && range.max !== null
    if (path === '/detections') {
      const sql = `SELECT json FROM detections WHERE ${ID_RANGE_SQL} AND confidence >= :minConfidence AND label = coalesce(:label, label)
        ORDER BY confidence DESC, id ${isBounded ? 'ASC' : 'DESC'} LIMIT :limit`
      const filter = {
        minConfidence: Number(query.get('min_confidence')),
        label: query.get('label'),
        limit: parseId('limit') ?? -1,
      }
      return `[${database
        .prepare(sql)
        .all({ ...range, ...filter })
        .map(({ json }) => json)
        .join()}]`
    }
    if (path !== storage.summaryPath) return undefined
    const sql = `SELECT label, count(*) AS count, avg(confidence) AS avg_confidence, max(confidence) AS max_confidence,
      min(confidence) AS min_confidence FROM detections WHERE ${ID_RANGE_SQL}
      GROUP BY label ORDER BY count DESC, label ${isBounded ? 'DESC' : 'ASC'}`
    const classes = database.prepare(sql).all(range)
    const byLabel = Object.fromEntries(classes.map(({ label, ...rest }) => [label, rest]))
    return JSON.stringify(storage.shape === 'by_label' ? byLabel : { by_class: classes })
  }

  const server = createServer((request, response) => {
    storage.requests.push(request.url)
    if (storage.intercept?.(request, response)) return
    const { pathname, searchParams } = new URL(request.url, 'http://storage')
    const path = pathname.slice(storage.prefix.length)
    const body = storage.fail[path] ? undefined : createResponseBody(path, searchParams)
    response.writeHead(storage.fail[path] ?? (body ? 200 : 404), { 'content-type': 'application/json' }).end(body)
  })
  const { url, start } = await listenOnReservedPort(server)
  const storage = {
    url,
    insert: insertRows,
    requests: [],
    fail: {},
    prefix: '',
    summaryPath: '/detections/summary',
    stop: () => server.close().closeAllConnections(),
    start,
    ...options,
  }
  t.teardown(storage.stop)
  return storage
}
