import { resolve } from 'node:path'
import t from 'tap'
import { runAndon } from '../../support/cli.ts'
import { RUPTURE } from '../../support/host.ts'
import { startRegistry } from '../../support/npm-registry.ts'
import { startPluginHost, startServer } from '../../support/plugins.ts'

const getExamplePath = (name) => resolve('plugins/examples', name)
const createRows = (count, label, createExtraFields = (_index) => ({})) =>
  Array.from({ length: count }, (_, index) => ({ label, confidence: 0.95, ...createExtraFields(index) }))

t.test('sensor-correlation reports only the sensor that correlates with a violation', async (t) => {
  const { api, add } = await startPluginHost(t)
  await add(getExamplePath('sensor-correlation'))
  const createReadings = (base) => (index) => ({
    frame_id: base,
    pressure: base + (index % 2),
    speed: index % 2,
    volts: 24,
  })
  const others = createRows(6, 'Obstacle', (index) => ({ ...createReadings(4)(index), confidence: 0.1 }))
  const { extra_agents } = await api.run({ detections: [...createRows(4, 'Rupture', createReadings(6)), ...others] })
  // Between the groups the variance is 0.4 * 0.6 * 2² = 0.96, and within them 0.25: r = sqrt(0.96 / 1.21).
  t.strictSame(extra_agents.sensor_correlation.findings, [
    { label: 'Rupture', sensor: 'pressure', mean: 6.5, mean_elsewhere: 4.5, correlation: 0.8907 },
  ])
  t.match((await api.run()).extra_agents.sensor_correlation.summary, /no sensor readings/)
})

t.test('drift computes its baseline from concurrent runs, then flags a spike and a drift', async (t) => {
  const registry = await startRegistry(t)
  registry.publish('node_modules/simple-statistics')
  const { host, settings } = await startPluginHost(t)
  const env = { ...registry.env, DATA_DIR: settings.DATA_DIR }
  t.match(await runAndon(['plugin', 'add', getExamplePath('drift'), '--yes'], { env }), { code: 0, stderr: /^$/ })
  const runDrift = async (count) => (await host.run({ detections: createRows(count, 'Obstacle') })).extra_agents.drift

  const baselineOutputs = await Promise.all(Array.from({ length: 20 }, () => runDrift(9)))
  t.equal(new Set(baselineOutputs.map(({ summary }) => summary)).size, 20)
  t.match(await runDrift(19), { status: 'spike', centre: 9, upper_limit: 18 })
  const statuses = []
  for (const count of [9, ...Array(8).fill(11)]) statuses.push((await runDrift(count)).status)
  t.strictSame(statuses, [...Array(8).fill('stable'), 'drift'])
})

t.test('work-order sends urgent tickets, and retries with the same idempotency key', async (t) => {
  const statuses = [503, 201]
  const cmms = await startServer(t, (_request, response) => response.writeHead(statuses.shift()).end('{"id": "WO-7"}'))
  const spec = getExamplePath('work-order')
  await t.rejects((await startPluginHost(t)).add(spec), /needs settings in agents.yaml: work_order.url is required/)
  const files = { 'agents.yaml': `use_case_id: test\nwork_order: { url: "${cmms.url}/orders" }` }
  const { host, add } = await startPluginHost(t, { files, settings: { CMMS_TOKEN: 'cmms-secret' } })
  await add(spec)

  t.match((await host.run({ detections: [] })).extra_agents.work_order, { sent: false })
  const { run_id, error, ticket } = await host.run(RUPTURE)
  t.match(error, /answered 503/)
  await host.retry(run_id)
  t.match((await host.result(run_id)).extra_agents.work_order, { sent: true, work_order_id: 'WO-7' })
  const [failed, sent] = cmms.requests
  t.match(sent, {
    method: 'POST',
    url: '/orders',
    headers: { authorization: 'Bearer cmms-secret', 'idempotency-key': /./ },
  })
  t.equal(sent.headers['idempotency-key'], failed.headers['idempotency-key'])
  t.equal(JSON.parse(sent.body).reference, ticket.ticket_id)

  cmms.stop()
  t.match(await host.run(RUPTURE), { errors: [{ type: 'FetchError' }], retry_at: Number })
})
