// The minimum cost of a run over storage: two reads and a serialized result, without broker, state machine or disk.
import { Pool } from 'undici'

const pool = new Pool(process.argv[2], { connections: 64 })
const get = async (path) => (await pool.request({ method: 'GET', path })).body.json()

async function run() {
  const summary = await get('/detections/summary?min_id=0&max_id=200')
  const rows = await get('/detections?min_id=0&max_id=200')
  if (rows.length !== 200 || !JSON.stringify({ summary, worst: rows.slice(0, 5) })) throw new Error('Wrong result')
}

process.on('message', async ({ inFlight, seconds }) => {
  const [start, cpu] = [performance.now(), process.cpuUsage()]
  let runs = 0
  const runWorker = async () => {
    for (; performance.now() - start < seconds * 1000; runs++) await run()
  }
  await Promise.all(Array.from({ length: inFlight }, runWorker))
  const { user, system } = process.cpuUsage(cpu)
  process.send({ 'runs/s': (runs * 1000) / (performance.now() - start), 'CPU µs/run': (user + system) / runs })
})
process.on('disconnect', () => process.exit())
