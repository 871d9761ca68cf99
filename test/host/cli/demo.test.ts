import { once } from 'node:events'
import { readdirSync } from 'node:fs'
import { createServer } from 'node:net'
import t from 'tap'
import { CLI_PATH, startNode } from '../../support/cli.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

/** `directory` is also TMPDIR, so that a test can check that the demo leaves no file. */
function startDemo(t, directory, args, env = {}) {
  const running = startNode([CLI_PATH, 'demo', ...args], {
    cwd: directory,
    env: { TMPDIR: directory, PORT: 0, MQTT_PORT: 0, ...env },
  })
  t.teardown(() => running.stop('SIGKILL'))
  return { ...running, waitForOutput: (pattern) => waitUntil(() => pattern.exec(running.output.stdout)) }
}

const extractTickets = (stdout) =>
  (stdout.match(/^simulated-\d+ +TICKET-.*/gm) ?? []).map((line) => line.replace(/TICKET-\w+/, ''))

t.test('andon demo prints the same tickets for the same seed, and exits after --batches', async (t) => {
  const directory = createTempDirectory()
  const [first, repeated, other] = await Promise.all(
    ['1', '1', '2'].map(
      (seed) => startDemo(t, directory, ['--batches', '8', '--interval', '0', '--seed', seed]).exited,
    ),
  )
  t.same({ code: first.code, stderr: first.stderr }, { code: 0, stderr: '' })
  t.match(first.stdout, /data is simulated/)
  t.equal(extractTickets(first.stdout).length, 8)
  t.match(extractTickets(first.stdout)[0], /LOW/)
  t.match(extractTickets(first.stdout)[2], /HALT/)
  t.match(first.stdout, /sandboxed plugin: Rupture goes with pressure_bar at 6/)
  t.same(extractTickets(repeated.stdout), extractTickets(first.stdout))
  t.notSame(extractTickets(other.stdout), extractTickets(first.stdout))
  t.same(readdirSync(directory), [])
})

t.test('andon demo uses neither an occupied port nor the services that the environment names', async (t) => {
  let connectionCount = 0
  const server = createServer((socket) => ((connectionCount += 1), socket.destroy()))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => void server.close())
  const { port } = server.address()
  const directory = createTempDirectory()
  const { code, stdout } = await startDemo(t, directory, ['--batches', '2', '--interval', '0'], {
    PORT: port,
    MQTT_HOST: '127.0.0.1',
    MQTT_PORT: port,
    MQTT_BATCH_TOPIC: 'plant/batches',
    STORAGE_SERVICE_URL: `http://127.0.0.1:${port}`,
    DATA_DIR: 'data',
    OUTPUT_DIR: 'output',
  }).exited
  t.same(
    { code, connections: connectionCount, tickets: extractTickets(stdout).length },
    { code: 0, connections: 0, tickets: 2 },
  )
  t.same(readdirSync(directory), [])
})

t.test('andon demo submits runs over MQTT and serves them over REST until SIGINT', async (t) => {
  const directory = createTempDirectory()
  const { stop, waitForOutput } = startDemo(t, directory, ['--interval', '600'])
  const [url] = await waitForOutput(/http:\/\/127\.0\.0\.1:\d+/)
  const [ticketId] = await waitForOutput(/TICKET-\w+/)
  const result = await (await fetch(`${url}/agents/results/simulated-0001`)).json()
  t.match(result, { source: 'mqtt', ticket: { ticket_id: ticketId }, batch_metadata: { device: /simulated/ } })
  t.match(await stop('SIGINT'), { code: 0, stderr: /^$/ })
  t.same(readdirSync(directory), [])
})

t.test('andon demo rejects an option value that is not a number', async (t) => {
  for (const option of ['--batches', '--interval', '--seed']) {
    t.match(await startDemo(t, createTempDirectory(), [option, 'many']).exited, {
      code: 1,
      stderr: new RegExp(`${option}.*must be`),
    })
  }
})

t.test('andon demo exits when its standard output is closed', async (t) => {
  const directory = createTempDirectory()
  const { child, exited, waitForOutput } = startDemo(t, directory, ['--interval', '0.01'])
  await waitForOutput(/TICKET/)
  child.stdout.destroy()
  t.match(await exited, { code: 0 })
  t.same(readdirSync(directory), [])
})
