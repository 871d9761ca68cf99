import { readFileSync } from 'node:fs'
import t from 'tap'
import {
  clickButton,
  getButton,
  getCard,
  launchChromium,
  needsChromium,
  openPage,
  signIn,
} from '../../support/browser.ts'
import { runAndon } from '../../support/cli.ts'
import { RUPTURE, startHost } from '../../support/host.ts'
import { connect, TOPIC } from '../../support/mqtt.ts'
import { createPluginPackage, startPluginHost } from '../../support/plugins.ts'
import { createAgentsFile, startReceiver } from '../../support/receiver.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

const API_TOKEN = 'admin-token'
const MARKUP = '<img src=x onerror=alert(1)>'
const waitForRowCount = (page, expectedCount) =>
  waitUntil(async () => (await page.locator('tbody tr').count()) === expectedCount)

t.test("the console's pages", needsChromium, async (t) => {
  const browser = await launchChromium()
  t.teardown(() => browser.close())

  await t.test('incidents are filtered, exported, acknowledged and closed, behind a login', async (t) => {
    const { host, url } = await startHost(t, { settings: { API_TOKEN, API_AUTH: 'on' } })
    const page = await openPage(t, browser, `${url}/#/incidents`)
    await signIn(page, API_TOKEN)
    await page.getByText('Nothing needs attention').waitFor()
    for (const confidence of [0.85, 0.97])
      await host.run({ device: MARKUP, detections: [{ label: 'Rupture', confidence }] })
    await host.run({ ...RUPTURE, device: 'camera-2' })
    await waitForRowCount(page, 2)

    await page.getByLabel('Device, in full').fill(MARKUP)
    await waitForRowCount(page, 1)
    const [download] = await Promise.all([page.waitForEvent('download'), clickButton(page, 'Export CSV')])
    const [, ...lines] = readFileSync(await download.path(), 'utf8')
      .trim()
      .split('\r\n')
    t.equal(lines.length, 1)
    t.match(lines[0], `${MARKUP},Rupture,open`)

    await getButton(page, 'Acknowledge').press('Enter')
    await page.getByRole('cell', { name: 'acknowledged', exact: true }).waitFor()
    await page.getByRole('link', { name: 'Rupture' }).click()
    t.match(await getCard(page, 'First evidence').innerText(), /Max confidence\s+0\.85/)
    t.match(await getCard(page, 'Worst evidence').innerText(), /Max confidence\s+0\.97/)
    t.equal(await page.getByRole('heading', { level: 1 }).innerText(), `Rupture on ${MARKUP}`)
    await clickButton(page, 'Close')
    await waitUntil(async () => (await page.getByText(/by admin$/).count()) === 2)

    await page.getByRole('link', { name: 'Incidents' }).click()
    await waitForRowCount(page, 1)
    await page.getByLabel('Status').selectOption('any')
    await waitForRowCount(page, 2)
  })

  await t.test('a system incident is marked, can be filtered by kind, and shows its description', async (t) => {
    const { host, url, mqtt } = await startHost(t, { settings: { MQTT_DISABLED: false } })
    await host.run(RUPTURE)
    await (await connect(t, mqtt)).publishAsync(TOPIC, '[]', { qos: 1 })
    const page = await openPage(t, browser, `${url}/#/incidents`)
    await waitForRowCount(page, 2)
    await page.getByLabel('Kind').selectOption('system')
    await waitForRowCount(page, 1)
    t.match(await page.getByRole('cell').first().innerText(), /^message_rejected\s+system$/)
    await page.getByRole('link', { name: 'message_rejected' }).click()
    t.match(await getCard(page, 'First occurrence').innerText(), /it is a list of 0 events; send 1 to 10000/)
  })

  await t.test('a failing receiver shows on the overview, and an admin retries or discards', async (t) => {
    const receiver = await startReceiver(t, () => 503)
    const files = createAgentsFile({ webhooks: [{ url: receiver.url }] })
    const { host, url } = await startHost(t, { files, settings: { API_TOKEN } })
    await host.run(RUPTURE)
    const page = await openPage(t, browser, url)
    await page.getByText('1 message cannot be delivered').waitFor()
    await page.getByRole('link', { name: 'See why' }).click()
    await getCard(page, receiver.url).getByRole('alert').filter({ hasText: '503' }).waitFor()
    t.equal(await getButton(page, 'Discard').count(), 0)

    await page.getByRole('link', { name: 'Sign in as an admin' }).click()
    await signIn(page, API_TOKEN)
    const [retryResponse] = await Promise.all([page.waitForResponse(/retry$/), clickButton(page, 'Try now')])
    t.equal(retryResponse.status(), 202)
    await clickButton(page, 'Discard')
    await clickButton(page.getByRole('dialog'), 'Keep')
    t.match(await getCard(page, receiver.url).innerText(), /Waiting\s+1/)
    await clickButton(page, 'Discard')
    await clickButton(page.getByRole('dialog'), 'Discard')
    await waitUntil(async () => /Waiting\s+0.*Dropped\s+1/s.test(await getCard(page, receiver.url).innerText()))
  })

  await t.test('a plugin is installed after consent, shows its health, and is removed', async (t) => {
    const { host, url, api } = await startPluginHost(t)
    const source = `export function run() { throw new Error('${MARKUP}') }`
    const pluginDirectory = createPluginPackage('probe', source, {
      andon: { permissions: { state: true, http: ['example.test:443'] } },
    })
    const page = await openPage(t, browser, `${url}/#/sign-in?next=plugins`)
    await signIn(page, API_TOKEN)
    await page.getByLabel('An npm name').fill(pluginDirectory)
    await clickButton(page, 'Install')
    await page.getByText('send HTTP requests to example.test:443').waitFor()
    t.strictSame((await api.get('/api/plugins')).body, [])
    await clickButton(page, 'Allow and install')

    const plugin = getCard(page, 'andon-plugin-probe')
    await plugin.getByText('1.0.0', { exact: true }).waitFor()
    t.strictSame(await plugin.getByRole('listitem').allInnerTexts(), ['state', 'http: example.test:443'])
    await host.run(RUPTURE)
    await plugin.getByText('failing').waitFor()
    t.match(await plugin.getByRole('alert').innerText(), MARKUP)
    await clickButton(plugin, 'Remove')
    await clickButton(page.getByRole('dialog'), 'Remove')
    await page.getByText('No plugins are installed').waitFor()
  })

  await t.test('a run starts from a range and from a file, and the overview filters them', async (t) => {
    const rows = [1, 2, 3].map((id) => ({ id, label: 'Corrosion', confidence: 0.4 }))
    const { url } = await startHost(t, { rows })
    const page = await openPage(t, browser, `${url}/#/start`)
    await page.getByLabel('After id').fill('1')
    await clickButton(page, 'Run the range')
    await page.getByText('2 Corrosion').waitFor()

    await page.getByRole('link', { name: 'Start a run' }).click()
    const runCsvFile = async (text) => {
      const file = { name: 'line.csv', mimeType: 'text/csv', buffer: Buffer.from(text) }
      await page.locator('[type=file]').setInputFiles(file)
      await page.getByText(`${text.length / 1000} kB`).waitFor()
      await clickButton(page, 'Run the file')
    }
    await runCsvFile('label;confidence\nRupture;high')
    t.match(await page.getByRole('alert').innerText(), /line\.csv.*confidence/s)
    await runCsvFile('label;confidence\nRupture;0.93\n\n')
    await page.getByText('1 Rupture').waitFor()

    await page.getByRole('link', { name: 'Overview' }).click()
    await waitForRowCount(page, 2)
    await page.getByLabel('Severity').selectOption('CRITICAL')
    await waitForRowCount(page, 1)
    const getFigureText = (name) => page.getByRole('figure', { name }).innerText()
    await waitUntil(async () => /completed\s+2/.test(await getFigureText('Throughput')))
    t.match(await getFigureText('Detections'), /Corrosion\s+2\s+Rupture\s+1/)
  })
})

t.test('andon check --graph prints the machines and the agents as Mermaid', async (t) => {
  const { code, stdout } = await runAndon(['check', '--graph'], { env: { DATA_DIR: createTempDirectory() } })
  t.equal(code, 0)
  t.match(
    stdout,
    /## The run machine\n\n```mermaid\nstateDiagram.*## The agent machine.*## The agent graph.*ticketing/s,
  )
})
