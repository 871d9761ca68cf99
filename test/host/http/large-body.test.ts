import { once } from 'node:events'
import { connect } from 'node:net'
import t from 'tap'
import { startHost } from '../../support/host.ts'
import { waitUntil } from '../../support/wait-until.ts'

t.test('a client may finish sending a body that was refused, and so gets to read why', async (t) => {
  const { url } = await startHost(t)
  const socket = connect(Number(new URL(url).port), '127.0.0.1').setEncoding('utf8')
  t.teardown(() => socket.destroy())
  await once(socket, 'connect')
  let response = ''
  socket.on('data', (text) => (response += text))

  const body = Buffer.alloc(2 ** 26 + 1, ' ')
  socket.write(`POST /agents/run HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: ${body.length}\r\n\r\n`)
  await waitUntil(() => response.includes('larger than 64 MiB'))
  socket.write(body)
  socket.write('GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n')
  await waitUntil(() => response.includes('HTTP/1.1 200'))
  t.match(response, /^HTTP\/1.1 413/)
})
