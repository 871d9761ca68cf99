import { createSocket } from 'node:dgram'
import { once } from 'node:events'
import { createServer } from 'node:net'

// Below the ephemeral range, which `listen(0)` and outgoing connections use.
const [FIRST_PORT, PORT_COUNT] = [20_000, 12_000]
let nextOffset = process.pid * 100

const isFulfilled = (promise) => promise.then(() => true).catch(() => false)

/**
 * Reserves a loopback port until this process exits, for a server that starts late, restarts or must be absent. The
 * bound UDP port of the same number is the lock against other test processes.
 */
export async function reservePort(): Promise<number> {
  for (let attempt = 0; attempt < PORT_COUNT; attempt++) {
    const port = FIRST_PORT + (nextOffset++ % PORT_COUNT)
    const [lockSocket, probe] = [createSocket('udp4').unref(), createServer()]
    const isLocked = await isFulfilled(once(lockSocket.bind(port, '127.0.0.1'), 'listening'))
    if (isLocked && (await isFulfilled(once(probe.listen(port, '127.0.0.1'), 'listening')))) {
      await once(probe.close(), 'close')
      return port
    }
    lockSocket.close()
  }
  throw new Error(`No port from ${FIRST_PORT} on is free`)
}

/** Makes `server` listen on a reserved port. After `close`, `start` listens on that port again. */
export async function listenOnReservedPort(server) {
  // After a process pause, the keep-alive timer would close an idle connection just as the client reuses it.
  server.keepAliveTimeout = 0
  const port = await reservePort()
  const start = () => once(server.listen(port, '127.0.0.1'), 'listening')
  await start()
  return { url: `http://127.0.0.1:${port}`, start }
}
