import type { Socket } from 'node:net'
import pg from 'pg'

/** How long the server may take to accept a connection, to grant a lock, or to send the next byte of a response. */
export const RESPONSE_TIMEOUT_MS = 10_000

const { INT8, NUMERIC } = pg.types.builtins
const types = new pg.TypeOverrides()
for (const type of [INT8, NUMERIC]) types.setTypeParser(type, Number)

// Every query has an index. With enable_seqscan on, the planner scans a small table and keeps that plan as it grows.
const SESSION_SETTINGS = `
  SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; SET jit = off;
  SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5`

export interface PoolOptions {
  schema: string
  maxConnections: number
  /** Whether a commit waits for the disk. */
  durable: boolean
  /** Disables the response and lock timeouts, for migrations and imports, whose duration grows with the store. */
  longRunning?: boolean
  /** Allows concurrent queries on one connection, which pg deprecates outside its pipeline mode. */
  pipeline?: boolean
}

const getSocket = (client: pg.ClientBase): Socket => (client as pg.Client).connection.stream as Socket

/** Sets how long a query of `client` may go without traffic. The pool must not be `longRunning`. */
export function setResponseTimeout(client: pg.ClientBase, timeoutMs: number): void {
  getSocket(client).setTimeout(timeoutMs)
}

/**
 * Destroys the connection of `client` when a query has no traffic for the response timeout, which fails the query.
 * TCP keepalive misses a frozen server or proxy, and pg's `query_timeout` would also fail a large result in transit.
 */
function enableResponseTimeout(client: pg.ClientBase): void {
  const socket = getSocket(client)
  setResponseTimeout(client, RESPONSE_TIMEOUT_MS)
  socket.on('timeout', () => {
    // An idle connection is left open, unless it waits for the server to confirm its close.
    if ((client as { readyForQuery?: boolean }).readyForQuery && !socket.writableEnded) return
    const { bytesRead } = socket
    // If this process was paused, the response may be in the socket's buffer. It is read before an immediate runs.
    setImmediate(() => {
      if (socket.bytesRead > bytesRead) return
      socket.destroy(new Error(`PostgreSQL did not respond within the timeout of ${socket.timeout} ms`))
    })
  })
}

export function createPool(url: string, options: PoolOptions): pg.Pool {
  const { schema, maxConnections, durable, longRunning = false, pipeline = false } = options
  // A server process that waits for a lock does not notice that its client has disconnected.
  const lockTimeout = longRunning ? '' : `SET lock_timeout = ${RESPONSE_TIMEOUT_MS}`
  const commitSetting = durable
    ? "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
    : 'SET synchronous_commit = off'
  const pool = new pg.Pool({
    connectionString: url,
    fallback_application_name: 'andon',
    max: maxConnections,
    pipeline,
    types: durable ? types : undefined,
    keepAlive: true,
    keepAliveInitialDelayMillis: 5000,
    connectionTimeoutMillis: RESPONSE_TIMEOUT_MS,
    idleTimeoutMillis: 60_000,
    allowExitOnIdle: true,
    // oxlint-disable-next-line typescript/no-misused-promises -- the pool awaits it, whatever its types say
    onConnect(client) {
      if (!longRunning) enableResponseTimeout(client)
      return client
        .on('error', () => {})
        .query(`SET search_path = ${schema}; ${SESSION_SETTINGS}; ${commitSetting}; ${lockTimeout}`)
    },
  })
  // A lost connection is reported by the next query that uses it.
  return pool.on('error', () => {})
}

/** Runs `work` in a transaction on one connection. */
export async function runInTransaction<Value>(
  pool: pg.Pool,
  work: (client: pg.PoolClient) => Promise<Value>,
): Promise<Value> {
  const client = await pool.connect()
  try {
    await client.query('BEGIN')
    const value = await work(client)
    await client.query('COMMIT')
    client.release()
    return value
  } catch (error) {
    client.release(true)
    throw error
  }
}
